"""`TokenFiles`: the tokens of several files as rows of one length."""

import hashlib
import os
import platform
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import accumulate, repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiodata._checks import check_integer, require
from aiodata._formats.indexed.sequence import ChangedFileError, FileSequence
from aiodata._formats.tokens.headers import beside, find_tokens, version_of
from aiodata._io.cache.disk_cache import DiskCache, with_cache
from aiodata._io.download import Download
from aiodata._io.file import File
from aiodata._io.paths import match_files
from aiodata._io.urls import is_url, without_query
from aiodata.errors import InvalidArgumentError

_LOOKUPS_AT_ONCE = 16

_Read = tuple[int, NDArray[Any]]  # a place in a file, in tokens, and the array to fill from there


class TokenFiles(FileSequence):
    """Rows of `length` tokens, from files that are read as one long run, in any order.

    A row may span two files, so only the tokens after the last whole row are left out. With
    `from_indexable` it gives a global shuffle, a length and a restore that reads nothing again. It
    holds no file open, so threads and worker processes can share it.

    Args:
        files: A path, a folder, a pattern, a URL or a list of those, as for a reader. Each is an
            `.npy` file, or a `.bin` file: raw, llm.c's, or Megatron's with its `.idx` beside it.
        length: The number of tokens in a row.
        dtype: That of raw files. The others tell their own, and all must agree.
        storage_options: For fsspec. URLs are read by range.
        disk_cache: Keeps what is fetched from URLs.

    Raises:
        InvalidArgumentError: `dtype` is missing or cannot be that of a file, or the files do not
            fill one row.
        DataLossError: For a truncated file, or one that changes while it is in use.

    Examples:
        >>> np.save("tokens.npy", np.arange(10, dtype=np.uint16))
        >>> rows = ad.TokenFiles("tokens.npy", 4)
        >>> len(rows), rows[1].tolist()
        (2, [4, 5, 6, 7])
    """

    def __init__(
        self,
        files: Any,
        length: int,
        *,
        dtype: DTypeLike | None = None,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: DiskCache | None = None,
    ) -> None:
        check_integer("length", length, 1)
        self._length, self._given = int(length), _checked_dtype(dtype)
        paths = _without_indexes(match_files(files, storage_options))
        paths = [path if is_url(path) else os.path.abspath(path) for path in paths]
        options = with_cache(storage_options, disk_cache, paths)
        self._files = [File(path, None, options) for path in paths]
        # A cache would fetch a whole page for each header.
        uncached = [File(path, None, storage_options) for path in paths]
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            self._versions = list(pool.map(version_of, uncached))
            self._tokens = list(
                pool.map(find_tokens, uncached, self._versions, repeat(self._given))
            )
        self._hosts = [platform.node()] * len(paths)  # where each version was seen
        # A file with no tokens may have any dtype.
        found = zip(self._tokens, self._files, strict=True)
        of_dtype = {each.dtype.name: file.path for each, file in found if each.length}
        require(len(of_dtype) < 2, f"the files must have one dtype, but have these: {of_dtype}")
        self._dtype = np.dtype(next(iter(of_dtype), "int32"))
        self._firsts = [0, *accumulate(tokens.length for tokens in self._tokens)]
        require(
            len(self), f"the files have {self._firsts[-1]} tokens, too few for a row of {length}"
        )
        contents = [f"{each.dtype.str} {each.length} {each.checksum}" for each in self._tokens]
        self._fingerprint = hashlib.sha256(f"{length} {' '.join(contents)}".encode()).hexdigest()[
            :16
        ]

    def __len__(self) -> int:
        return self._firsts[-1] // self._length

    def __repr__(self) -> str:
        rows = f"{len(self)} rows of {self._length} {self._dtype}"
        return f"<TokenFiles of {rows} in {len(self._files)} files>"

    def _records_at(self, places: NDArray[np.int64]) -> list[Any]:
        length, firsts = self._length, self._firsts
        # Views of one array would keep all of it alive, for as long as a shuffle holds one row.
        rows = [np.empty(length, self._dtype) for _ in range(len(places))]
        reads: defaultdict[int, list[_Read]] = defaultdict(list)
        order = places.argsort()
        for index, start in zip(order.tolist(), (places[order] * length).tolist(), strict=True):
            row, number = rows[index], bisect_right(firsts, start) - 1
            while (left := firsts[number + 1] - start) < len(row):
                if left:
                    reads[number].append((start - firsts[number], row[:left]))
                row, start, number = row[left:], start + left, number + 1
            reads[number].append((start - firsts[number], row))
        for number, of_file in reads.items():
            fill = self._fetch if is_url(self._files[number].location) else self._read
            fill(number, of_file)
            if not self._tokens[number].dtype.isnative:
                for _, part in of_file:
                    part.byteswap(inplace=True)
        return rows

    def _fetch(self, number: int, reads: list[_Read]) -> None:
        download = Download(self._versions[number], has_ranges=True)
        file, offset = replace(self._files[number], download=download), self._tokens[number].offset
        for start, part in reads:
            data = file.read_at(part.nbytes, offset + start * part.itemsize)
            part[:] = np.frombuffer(data, self._dtype)

    def _read(self, number: int, reads: list[_Read]) -> None:
        """A memory map would end the process with SIGBUS if the file were cut short."""
        file, offset = self._files[number], self._tokens[number].offset
        descriptor, missing = os.open(file.location, os.O_RDONLY), 0
        try:
            for start, part in reads:
                missing += part.nbytes - os.preadv(
                    descriptor, [part.data], offset + start * part.itemsize
                )
            status = os.fstat(descriptor)  # only now, so that a write during the reads shows
        finally:
            os.close(descriptor)
        version = [status.st_size, status.st_mtime_ns]
        if missing or (version != self._versions[number] and not self._is_copy(number, version)):
            problem = "the file has changed since it was opened: make a new TokenFiles"
            raise ChangedFileError(problem, file.path)

    def _is_copy(self, number: int, version: list[int]) -> bool:
        """A worker on another machine may have its own copy, with another time of writing."""
        if self._hosts[number] != platform.node() and version[0] == self._versions[number][0]:
            if find_tokens(self._files[number], version, self._given) == self._tokens[number]:
                self._versions[number] = version
            self._hosts[number] = platform.node()
        return version == self._versions[number]


def _without_indexes(paths: list[str]) -> list[str]:
    """An `.idx` stands for its `.bin`, unless that is named too."""
    named, kept = set(paths), []
    for path in paths:
        if not without_query(path).endswith(".idx"):
            kept.append(path)
        elif (data := beside(path, ".bin")) not in named:
            kept.append(data)
    return kept


def _checked_dtype(dtype: DTypeLike | None) -> np.dtype[Any] | None:
    try:
        if dtype is None or np.dtype(dtype).kind in "iu":
            return None if dtype is None else np.dtype(dtype)
    except TypeError:
        pass
    raise InvalidArgumentError(f"dtype must be an integer type of numpy, not {dtype!r:.80}")
