"""The Hugging Face hub, which limits how often it is asked, and lists a folder for one file.

A file is read as of one commit. That never changes, so its listings can be kept for good.
"""

import time
from typing import Any

_KEPT_SECONDS = 60

# For a hub, a repository and a branch: the latest commit, and when that was asked.
_commits: dict[tuple[str, ...], tuple[str, float]] = {}


def at_one_commit(filesystem: Any, path: str) -> str | None:
    """The same path in a recent commit, or None if it is in no repository of the hub."""
    if filesystem.protocol != "hf":
        return None
    from huggingface_hub import HfApi

    place = filesystem.resolve_path(path)
    if not hasattr(place, "repo_id"):  # a bucket
        return None
    key = filesystem.endpoint, place.repo_type, place.repo_id, place.revision
    if key not in _commits or time.monotonic() > _commits[key][1] + _KEPT_SECONDS:
        client: Any = HfApi(filesystem.endpoint, filesystem.token)
        repository = client.repo_info(
            place.repo_id, repo_type=place.repo_type, revision=place.revision, expand=["sha"]
        )
        _commits[key] = str(repository.sha), time.monotonic()
    prefix = "" if place.repo_type == "model" else f"{place.repo_type}s/"
    return f"{prefix}{place.repo_id}@{_commits[key][0]}/{place.path_in_repo}"


def forget_commits() -> None:
    _commits.clear()
