"""`IndexedFiles`: the records of several files as one sequence."""

import hashlib
import os
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from aiodata import _kernel
from aiodata._checks import check_choice, check_integer, require
from aiodata._formats.format import Format, defines
from aiodata._formats.indexed.index import (
    EXTRA,
    IndexStore,
    Offsets,
    content_checksum,
    default_folder,
    refuse_compressed,
)
from aiodata._formats.indexed.sequence import ChangedFileError, FileSequence
from aiodata._formats.lines import JsonLines, TextLines
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import FRAMING, TFRecord
from aiodata._io.cache.disk_cache import DiskCache, with_cache
from aiodata._io.download import Download
from aiodata._io.file import File
from aiodata._io.paths import match_files
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError

_SUFFIX = re.compile(r"\.(\w+?)(?:-\d+-of-\d+)?$")
_BY_NAME: dict[str, Callable[[int], Format]] = {  # which takes `max_record_bytes`
    "tfrecord": lambda limit: TFRecord(max_record_bytes=limit),
    "tar": Tar,
    "jsonl": lambda limit: JsonLines(max_line_bytes=limit),
    "text": lambda limit: TextLines(max_line_bytes=limit),
}


class IndexedFiles(FileSequence):
    """The records of uncompressed files, as their readers give them, in any order.

    With `from_indexable` it gives a global shuffle, a length and a restore that reads nothing
    again. Each file is read once now, unless its index is there from an earlier run. An index that
    is stale or damaged is built again, and several processes may build at once. It holds no file
    open, so threads and worker processes can share it.

    Args:
        files: A path, a folder, a pattern, a URL or a list of those, as for a reader.
        format: By default it goes by the suffix. Text must be UTF-8. A `Format` needs `index`.
        index_dir: The local folder for indexes; by default `aiodata/indexes` in the user's cache.
        storage_options: For fsspec. URLs are read by range.
        disk_cache: Keeps what is fetched from URLs.
        max_record_bytes: A larger record is an error while a file is indexed. A `Format` has
            limits of its own.

    Raises:
        InvalidArgumentError: For a compressed file, or a suffix that tells no format.
        DataLossError: For a damaged file or record, or a file that changes while it is in use.

    Examples:
        >>> with open("corpus.jsonl", "w") as file:
        ...     file.writelines(f'{{"id": {n}}}\\n' for n in range(5))
        >>> records = ad.IndexedFiles("corpus.jsonl", index_dir="indexes")
        >>> records[3]
        {'id': 3}
        >>> len(Dataset.from_indexable(records, shuffle=True, seed=0))
        5
    """

    def __init__(
        self,
        files: Any,
        format: Literal["tfrecord", "tar", "jsonl", "text"] | Format | None = None,
        *,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        disk_cache: DiskCache | None = None,
        max_record_bytes: int = 1 << 30,
    ) -> None:
        if isinstance(format, Format):
            has_index = defines(format, "index") and format.can_cut()
            require(has_index, f"{type(format).__name__} has no index, which IndexedFiles needs")
        else:
            check_choice("format", format, None, *_BY_NAME)
        check_integer("max_record_bytes", max_record_bytes, 1)
        folder = default_folder() if index_dir is None else os.path.expanduser(index_dir)
        require(not is_url(folder), "index_dir must be a local folder")
        paths = match_files(files, storage_options)
        options = with_cache(storage_options, disk_cache, paths)
        self._files = [
            File(path if is_url(path) else os.path.abspath(path), None, options) for path in paths
        ]
        for file in self._files:
            refuse_compressed(file)
        if isinstance(format, Format):
            self._name, self._store = type(format).__name__, IndexStore.of(folder, format)
        else:
            self._name = name = format or _by_suffix(self._files)
            named = _BY_NAME[name](max_record_bytes)
            self._store = IndexStore(folder, named, name, max_record_bytes)
        is_local = not any(is_url(file.location) for file in self._files)
        self._paths = tuple(os.fsencode(file.location) for file in self._files)
        self._suits_kernel = is_local and self._store.name == "tfrecord"
        indexes = self._store.indexes(self._files)
        self._versions = [index.version for index in indexes]
        self._contents = [index.content for index in indexes]
        self._longest = max(int(np.diff(index.numbers[1:]).max(initial=0)) for index in indexes)
        self._firsts = np.cumsum([0, *(len(index.numbers) - EXTRA for index in indexes)])
        self._numbers = np.empty(len(self) + EXTRA * len(indexes), "<i8")  # of all, end to end
        while indexes:  # each is freed as it is copied
            self._numbers_of(len(indexes) - 1)[:] = indexes[-1].numbers
            indexes.pop()
        contents = hashlib.sha256(self._name.encode())
        contents.update(self._numbers.data)
        self._fingerprint = contents.hexdigest()[:16]
        self._checksum = zlib.crc32(repr(self._contents).encode()) if is_local else None

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def __repr__(self) -> str:
        files = f"{len(self._files)} {self._name} files"
        return f"<IndexedFiles of {len(self)} records in {files}>"

    def _numbers_of(self, number: int) -> Offsets:
        first, last = self._firsts[number : number + 2]
        return self._numbers[first + EXTRA * number : last + EXTRA * (number + 1)]

    def _locate(self, places: Offsets) -> tuple[Offsets, Offsets, Offsets]:
        """The number of each record's file, and where the record starts and stops in it."""
        numbers = self._firsts.searchsorted(places, "right") - 1
        at = places + EXTRA * numbers
        return numbers, self._numbers[at + 1], self._numbers[at + 2]

    def _count_within(self, places: Sequence[int], most_bytes: int) -> int:
        if len(places) * self._longest <= most_bytes:
            return len(places)
        _, starts, stops = self._locate(np.asarray(places))
        return int((stops - starts).cumsum().searchsorted(most_bytes, "right"))

    def _records_at(self, places: Offsets) -> list[Any]:
        order = places.argsort()
        numbers, starts, stops = self._locate(places[order])
        if records := self._read_in_kernel(order, numbers, starts, stops):
            return records
        records, borders = [], np.flatnonzero(np.diff(numbers)) + 1
        for first, end in pairwise([0, *borders.tolist(), len(places)]):
            records += self._read(int(numbers[first]), starts[first:end], stops[first:end])
        return [records[place] for place in order.argsort().tolist()]

    def _read_in_kernel(
        self, order: Offsets, numbers: Offsets, starts: Offsets, stops: Offsets
    ) -> list[Any]:
        """All of the records or none. The kernel does not say what is wrong, but `_read` does."""
        if not (self._suits_kernel and _kernel.records):
            return []
        places = np.array([order, numbers, starts, stops - starts - FRAMING], np.int64).T
        records, stamps = _kernel.records.read_records(self._paths, places.tobytes()) or ([], [])
        for stamp in stamps:
            self._check_unchanged(*stamp)
        return records

    def _read(self, number: int, starts: Offsets, stops: Offsets) -> list[Any]:
        """Records of one file."""
        file, format = self._files[number], self._store.format
        if is_url(file.location):
            file = replace(file, download=Download(self._versions[number], has_ranges=True))
            return decoded(format, file.read_at, file.path, starts, stops)
        descriptor = os.open(file.location, os.O_RDONLY)
        try:
            return decoded(format, partial(os.pread, descriptor), file.path, starts, stops)
        finally:
            try:
                status = os.fstat(descriptor)  # only now, so that a write during the reads shows
            finally:
                os.close(descriptor)
            self._check_unchanged(number, status.st_size, status.st_mtime_ns)

    def _check_unchanged(self, number: int, size: int, modified_ns: int) -> None:
        """Another time of writing may be harmless: a worker may have a copy of the file."""
        if [size, modified_ns] == self._versions[number][:2]:
            return
        file = self._files[number]
        if size != self._versions[number][0] or content_checksum(file) != self._contents[number]:
            problem = "the file has changed since it was indexed: make a new IndexedFiles"
            raise ChangedFileError(problem, file.path)
        self._versions[number] = [size, modified_ns]


def decoded(
    format: Format, read: Callable[[int, int], bytes], path: str, starts: Offsets, stops: Offsets
) -> list[Any]:
    """A record's bytes reach to the start of the next. `read` takes a size and an offset."""
    records = []
    for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
        if len(data := read(stop - start, start)) != stop - start:
            raise DataLossError("the file ends inside a record", path, start)
        records.append(format.decode(data, path, start))
    return records


def _by_suffix(files: list[File]) -> str:
    formats = {suffix: name for name, make in _BY_NAME.items() for suffix in make(1).suffixes}
    found = set()
    for file in files:
        suffix = _SUFFIX.search(file.path.lower())
        found.add(name := formats.get(suffix[1] if suffix else ""))
        require(name, f"the suffix of {file.path} tells no format: pass one of {list(_BY_NAME)}")
    require(len(found) == 1, f"the files must have one format, not {sorted(map(str, found))}")
    return str(found.pop())
