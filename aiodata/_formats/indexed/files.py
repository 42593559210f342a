"""`IndexedFiles`: the records of several files as one sequence."""

import hashlib
import operator
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, SupportsIndex, overload

import numpy as np

from aiodata._checks import check_choice, check_integer, require
from aiodata._formats.indexed.index import IndexStore, default_folder, refuse_compressed
from aiodata._formats.indexed.layouts import LAYOUTS, Offsets
from aiodata._formats.io.download import Download
from aiodata._formats.io.file import File
from aiodata._formats.io.paths import match_files
from aiodata._formats.io.urls import is_url
from aiodata._formats.tfrecord import FRAMING, read_records_at
from aiodata.errors import DataLossError

_SUFFIX = re.compile(r"\.(\w+?)(?:-\d+-of-\d+)?$")


class IndexedFiles(Sequence[Any]):
    """The records of uncompressed files, as their readers give them, in any order.

    With `from_indexable` it gives a global shuffle, a length and a restore that reads nothing
    again. Each file is read once now, unless its index is there from an earlier run. An index that
    is stale or damaged is built again, and several processes may build at once. It holds no file
    open, so threads and worker processes can share it.

        records = IndexedFiles("corpus/*.jsonl")
        documents = Dataset.from_indexable(records, shuffle=True, seed=0)

    Args:
        files: A path, a folder, a pattern, a URL or a list of those, as for a reader.
        format: By default it goes by the suffix. Text must be UTF-8.
        index_dir: The local folder for indexes; by default `aiodata/indexes` in the user's cache.
        storage_options: For fsspec. URLs are read by range.
        max_record_bytes: A larger record is an error while a file is indexed.

    Raises:
        InvalidArgumentError: For a compressed file, or a suffix that tells no format.
        DataLossError: For a damaged file or record, or a file that changes while it is in use.
    """

    def __init__(
        self,
        files: Any,
        format: Literal["tfrecord", "tar", "jsonl", "text"] | None = None,
        *,
        index_dir: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        max_record_bytes: int = 1 << 30,
    ) -> None:
        check_choice("format", format, None, *LAYOUTS)
        check_integer("max_record_bytes", max_record_bytes, 1)
        folder = default_folder() if index_dir is None else os.path.expanduser(index_dir)
        require(not is_url(folder), "index_dir must be a local folder")
        self._files = [
            File(path if is_url(path) else os.path.abspath(path), None, storage_options)
            for path in match_files(files, storage_options)
        ]
        for file in self._files:
            refuse_compressed(file)
        self._store = IndexStore(folder, format or _by_suffix(self._files), max_record_bytes)
        self._indexes = self._store.indexes(self._files)
        self._firsts = np.cumsum([0, *(len(index.bounds) - 1 for index in self._indexes)])
        contents = hashlib.sha256(self._store.format.encode())
        for index in self._indexes:
            contents.update(index.numbers.data)
        self._fingerprint = contents.hexdigest()[:16]  # for states. It has no path: files may move.

    def __len__(self) -> int:
        return int(self._firsts[-1])

    @overload
    def __getitem__(self, index: SupportsIndex) -> Any: ...

    @overload
    def __getitem__(self, index: slice) -> list[Any]: ...

    def __getitem__(self, index: SupportsIndex | slice) -> Any:
        if isinstance(index, slice):
            return self.__getitems__(range(len(self))[index])
        place = range(len(self))[operator.index(index)]
        number = int(self._firsts.searchsorted(place, "right")) - 1
        return self._read(number, np.array([place]))[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        """The records at these indices. Each file is opened once, and read from front to back."""
        if not len(indices):
            return []
        places = np.asarray(indices).astype(np.int64, casting="same_kind")
        if not -len(self) <= places.min() <= places.max() < len(self):
            raise IndexError(f"an index is out of range for {len(self)} records")
        places %= len(self)
        order = places.argsort()
        places = places[order]
        numbers = self._firsts.searchsorted(places, "right") - 1
        records: list[Any] = []
        for start, stop in pairwise([0, *(np.flatnonzero(np.diff(numbers)) + 1), len(places)]):
            records += self._read(int(numbers[start]), places[start:stop])
        return [records[place] for place in order.argsort().tolist()]

    def __repr__(self) -> str:
        files = f"{len(self._files)} {self._store.format} files"
        return f"<IndexedFiles of {len(self)} records in {files}>"

    def _read(self, number: int, places: Offsets) -> list[Any]:
        """The records at these places in the sequence, which are all in one file."""
        file, index = self._files[number], self._indexes[number]
        places = places - self._firsts[number]
        starts, stops = index.bounds[places], index.bounds[places + 1]
        if is_url(file.location):
            with replace(file, download=Download(index.version)).open_ranges() as stream:
                return self._decode(file, stream, starts, stops)
        with open(file.location, "rb", buffering=0) as stream:
            try:
                if self._store.format == "tfrecord":
                    sizes = stops - starts - FRAMING
                    return read_records_at(stream.fileno(), starts, sizes, lambda _: file.path)
                return self._decode(file, stream, starts, stops)
            finally:  # afterwards, so that a write during the reads shows too
                status = os.fstat(stream.fileno())
                if [status.st_size, status.st_mtime_ns] != index.version[:2]:
                    self._check_unchanged(number)

    def _decode(self, file: File, stream: Any, starts: Offsets, stops: Offsets) -> list[Any]:
        decode, path, records = LAYOUTS[self._store.format].decode, file.path, []
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            stream.seek(start)
            if len(data := stream.read(stop - start)) != stop - start:
                raise DataLossError("the file ends inside a record", path, start)
            records.append(decode(data, path, start))
        return records

    def _check_unchanged(self, number: int) -> None:
        """Another time of writing is harmless in itself: a worker may have a copy of the file."""
        file = self._files[number]
        [index] = self._store.indexes([file])
        if not np.array_equal(index.numbers, self._indexes[number].numbers):
            problem = "the file has changed since it was indexed: make a new IndexedFiles"
            raise DataLossError(problem, file.path)
        self._indexes[number] = index


def _by_suffix(files: list[File]) -> str:
    formats = {suffix: name for name, layout in LAYOUTS.items() for suffix in layout.suffixes}
    found = set()
    for file in files:
        suffix = _SUFFIX.search(file.path.lower())
        found.add(name := formats.get(suffix[1] if suffix else ""))
        require(name, f"the suffix of {file.path} tells no format: pass one of {list(LAYOUTS)}")
    require(len(found) == 1, f"the files must have one format, not {sorted(map(str, found))}")
    return str(found.pop())
