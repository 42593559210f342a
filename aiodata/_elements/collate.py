"""Stacking elements into a batch, and splitting a batch into elements."""

from collections import UserDict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import Columns, Items, objects
from aiodata._elements.nest import Path, children, leaves, map_leaves, name_component, zip_leaves
from aiodata._elements.promotion import any_long_integer, may_be_rounded
from aiodata._elements.sparse import SparseTensor, stack_sparse
from aiodata._elements.tables import exact_array
from aiodata._elements.tensors import is_masked, is_plain_tensor, is_tensor, stack
from aiodata.errors import InvalidArgumentError

_TEXT = {str, bytes}
_NUMBERS = {bool, int, float, complex}


def collate(rows: Items) -> Any:
    """Stack each leaf of the rows. Columns are returned uncopied, so pass none that are shared."""
    if isinstance(rows, Columns):
        return zip_leaves(_stack_column, [rows.arrays])
    if type(rows[0]) in _TEXT and set(map(type, rows)) <= _TEXT:  # records, in one pass
        return objects(rows)
    return zip_leaves(_stack, rows)


def as_columns(rows: Items) -> Columns | None:
    """The rows as columns, provided that every slice of them equals `collate` of its rows."""
    if isinstance(rows, Columns):
        return rows if all(map(_is_stacked, leaves(rows.arrays))) else None
    try:
        is_leaf = children(rows[0]) is None  # then one pass over the types is enough
        return Columns(
            _stack_alike(rows, ()) if is_leaf else zip_leaves(_stack_alike, rows), len(rows)
        )
    except (InvalidArgumentError, OverflowError):
        return None


def split(batch: Any) -> Items:
    """The rows of a batch: each leaf is cut along its first dimension."""
    if isinstance(batch, list):
        return batch
    lengths: dict[int, Path] = {}

    def column(values: Sequence[Any], path: Path) -> Any:
        array = _as_column(values[0], path)
        lengths.setdefault(len(array), path)
        return array

    arrays = zip_leaves(column, [batch])
    if len(lengths) != 1:
        found = " and ".join(f"{name_component(path)} has {n}" for n, path in lengths.items())
        raise InvalidArgumentError(f"first dimensions must agree, but {found or 'there are none'}")
    return Columns(arrays, next(iter(lengths)))


def as_array(value: Any) -> Any:
    """Numbers, or a list of them, as an array. Tensors and masks stay. `None` for other objects."""
    if type(value) is np.ndarray:
        return value
    if isinstance(_first_item(value), str | bytes | dict):
        return None
    if hasattr(value, "__array__"):
        return value if is_tensor(value) or is_masked(value) else exact_array(value)
    if not isinstance(value, list | int | float | complex):
        return None
    if is_tensor(first := _first_item(value)) or is_masked(first):
        rows = list(map(as_array, value))  # type: ignore[arg-type]
        is_regular = all(row is not None and row.shape == rows[0].shape for row in rows)
        return stack(rows) if is_regular else None
    try:
        array = np.asarray(value)
    except ValueError:  # lists of unequal lengths
        return None
    if may_be_rounded(array) and any_long_integer(np.asarray(value, object).flat):
        return None
    if array.dtype == np.uint64 and type(_first_item(value)) is int:
        return None  # Python's integers past int64 stay objects
    return array if array.dtype.kind in "biufc" else None


def _stack_column(columns: Sequence[Any], path: Path) -> Any:
    [column] = columns
    if _is_stacked(column):
        return column
    values = column.tolist()
    if set(map(type, values)) == {int, type(None)}:  # as tables give, in a fraction of the time
        return column
    return zip_leaves(_stack, values, path)


def _stack(values: Sequence[Any], path: Path) -> Any:
    kinds = set(map(type, values))
    if kinds <= _TEXT or type(None) in kinds:
        return objects(values)
    if kinds == {int}:
        try:
            return np.array(values, np.int64)
        except OverflowError:
            return objects(values)
    if kinds == {float} or (len(kinds) == 1 and isinstance(values[0], np.number)):
        return np.array(values)
    if kinds == {SparseTensor}:
        check_alike([len(value.shape) for value in values], "ranks", path)
        return stack_sparse(values)
    arrays = values if kinds == {np.ndarray} else [as_array(value) for value in values]
    if any(array is None for array in arrays):
        return objects(values)
    shapes = [array.shape for array in arrays]
    check_alike(shapes, "shapes", path, "; padded_batch and collate=list take unequal shapes")
    return stack(arrays)


def _stack_alike(values: Sequence[Any], path: Path) -> NDArray[Any]:
    first = values[0]
    kind = type(first)
    check_alike(list(map(type, values)), "types", path)
    if kind in _TEXT:
        return objects(values)
    if kind in _NUMBERS:
        return np.fromiter(values, np.int64 if kind is int else kind, len(values))
    if kind is np.ndarray or isinstance(first, np.number | np.bool_):
        check_alike([(value.dtype, value.shape) for value in values], "types", path)
        if first.ndim or first.dtype != object:
            return np.array(values, first.dtype)
    raise InvalidArgumentError(f"{name_component(path)} has no fixed type")


def check_alike(found: list[Any], what: str, path: Path, advice: str = "") -> None:
    if found.count(found[0]) != len(found):
        index = next(index for index, other in enumerate(found) if other != found[0])
        raise InvalidArgumentError(
            f"cannot batch different {what} in {name_component(path)}: element 0 of the batch "
            f"has {found[0]} and element {index} has {found[index]}{advice}"
        )


def _is_stacked(column: NDArray[Any]) -> bool:
    """False for a column of objects that may themselves stack, such as lists of numbers."""
    if column.dtype != object or column.ndim > 1:
        return True
    return set(map(type, column.tolist())) <= {*_TEXT, type(None)}


def _as_column(leaf: Any, path: Path) -> Any:
    if is_plain_tensor(leaf) and leaf.ndim:
        return leaf
    # A plain array would lose a part of these, so their rows are kept as objects.
    is_special = isinstance(leaf, SparseTensor) or is_masked(leaf) or is_tensor(leaf)
    if isinstance(leaf, list | range) or (is_special and leaf.shape):
        return objects(list(leaf))
    array = exact_array(leaf) if hasattr(leaf, "__array__") and not is_special else None
    if array is None or array.ndim == 0:
        raise InvalidArgumentError(
            f"{name_component(path)} is a scalar ({type(leaf).__name__}), so it has no rows"
        )
    return array.astype(object) if array.ndim == 1 and array.dtype.kind in "SU" else array


def as_tensors(nest: Any) -> Any:
    """Turn the regular lists of numbers or text in a source's argument into arrays."""
    if isinstance(nest, UserDict):
        nest = dict(nest)
    if children(nest) is not None:
        return map_leaves(as_tensors, nest)
    if isinstance(nest, np.ndarray):
        return nest.astype(object) if nest.dtype.kind in "SU" else nest
    if not isinstance(nest, list | range):
        return nest
    array = as_array(list(nest))
    if array is None and type(_first_item(nest)) in _TEXT:
        array = np.array(nest, object)
        return array if set(map(type, array.flat)) <= _TEXT else nest
    return nest if array is None else array


def _first_item(value: Any) -> Any:
    return _first_item(value[0]) if type(value) is list and value else value
