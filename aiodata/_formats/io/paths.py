"""From what a user calls `files` to a list of paths."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._formats.io.remote import Remote, is_http, is_url, without_query
from aiodata.errors import InvalidArgumentError

_SHARDED = re.compile(r"(.+)@(\d+)")
_WILDCARD = re.compile(r"[*?[]")


def match_files(files: object, storage_options: Mapping[str, Any] | None = None) -> list[str]:
    """Expand a path, a glob, `name@N`, a URL, or a list of those, keeping the list's order."""
    if isinstance(files, np.ndarray):
        files = files.tolist()
    if isinstance(files, str | bytes | os.PathLike):
        pattern = os.fsdecode(files)
        paths = _match_url(pattern, storage_options) if is_url(pattern) else _match_local(pattern)
        require(paths, f"no file matches {pattern!r}")
        return paths
    if not isinstance(files, Iterable):
        raise InvalidArgumentError(f"files must be a path, a glob or a list of them, not {files!r}")
    if isinstance(files, set | frozenset):  # Its order differs from one process to the next.
        files = sorted(files, key=str)
    paths = [path for item in files for path in match_files(item, storage_options)]
    require(paths, "the list of files is empty")
    return paths


def shard_paths(path: str | os.PathLike[str], num_shards: int) -> list[str]:
    """Name the files of a dataset written in `num_shards` parts."""
    check_integer("num_shards", num_shards, minimum=1)
    name = os.fspath(path)
    return [name] if num_shards == 1 else list(_numbered(name, num_shards))


def records_path(path: str) -> str:
    """The file that holds a path's records. An LMDB database may be given by its folder."""
    return os.path.join(path, "data.mdb") if os.path.isdir(path) else path


def _numbered(name: str, count: int) -> Iterable[str]:
    return (f"{name}-{index:05d}-of-{count:05d}" for index in range(count))


def _match_local(pattern: str) -> list[str]:
    pattern = os.path.expanduser(pattern)
    if os.path.exists(pattern):
        inside = os.path.join(pattern, "*")
        require(_holds_records(pattern), f"{pattern!r} is a folder: for its files, pass {inside!r}")
        return [pattern]
    if sharded := _SHARDED.fullmatch(pattern):
        name, count = sharded[1], int(sharded[2])
        if count == 1 and os.path.isfile(name):  # That is how one shard is written.
            return [name]
        for path in _numbered(name, count):
            require(os.path.exists(path), f"no file matches {pattern!r}: {path} is missing")
        return list(_numbered(name, count))
    return sorted(filter(_holds_records, set(glob.glob(pattern, recursive=True))))


def _holds_records(path: str) -> bool:
    return os.path.exists(records_path(path))


def _match_url(url: str, storage_options: Mapping[str, Any] | None) -> list[str]:
    if sharded := _SHARDED.fullmatch(url):
        return list(_numbered(sharded[1], int(sharded[2])))
    first, chain, rest = url.partition("::") if not is_http(url) else (url, "", "")
    # The brackets of an IPv6 host are no glob, and neither is a query.
    if not _WILDCARD.search(without_query(url).split("/", 3)[-1] if is_http(url) else url):
        return [url]
    filesystem, pattern = Remote.at(url, storage_options)
    if not is_http(url) and filesystem.isfile(pattern):
        return [url]
    found = filesystem.glob(pattern, detail=True)
    paths = sorted(path for path, info in found.items() if info["type"] != "directory")
    if is_http(url):
        return paths
    scheme, _, location = first.partition("://")
    # Listed paths may lack the URL's host (sftp) or gain a slash (memory). Spell them as it does.
    tail = pattern.lstrip("/")
    if location.endswith(tail):
        paths = [location.removesuffix(tail) + path.lstrip("/") for path in paths]
    return [f"{scheme}://{path}{chain}{rest}" for path in paths]
