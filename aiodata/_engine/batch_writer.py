"""The fused form of map and batch: workers write their results straight into the batch."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from aiodata._elements.collate import as_columns
from aiodata._elements.columns import Columns, Items
from aiodata._elements.nest import leaves, zip_leaves
from aiodata.errors import InvalidArgumentError

# Smaller elements, or smaller batches, stack faster all at once.
_SMALLEST_ELEMENT, _SMALLEST_BATCH = 8 << 10, 2 << 20
_LARGEST_BATCH = 4 << 30


class Written(Columns):
    """Rows that lie in the arrays of `batch`."""

    __slots__ = ("batch",)

    def __init__(self, batch: Columns, start: int, stop: int) -> None:
        super().__init__(batch[start:stop].arrays, stop - start)
        self.batch = batch


def written_batch(pieces: Sequence[Items]) -> Columns | None:
    """The batch that these pieces make up, if they are all of it."""
    first = pieces[0]
    if isinstance(first, Written) and sum(map(len, pieces)) == len(first.batch):
        same = all(isinstance(piece, Written) and piece.batch is first.batch for piece in pieces)
        return first.batch if same else None
    return None


class BatchWriter:
    """Element number n goes to row n % size of batch n // size, from any thread."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._batches: dict[int, Columns | None] = {}
        self._lock = threading.Lock()

    def write(self, number: int, rows: list[Any]) -> list[Items]:
        """The rows in pieces. Those that do not fit their batch's arrays stay as they are."""
        row_bytes = sum(a.nbytes for a in leaves(rows[0]) if type(a) is np.ndarray)
        if row_bytes < _SMALLEST_ELEMENT or row_bytes * self._size < _SMALLEST_BATCH:
            return [rows]
        pieces: list[Items] = []
        while rows:
            index, start = divmod(number, self._size)
            part, rows = rows[: self._size - start], rows[self._size - start :]
            batch = self._batch(index, part[0])
            if batch is not None and _fill(batch, start, part):
                pieces.append(Written(batch, start, start + len(part)))
            else:
                pieces.append(part)
            number += len(part)
        return pieces

    def forget_before(self, number: int) -> None:
        with self._lock:
            for index in [index for index in self._batches if index < number // self._size]:
                del self._batches[index]

    def _batch(self, index: int, row: Any) -> Columns | None:
        with self._lock:
            if index not in self._batches:
                size, model = self._size, as_columns([row])
                self._batches[index] = (
                    model.map(lambda array: np.empty((size, *array.shape[1:]), array.dtype), size)
                    if model and model.nbytes() * size <= _LARGEST_BATCH
                    else None
                )
            return self._batches[index]


def _fill(batch: Columns, start: int, rows: list[Any]) -> bool:
    def fill(values: Sequence[Any], _: object) -> None:
        target, *column = values
        for offset, value in enumerate(column, start):
            # Without this check, numpy would truncate and broadcast.
            if _layout(value) != (target.dtype, target.shape[1:]):
                raise InvalidArgumentError
            target[offset] = value

    try:
        zip_leaves(fill, [batch.arrays, *rows])
    except InvalidArgumentError:
        return False
    return True


def _layout(leaf: Any) -> object:
    if isinstance(leaf, str | bytes):
        return object, ()
    if type(leaf) is np.ndarray or isinstance(leaf, int | float | np.number | np.bool_):
        array = np.asarray(leaf)
        return None if array.dtype == object else (array.dtype, array.shape)
    return None
