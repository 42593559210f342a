"""Storage for rows that come as columns and leave in any order."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import Columns, Items, take
from aiodata._elements.nest import zip_leaves

_LARGEST_ROW = 4096  # bytes; a larger row is cheaper to keep as a view than to copy twice


class Pool:
    """Gives a handle for each row: an index into its columns, or else the row itself.

    `vacant` is a handle that stands for no row.
    """

    def __init__(self, vacant: object) -> None:
        self._vacant = vacant
        self._columns: Columns | None = None
        self._free: list[int] = []
        self._holds_rows = False

    def put(self, held: list[Any], items: Items) -> tuple[list[Any], Items]:
        """Take rows in. Returns the handles in `held`, which may have changed, and the new ones."""
        if self._holds_rows:
            return held, items if type(items) is list else list(items)
        if isinstance(items, Columns) and self._fits(items):
            return held, self._store(items)
        if self._columns is not None:
            rows = iter(self.take(held, 0))
            held = [handle if handle is self._vacant else next(rows) for handle in held]
        self._columns, self._holds_rows = None, True
        return held, list(items)

    def take(self, handles: list[Any], skip: int) -> Items:
        """Give up these rows, and return all but the first `skip`."""
        vacant = self._vacant
        wanted = [handle for handle in handles[skip:] if handle is not vacant]
        if self._columns is None:
            return wanted
        self._free += [handle for handle in handles[:skip] if handle is not vacant] + wanted
        return take(self._columns, wanted) if wanted else ()

    def _fits(self, items: Columns) -> bool:
        if self._columns is None:
            return items.nbytes() <= _LARGEST_ROW * len(items)
        return bool(items.schema() == self._columns.schema())

    def _store(self, items: Columns) -> list[int]:
        if self._columns is None:
            self._columns = items[:0]
        if len(self._free) < len(items):
            old = len(self._columns)
            size = old + max(old // 2, len(items))
            self._columns = self._columns.map(lambda array: _grown(array, size), size)
            self._free += range(old, size)
        handles = self._free[-len(items) :]
        del self._free[-len(items) :]
        places = np.array(handles, np.intp)
        zip_leaves(
            lambda pair, _: pair[0].__setitem__(places, pair[1]),
            [self._columns.arrays, items.arrays],
        )
        return handles


def _grown(array: NDArray[Any], size: int) -> NDArray[Any]:
    larger = np.empty((size, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger
