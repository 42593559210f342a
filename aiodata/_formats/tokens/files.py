"""`TokenFiles`: the tokens of several files as rows of one length."""

import hashlib
import os
import platform
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiodata import _kernel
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
_SAMPLES, _SAMPLE_BYTES = 1024, 1 << 14  # of all files together. States depend on both.

_Part = tuple[int, NDArray[np.uint8]]  # an offset in a file, and the bytes to fill from there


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
            self._checksum = None
            if not any(map(is_url, paths)):
                sums = pool.map(_sampled, paths, repeat(max(1, _SAMPLES // len(paths))))
                self._checksum = zlib.crc32(repr(list(sums)).encode())
        self._hosts = [platform.node()] * len(paths)  # where each version was seen
        # A file with no tokens may have any dtype.
        found = zip(self._tokens, self._files, strict=True)
        of_dtype = {each.dtype.name: file.path for each, file in found if each.length}
        require(len(of_dtype) < 2, f"the files must have one dtype, but have these: {of_dtype}")
        self._dtype = np.dtype(next(iter(of_dtype), "int32"))
        self._row_bytes = self._length * self._dtype.itemsize
        self._firsts = np.cumsum([0, *(tokens.length for tokens in self._tokens)])
        self._offsets = np.array([tokens.offset for tokens in self._tokens], np.int64)
        ends = self._firsts[1:] * self._dtype.itemsize
        self._extents = np.column_stack([ends, self._offsets]).tobytes()
        suits_kernel = all(t.dtype.isnative for t in self._tokens) and not any(map(is_url, paths))
        self._paths = tuple(map(os.fsencode, paths)) if suits_kernel else ()
        require(
            len(self), f"the files have {self._firsts[-1]} tokens, too few for a row of {length}"
        )
        contents = [f"{each.dtype.str} {each.length} {each.checksum}" for each in self._tokens]
        self._fingerprint = hashlib.sha256(f"{length} {' '.join(contents)}".encode()).hexdigest()[
            :16
        ]

    def __len__(self) -> int:
        return int(self._firsts[-1]) // self._length

    def __repr__(self) -> str:
        rows = f"{len(self)} rows of {self._length} {self._dtype}"
        return f"<TokenFiles of {rows} in {len(self._files)} files>"

    def _records_at(self, places: NDArray[np.int64]) -> list[Any]:
        # Views of one array would keep all of it alive, for as long as a shuffle holds one row.
        target = np.empty(len(places) * self._row_bytes, np.uint8)
        return [row.copy() for row in self._stacked(places, target)]

    def _count_within(self, places: Sequence[int], most_bytes: int) -> int:
        return most_bytes // self._row_bytes

    def _stacked(self, places: NDArray[np.int64], target: NDArray[np.uint8]) -> NDArray[Any]:
        """The rows at these places, as one array in the memory of `target`."""
        if not self._read_in_kernel(target, places):
            reads = self._reads(places)
            for of_file in np.split(reads, np.flatnonzero(np.diff(reads[:, 1])) + 1):
                number = int(of_file[0, 1])
                parts = [(at, target[to : to + size]) for to, _, at, size in of_file.tolist()]
                (self._fetch if is_url(self._files[number].location) else self._read)(number, parts)
                if not self._tokens[number].dtype.isnative:
                    for _, part in parts:
                        part.view(self._dtype).byteswap(inplace=True)
        return target.view(self._dtype).reshape(-1, self._length)

    def _reads(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """In the files' order, for each read: its place in the rows, file, offset and size."""
        order, firsts, width = places.argsort(), self._firsts, self._dtype.itemsize
        targets, starts = order * self._length, places[order] * self._length
        stops, rounds = starts + self._length, []
        while len(starts):  # once more for each border between files that a row crosses
            numbers = firsts.searchsorted(starts, "right") - 1
            sizes = np.minimum(stops, firsts[numbers + 1]) - starts
            offsets = self._offsets[numbers] + (starts - firsts[numbers]) * width
            rounds.append(np.array([targets * width, numbers, offsets, sizes * width]))
            left = starts + sizes < stops
            targets, starts, stops = (targets + sizes)[left], (starts + sizes)[left], stops[left]
        reads = np.hstack(rounds).T
        return reads[reads[:, 1].argsort(kind="stable")] if len(rounds) > 1 else reads

    def _read_in_kernel(self, target: NDArray[np.uint8], places: NDArray[np.int64]) -> bool:
        """The kernel does not say what is wrong, but `_read` does."""
        if not (self._paths and _kernel.records):
            return False
        stamps = _kernel.records.read_rows(target, self._paths, self._extents, places.tobytes())
        return stamps is not None and all(self._versions[n] == version for n, *version in stamps)

    def _fetch(self, number: int, parts: list[_Part]) -> None:
        download = Download(self._versions[number], has_ranges=True)
        file = replace(self._files[number], download=download)
        for offset, part in parts:
            part[:] = np.frombuffer(file.read_at(len(part), offset), np.uint8)

    def _read(self, number: int, parts: list[_Part]) -> None:
        """A memory map would end the process with SIGBUS if the file were cut short."""
        file = self._files[number]
        descriptor = os.open(file.location, os.O_RDONLY)
        try:
            missing = sum(len(part) - os.preadv(descriptor, [part.data], at) for at, part in parts)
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


def _sampled(path: str, count: int) -> int:
    """A checksum of `count` pieces that are spread evenly back from the file's end."""
    checksum, size = 0, os.path.getsize(path)
    with open(path, "rb", buffering=0) as stream:
        for stop in range(size, 0, -max(_SAMPLE_BYTES, -(-size // count))):
            start = stream.seek(max(0, stop - _SAMPLE_BYTES))
            checksum = zlib.crc32(stream.read(stop - start), checksum)
    return checksum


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
