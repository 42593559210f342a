"""Consecutive elements, held as a list or as columns, and the operations that work on both."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.nest import (
    children,
    is_dict_of_arrays,
    leaves,
    map_leaves,
    rebuild,
    zip_leaves,
)
from aiodata._elements.snapshot import snapshot
from aiodata._elements.tensors import is_plain_tensor, is_tensor, torch

Items = Sequence[Any]  # usually a list, a range or Columns
PLAIN_ARRAYS = (np.ndarray, np.memmap)  # a memmap differs only in where its data lies
LARGE_ROW = 4096  # bytes; a larger row is cheaper to keep as a view than to copy twice
_MOST_KEPT_BY_A_VIEW = 4 << 20  # bytes


class Columns(Sequence[Any]):
    """Elements as one nest of arrays or tensors. Rows are built only when they are needed."""

    __slots__ = ("arrays", "is_new", "length")

    def __init__(self, arrays: Any, length: int, is_new: bool = False) -> None:
        self.arrays = arrays
        self.length = length
        self.is_new = is_new  # nothing else has the arrays, so a batch need not copy them

    def __len__(self) -> int:
        return self.length

    def __getitem__(self, index: Any) -> Any:
        picked = map_leaves(lambda array: array[index], self.arrays)
        if isinstance(index, slice):
            return Columns(picked, len(range(self.length)[index]), self.is_new)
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
        if type(nest) is dict:
            return map(dict, map(zip, repeat(tuple(parts)), rows))
        return rows if type(nest) is tuple else (rebuild(nest, row) for row in rows)

    def map(self, fn: Callable[[NDArray[Any]], NDArray[Any]], length: int) -> "Columns":
        return Columns(map_leaves(fn, self.arrays), length)

    def schema(self) -> Any:
        """Equal for columns whose rows have the same structure, types and shapes."""
        return _schema(self.arrays)

    def nbytes(self) -> int:
        """The size of the arrays, not counting any objects that they point to."""
        return sum(array.nbytes for array in leaves(self.arrays))


def _schema(nest: Any) -> Any:
    if is_dict_of_arrays(nest):
        return {key: (array.dtype, array.shape[1:]) for key, array in nest.items()}
    parts = children(nest)
    if parts is None:
        return type(nest), nest.dtype, nest.shape[1:]
    return {key: (type(nest), _schema(part)) for key, part in parts.items()}


def objects(values: Sequence[Any]) -> NDArray[Any]:
    """A flat array of these very objects."""
    return np.fromiter(values, object, len(values))


def take(items: Items, indices: Sequence[int]) -> Items:
    if isinstance(items, Columns):
        chosen = np.asarray(indices, np.intp)
        return items.map(lambda array: array[chosen], len(chosen))
    rows = items if isinstance(items, list | range) else list(items)  # lazy ones are slow to index
    return [rows[index] for index in indices]


def new_columns(arrays: Any, length: int) -> Columns:
    """Columns that nothing else has. Large ones do not say so, or a small batch would keep all."""
    columns = Columns(arrays, length)
    columns.is_new = columns.nbytes() <= _MOST_KEPT_BY_A_VIEW
    return columns


def is_new(items: Items) -> bool:
    return type(items) is Columns and items.is_new


def concatenate(pieces: Sequence[Items]) -> Items:
    """The pieces end to end, and shared with nothing: as columns if all have one schema."""
    if len(pieces) == 1 and is_new(pieces[0]):
        return pieces[0]
    if nests := alike_columns(pieces):
        return Columns(merged(join_arrays, nests), sum(map(len, pieces)))
    rows: list[Any] = []
    for piece in pieces:
        rows += piece
    return rows


def alike_columns(pieces: Sequence[Items]) -> list[Any] | None:
    """The arrays of each piece, if all are columns with one schema."""
    columns = [piece for piece in pieces if isinstance(piece, Columns)]
    if not columns or len(columns) < len(pieces):
        return None
    schema = columns[0].schema()
    are_alike = all(piece.schema() == schema for piece in columns[1:])
    return [piece.arrays for piece in columns] if are_alike else None


def merged(merge: Callable[[Sequence[Any]], Any], nests: list[Any]) -> Any:
    """One nest, with `merge` of the arrays at each leaf."""
    if is_dict_of_arrays(nests[0]):
        return {key: merge([nest[key] for nest in nests]) for key in nests[0]}
    return zip_leaves(lambda arrays, _: merge(arrays), nests)


def join_arrays(arrays: Sequence[Any]) -> Any:
    return torch().cat(list(arrays)) if is_tensor(arrays[0]) else np.concatenate(arrays)


def read_only(value: Any) -> Any:
    """A view of an array that cannot be written through. Anything else as it is."""
    if isinstance(value, np.ndarray):
        value = value.view()
        value.flags.writeable = False
    return value


def protected(element: Any) -> Any:
    """A copy or a read-only view, so that downstream code cannot change an element that is kept."""
    return snapshot(element, _protect_leaf)


def _protect_leaf(leaf: Any) -> Any:
    if type(leaf) in PLAIN_ARRAYS:
        return read_only(leaf)
    if isinstance(leaf, np.generic):
        return leaf
    if isinstance(leaf, np.ndarray):  # a view would share what the subclass adds, such as a mask
        return leaf if leaf is np.ma.masked else read_only(fresh_copy(leaf))
    if isinstance(leaf, set | bytearray) or hasattr(leaf, "__array__"):
        return fresh_copy(leaf)  # none of these can be made read-only
    return leaf


def protected_items(items: Items) -> Items:
    if isinstance(items, Columns):
        return items.map(protected, len(items))
    return list(map(protected, items))


def fresh_copy(value: Any) -> Any:
    """A deep copy, or the value itself if it refuses to be copied."""
    if is_plain_tensor(value):
        return value.clone()  # `deepcopy` of one row would copy the whole tensor that it views
    try:
        return copy.deepcopy(value)
    except (TypeError, RuntimeError):
        return value
