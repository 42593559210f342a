"""The storage of a shuffle buffer: rows arrive in chunks, and leave in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import LARGE_ROW, Columns, Items, objects
from aiodata._elements.nest import leaves, zip_leaves

Places = NDArray[np.intp]


class RowStore:
    """Keeps each row at a numbered place: as columns while all fit one schema, else as objects."""

    def __init__(self) -> None:
        self._columns: Columns | None = None
        self._objects: NDArray[Any] | None = None
        self._free: Places = np.empty(0, np.intp)  # a stack, with room for every place
        self._free_count = 0

    def put(self, items: Items) -> Places:
        if self._objects is None and isinstance(items, Columns) and self._fits(items):
            self._columns = self._columns or items[:0]
            places = self._claim(len(items))
            zip_leaves(
                lambda pair, _: pair[0].__setitem__(places, pair[1]),
                [self._columns.arrays, items.arrays],
            )
            return places
        if self._objects is None:
            self._columns, self._objects = None, objects(self._columns or ())
        places = self._claim(len(items))
        self._objects[places] = objects(items)
        return places

    def take(self, places: Places) -> Items:
        """The rows at these places, which become free."""
        self._free[self._free_count : self._free_count + len(places)] = places
        self._free_count += len(places)
        if self._columns is not None:
            return self._columns.map(lambda array: array.take(places, 0), len(places))
        if self._objects is None:
            return ()
        rows: list[Any] = self._objects[places].tolist()
        self._objects[places] = None
        return rows

    def _fits(self, items: Columns) -> bool:
        if self._columns is None:
            is_numpy = all(isinstance(array, np.ndarray) for array in leaves(items.arrays))
            return is_numpy and items.nbytes() <= LARGE_ROW * len(items)
        return bool(items.schema() == self._columns.schema())

    def _claim(self, count: int) -> Places:
        if self._free_count < count:
            self._grow(max(len(self._free) // 2, count))
        self._free_count -= count
        return self._free[self._free_count : self._free_count + count].copy()

    def _grow(self, more: int) -> None:
        size = len(self._free) + more
        self._free = grown(self._free, size)
        self._free[self._free_count : self._free_count + more] = np.arange(size - more, size)
        self._free_count += more
        if self._columns is not None:
            self._columns = self._columns.map(lambda array: grown(array, size), size)
        if self._objects is not None:
            self._objects = grown(self._objects, size)


def grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
