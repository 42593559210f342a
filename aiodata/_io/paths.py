"""From what a user calls `files` to a list of paths."""

from __future__ import annotations

import glob
import math
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import product
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._io.listing import LocalListing, RemoteListing, records_path
from aiodata._io.urls import hiding_secrets, is_http, is_url, without_query, without_secrets
from aiodata.errors import InvalidArgumentError

__all__ = ["match_files", "records_path", "shard_paths"]

_SHARDED = re.compile(r"(.+)@(\d+)")
_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
# What Spark, Hadoop and Dask write beside a table. Any other `_name` may be data, as a photo is.
_BOOKKEEPING = re.compile(
    r"/(_SUCCESS|_temporary|_aiodata|_delta_log|_(?:common_|spark_)?metadata"
    r"|_(?:started|committed)_\w+)(?=/|$)"
)
_MOST_NAMES = 1_000_000  # that one pattern may stand for
_MOST_LOOKUPS = 100  # In a longer list, a request for each URL would take too long.


def match_files(files: object, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """Expand a path, a folder, a pattern, a URL, or a list of those, keeping the list's order."""
    if isinstance(files, np.ndarray):
        files = files.tolist()
    if isinstance(files, str | bytes | os.PathLike):
        with hiding_secrets():
            return _match(os.fsdecode(files), storage_options)
    if not isinstance(files, Iterable):
        raise InvalidArgumentError(f"files must be a path, a glob or a list of them, not {files!r}")
    # The order of a set differs from one process to the next.
    entries = sorted(files, key=str) if isinstance(files, set | frozenset) else list(files)
    require(entries, "the list of files is empty")
    paths: list[str] = []
    for entry in entries:
        as_given = len(entries) > _MOST_LOOKUPS and _is_plain_url(entry)
        paths += [entry] if as_given else match_files(entry, storage_options)
    return paths


def shard_paths(path: str | os.PathLike[str], num_shards: int) -> list[str]:
    """Name the files of a dataset written in `num_shards` parts."""
    check_integer("num_shards", num_shards, minimum=1)
    name = os.fspath(path)
    return [name] if num_shards == 1 else list(_numbered(name, num_shards))


def _match(name: str, storage_options: Mapping[str, Any] | None) -> list[str]:
    listing = RemoteListing(storage_options) if is_url(name) else LocalListing()
    name = os.path.expanduser(name)
    shown = repr(without_secrets(name))
    if (kind := listing.kind(name)) == "file":
        return [name]
    if kind == "folder":
        paths = sorted(listing.data_files(name))
        require(paths, f"the folder {shown} has no data files")
        return paths
    if _BRACES.search(without_query(name)):
        return match_files(_expand_braces(name), storage_options)
    if sharded := _SHARDED.fullmatch(name) if name == without_query(name) else None:
        return _shards(sharded[1], int(sharded[2]), listing)
    if is_url(name) and not _has_wildcard(name):
        return [name]
    matches = listing.glob(_escape_folders(name, listing))
    paths = sorted(path for path in matches if _is_asked_for(path, name))
    if not paths and is_http(name) and "*" not in without_query(name):
        return [name]  # Its brackets were part of its name.
    require(paths, f"no file matches {shown}")
    return paths


def _is_asked_for(path: str, pattern: str) -> bool:
    """A wildcard does not stand for bookkeeping, such as the output of a task that failed."""
    spelt_out = [part for part in pattern.split("/") if part.startswith("_")]
    return all(
        any(fnmatchcase(name, part) for part in spelt_out)
        for name in _BOOKKEEPING.findall(f"/{path}")
    )


def _shards(name: str, count: int, listing: LocalListing | RemoteListing) -> list[str]:
    problem = f"no file matches {without_secrets(f'{name}@{count}')!r}"
    require(0 < count <= _MOST_NAMES, problem)
    if count == 1 and listing.has_file(name):  # That is how one shard is written.
        return [name]
    paths = list(_numbered(name, count))
    for path in paths if not is_url(name) else ():
        require(listing.has_file(path), f"{problem}: {path} is missing")
    return paths


def _numbered(name: str, count: int) -> Iterable[str]:
    return (f"{name}-{index:05d}-of-{count:05d}" for index in range(count))


def _expand_braces(name: str) -> list[str]:
    """`a-{08..10}` and `{train,test}`, as a shell reads them."""
    path = without_query(name)
    parts = _BRACES.split(path)  # Every other one is what stood between braces.
    choices = [_choices(part) if index % 2 else [part] for index, part in enumerate(parts)]
    _check_count(math.prod(map(len, choices)))
    return ["".join(chosen) + name.removeprefix(path) for chosen in product(*choices)]


def _choices(braced: str) -> Sequence[str]:
    if "," in braced:
        return braced.split(",")
    ends = braced.split("..")
    first, last = map(int, ends)
    _check_count(abs(last - first) + 1)
    width = max(map(len, ends)) if any(end != str(int(end)) for end in ends) else 0
    step = 1 if first <= last else -1
    return [str(number).zfill(width) for number in range(first, last + step, step)]


def _check_count(count: int) -> None:
    require(count <= _MOST_NAMES, f"the braces name {count:,} files; the limit is {_MOST_NAMES:,}")


def _escape_folders(pattern: str, listing: LocalListing | RemoteListing) -> str:
    """In `set [v2]/*.csv`, a folder that exists is no pattern."""
    folder = pattern
    while _WILDCARD.search(folder := folder.rpartition("/")[0]):
        if listing.kind(folder) == "folder":
            return glob.escape(folder) + pattern.removeprefix(folder)
    return pattern


def _has_wildcard(url: str) -> bool:
    """The brackets of an IPv6 host are none, and neither is a query."""
    names = re.sub(r"https?://[^/]*", "", without_secrets(url))
    return bool(_WILDCARD.search(names))


def _is_plain_url(entry: object) -> bool:
    if not isinstance(entry, str) or not is_url(entry) or entry.endswith("/"):
        return False
    return not (_has_wildcard(entry) or _BRACES.search(entry) or _SHARDED.fullmatch(entry))
