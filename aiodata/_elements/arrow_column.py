"""Rows by index from an Arrow column of many chunks, which may be far larger than memory.

pyarrow's own `take` first joins all of the chunks, so each call would copy the whole column.
"""

from collections.abc import Callable
from functools import cache
from operator import call
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.arrow import LISTS, is_type, pyarrow, to_column, to_objects
from aiodata._elements.columns import objects

Indices = NDArray[np.int64]

_NUMBERS = ("integer", "floating")
_TEXT, _BYTES = ("string", "large_string"), ("binary", "large_binary")
_ROWS_PER_CALL = 16  # for fewer, a call of pyarrow's costs more than reading each row by itself


class ArrowColumn:
    """With `python_lists`, a list of no fixed size is Python's own, and not an array.

    A column that fits in `room` bytes is copied into one chunk, which is much faster to read.
    """

    def __init__(self, column: Any, room: int, python_lists: bool = False) -> None:
        chunks, kind = column.chunks, column.type
        is_flat = is_type(kind, "primitive", "decimal", *_TEXT, *_BYTES)
        if is_flat and len(chunks) > 1 and column.get_total_buffer_size() <= room:
            chunks = [pyarrow().concat_arrays(chunks)]
        self._chunks = chunks
        self._starts = np.cumsum([0, *map(len, self._chunks)])
        self._has_nulls = bool(column.null_count)
        self._as_lists = python_lists and is_type(
            getattr(kind, "storage_type", kind), "list", "large_list"
        )
        self._dtype = (
            to_column(pyarrow().nulls(0, kind)).dtype if is_type(kind, *_NUMBERS) else object
        )
        self._is_plain = all(map(_is_plain, self._chunks))
        # pyarrow's `take` refuses some types, and gives the wrong rows of some nested ones.
        self._can_take = is_flat or is_type(kind, "dictionary")
        self._reader = cache(lambda number: _row_reader(chunks[number], python_lists))

    def take(self, indices: Indices) -> NDArray[Any]:
        numbers = np.searchsorted(self._starts, indices, "right") - 1
        rows = indices - self._starts[numbers]
        is_next = (np.diff(indices) == 1) & (np.diff(numbers) == 0)
        runs = np.flatnonzero(np.append(True, ~is_next))  # where each run of rows starts
        if len(runs) * _ROWS_PER_CALL > len(rows):
            if self._can_take and (np.ptp(numbers) + 1) * _ROWS_PER_CALL <= len(rows):
                return self._taken(numbers, rows)
            if self._is_plain:
                return self._read(numbers, rows, np.argsort(indices))
        lengths = np.diff(runs, append=len(rows)).tolist()
        spans = zip(numbers[runs].tolist(), rows[runs].tolist(), lengths, strict=True)
        return self._joined([self._chunks[n].slice(row, length) for n, row, length in spans])

    def _read(self, numbers: Indices, rows: Indices, order: Indices) -> NDArray[Any]:
        """In the order of the memory, which misses the processor's caches less often."""
        readers = map(self._reader, numbers[order].tolist())
        values = np.empty(len(rows), self._dtype)
        values[order] = np.fromiter(map(call, readers, rows[order].tolist()), self._dtype)
        return values

    def _taken(self, numbers: Indices, rows: Indices) -> NDArray[Any]:
        order = np.argsort(numbers, kind="stable")
        groups = np.split(order, np.flatnonzero(np.diff(numbers[order])) + 1)
        pieces = [self._chunks[numbers[group[0]]].take(rows[group]) for group in groups]
        return self._joined(pieces)[np.argsort(order)]

    def _joined(self, pieces: list[Any]) -> NDArray[Any]:
        if is_type(pieces[0].type, "dictionary"):  # merged dictionaries may outgrow their indices
            pieces = pyarrow().chunked_array(pieces).cast(pieces[0].type.value_type).chunks
        array = pyarrow().concat_arrays(pieces)
        return objects(to_objects(array)) if self._as_lists else to_column(array, self._has_nulls)


def _is_plain(chunk: Any) -> bool:
    """Whether it holds numbers, lists of numbers, text or bytes, with no null."""
    if chunk.null_count:
        return False
    if is_type(chunk.type, "list", "large_list"):
        return is_type(chunk.type.value_type, *_NUMBERS) and not chunk.values.null_count
    return is_type(chunk.type, *_NUMBERS, *_TEXT, *_BYTES)


def _row_reader(chunk: Any, python_lists: bool) -> Callable[[int], Any]:
    """Reads a plain chunk's buffers in place, which is many times as fast as slicing it."""
    kind = chunk.type
    if is_type(kind, *_NUMBERS):
        return chunk.to_numpy().item  # type: ignore[no-any-return]
    buffers = chunk.buffers()
    is_large = is_type(kind, "large_list", "large_string", "large_binary")
    count = chunk.offset + len(chunk) + 1
    offsets = np.frombuffer(buffers[1], "q" if is_large else "i", count)[chunk.offset :].data
    if is_type(kind, *LISTS):
        items = chunk.values.to_numpy()
        if python_lists:
            return lambda row: items[offsets[row] : offsets[row + 1]].tolist()
        return lambda row: items[offsets[row] : offsets[row + 1]].copy()
    data = memoryview(buffers[2] or b"")
    if is_type(kind, *_TEXT):
        return lambda row: str(data[offsets[row] : offsets[row + 1]], "utf-8")
    return lambda row: bytes(data[offsets[row] : offsets[row + 1]])
