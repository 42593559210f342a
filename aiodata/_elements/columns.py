"""Runs of elements, held as a list or as columns, and what can be done to either."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.nest import children, leaves, map_leaves, rebuild, zip_leaves

Items = Sequence[Any]  # a list, a range or Columns
IMMUTABLE = (int, float, str, bytes, np.generic, type(None))


class Columns(Sequence[Any]):
    """Elements as one nest of arrays. Rows are built only when somebody iterates."""

    __slots__ = ("arrays", "length")

    def __init__(self, arrays: Any, length: int) -> None:
        self.arrays = arrays
        self.length = length

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        picked = map_leaves(lambda array: array[index], self.arrays)
        if isinstance(index, slice):
            return Columns(picked, len(range(self.length)[index]))
        return picked

    def __iter__(self) -> Iterator[Any]:
        return self._rows(self.arrays)

    def _rows(self, nest: Iterable[Any]) -> Iterator[Any]:
        parts = children(nest)
        if parts is None:
            return iter(nest)
        if not parts:
            return (rebuild(nest, ()) for _ in range(self.length))
        rows = zip(*map(self._rows, parts.values()), strict=True)
        return rows if type(nest) is tuple else (rebuild(nest, row) for row in rows)

    def map(self, fn: Callable[[NDArray[Any]], NDArray[Any]], length: int) -> "Columns":
        return Columns(map_leaves(fn, self.arrays), length)

    def schema(self) -> Any:
        """Equal for columns whose rows have the same structure, types and shapes."""
        return _schema(self.arrays)

    def nbytes(self) -> int:
        """The size of the arrays, less that of any objects that they point to."""
        return sum(array.nbytes for array in leaves(self.arrays))


def _schema(nest: Any) -> Any:
    parts = children(nest)
    if parts is None:
        return nest.dtype, nest.shape[1:]
    return {key: (type(nest), _schema(part)) for key, part in parts.items()}


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """A flat array of these very objects."""
    return np.fromiter(values, object, len(values))


def take(items: Items, indices: Sequence[int]) -> Items:
    if isinstance(items, Columns):
        chosen = np.asarray(indices, np.intp)
        return items.map(lambda array: array[chosen], len(chosen))
    return [items[index] for index in indices]


def concatenate(pieces: Sequence[Items]) -> Items:
    """A copy of the pieces, end to end: as columns if all are columns of one schema."""
    columns = [piece for piece in pieces if isinstance(piece, Columns)]
    if columns and len(columns) == len(pieces):
        schema = columns[0].schema()
        if all(piece.schema() == schema for piece in columns[1:]):
            nests = [piece.arrays for piece in columns]
            joined = zip_leaves(lambda arrays, _: np.concatenate(arrays), nests)
            return Columns(joined, sum(map(len, pieces)))
    rows: list[Any] = []
    for piece in pieces:
        rows += piece
    return rows


def read_only(value: Any) -> Any:
    """A view of an array that cannot be written through. Anything else as it is."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def protected(element: Any) -> Any:
    """A stand-in for an element that is kept: changing it leaves the original as it was."""
    return map_leaves(_protect_leaf, element)


def _protect_leaf(leaf: Any) -> Any:
    if isinstance(leaf, IMMUTABLE):
        return leaf
    if isinstance(leaf, np.ndarray):
        if leaf.dtype == object and not are_immutable(leaf.flat):
            leaf = objects(list(map(protected, leaf.flat))).reshape(leaf.shape)
        return read_only(leaf)
    if type(leaf) is list:
        return leaf.copy() if are_immutable(leaf) else list(map(protected, leaf))
    if isinstance(leaf, set | bytearray) or hasattr(leaf, "__array__"):
        return fresh_copy(leaf)  # a tensor cannot be made read-only
    return leaf


def are_immutable(values: Iterable[Any]) -> bool:
    return all(issubclass(kind, IMMUTABLE) for kind in set(map(type, values)))


def protected_items(items: Items) -> Items:
    if isinstance(items, Columns):
        return items.map(_protect_leaf, len(items))
    return list(map(protected, items))


def fresh_copy(value: Any) -> Any:
    """A deep copy, or the value itself if it refuses to be copied."""
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError):
        return value
