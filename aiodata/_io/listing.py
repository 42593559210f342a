"""Looking up names, on this machine or behind a URL. `paths.py` has the rules for both."""

import glob
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from aiodata._io.hub import forget_commits
from aiodata._io.remote import Remote
from aiodata._io.urls import is_http

Kind = Literal["file", "folder"] | None


def records_path(path: str) -> str:
    """The file that holds a path's records. An LMDB database may be given by its folder."""
    return os.path.join(path, "data.mdb") if os.path.isdir(path) else path


def is_data(name: str) -> bool:
    """False for what writers leave beside their data. `_day=1` is a Hive partition."""
    is_marker = name.startswith("_") and "=" not in name
    return not (is_marker or name.startswith(".") or name.endswith((".crc", "_$folder$")))


class LocalListing:
    def kind(self, path: str) -> Kind:
        if os.path.exists(records_path(path)):
            return "file"
        return "folder" if os.path.isdir(path) else None

    def has_file(self, path: str) -> bool:
        return self.kind(path) == "file"

    def data_files(self, folder: str) -> Iterator[str]:
        for name in filter(is_data, os.listdir(folder)):
            path = os.path.join(folder, name)
            yield from self.data_files(path) if self.kind(path) == "folder" else [path]

    def glob(self, pattern: str) -> set[str]:
        return {path for path in glob.glob(pattern, recursive=True) if self.kind(path) == "file"}


@dataclass(frozen=True)
class RemoteListing:
    storage_options: Mapping[str, Any] | None

    def kind(self, url: str) -> Kind:
        if is_http(url):  # A server may answer to any name, and has no folders.
            return None
        try:
            info = Remote.at(url, self.storage_options).fixed().info()
        except Exception:  # Reading it will report the cause, and can be retried.
            return None
        return "folder" if info["type"] == "directory" else "file"

    def has_file(self, url: str) -> bool:
        """Unlike `kind`, this asks an HTTP server too."""
        filesystem, path = self._uncached(url)
        return bool(filesystem.isfile(path))

    def data_files(self, url: str) -> Iterator[str]:
        filesystem, folder = self._uncached(url)
        for path in filesystem.find(folder):
            names = path.removeprefix(folder).lstrip("/").split("/")
            if names[-1] and all(map(is_data, names)):  # "a/" is how some tools mark a folder
                yield _spelt_like(url, folder, path)

    def glob(self, url: str) -> Iterator[str]:
        filesystem, pattern = self._uncached(url)
        # As in a shell, only a part of the pattern that starts with a dot matches a hidden name.
        dotted = [part for part in pattern.split("/") if part.startswith(".")]
        for path, info in filesystem.glob(pattern, detail=True).items():
            hidden = [name for name in path.split("/") if name.startswith(".")]
            asked_for = all(any(fnmatchcase(name, part) for part in dotted) for name in hidden)
            if asked_for and info["type"] != "directory":
                yield path if is_http(url) else _spelt_like(url, pattern, path)

    def _uncached(self, url: str) -> tuple[Any, str]:
        remote = Remote.at(url, self.storage_options)
        remote.filesystem.invalidate_cache()
        forget_commits()
        return remote.filesystem, remote.path


def _spelt_like(url: str, url_path: str, listed: str) -> str:
    """Listed paths may lack the URL's host (sftp) or gain a slash (memory). Spell them as it is."""
    first, chain, rest = url.partition("::")
    scheme, _, location = first.partition("://")
    location, tail = location.rstrip("/"), url_path.strip("/")
    if tail and location.endswith(tail):
        listed = location.removesuffix(tail) + listed.lstrip("/")
    return f"{scheme}://{listed}{chain}{rest}"
