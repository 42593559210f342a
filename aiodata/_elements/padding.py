"""Batches of elements whose shapes differ: padded, or sparse."""

from collections.abc import Sequence, Sized
from numbers import Number
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._elements.collate import as_array, check_alike, collate
from aiodata._elements.columns import Items, objects
from aiodata._elements.nest import Path, children, name_component, zip_leaves
from aiodata._elements.promotion import promoted
from aiodata._elements.sparse import SparseTensor, stack_sparse
from aiodata._elements.spec import Shape
from aiodata._elements.tensors import (
    dtype_name,
    is_masked,
    is_tensor,
    one_of_each_type,
    promoted_tensors,
    to_numpy,
)
from aiodata.errors import InvalidArgumentError

_BLANKS = {Number: 0, bytes: b"", str: ""}  # other objects, such as dicts, are padded with `None`


def pad(rows: Items, shapes: Any, values: Any, unknown_size: int | None = None) -> Any:
    """Stack each leaf, padded to its shape in `shapes` with its value in `values`.

    An unknown dimension takes `unknown_size`, or else the largest size in the batch.
    """

    def pad_leaf(column: Sequence[Any], path: Path) -> Any:
        if any(type(value) is dict for value in column):  # beside a `None`
            return objects(column)
        arrays = _as_arrays(column, path, _rank(_look_up(shapes, path, "padded_shapes")))
        shape = padded_shape(shapes, path, arrays[0].ndim)
        if not shape:
            return collate(column)
        sizes = _fit(arrays, [unknown_size if size is None else size for size in shape], path)
        kinds = one_of_each_type(arrays)
        value = _look_up(values, path, "padding_values")
        # An empty list has no real dtype.
        filled = {i: array for i, array in enumerate(arrays) if 0 not in array.shape}
        promote = promoted_tensors if any(map(is_tensor, kinds)) else promoted
        arrays = list(promote(list(filled.values()) or arrays))
        batch = _filled([len(column), *sizes], arrays, value, path)
        if any(map(is_masked, kinds)):
            batch = np.ma.array(batch)
        for index, array in zip(filled, arrays, strict=False):
            batch[index, *map(slice, array.shape)] = array
        return batch

    return zip_leaves(pad_leaf, list(rows))


def to_sparse(rows: Items, row_shape: Any) -> SparseTensor:
    """Stack dense rows of one rank as a sparse tensor."""
    arrays = _as_arrays(list(rows), ())
    require(
        not any(map(np.ma.is_masked, arrays)), "a sparse batch has no mask: call filled() first"
    )
    arrays = list(map(to_numpy, arrays))
    sizes = _fit(arrays, padded_shape(row_shape, (), arrays[0].ndim), ())
    return stack_sparse(
        [SparseTensor(np.argwhere(np.ones(a.shape, bool)), a.ravel(), sizes) for a in arrays]
    )


def padded_shape(shapes: Any, path: Path, rank: int) -> Shape:
    """The shape that `shapes` asks of the leaf at `path`, with `None` for an unknown size."""
    shape = _look_up(shapes, path, "padded_shapes")
    if shape is None:
        return (None,) * rank
    sizes = [shape] if isinstance(shape, int | np.integer) else list(shape)
    require(
        len(sizes) == rank and all(s is None or isinstance(s, int | np.integer) for s in sizes),
        f"{name_component(path)} has rank {rank}, so it cannot be padded to {shape}",
    )
    return tuple(None if size is None or size < 0 else int(size) for size in sizes)


def _look_up(nest: Any, path: Path, argument: str) -> Any:
    """The part of `nest` at `path`. A leaf that is met on the way applies to all inside it."""
    for key in path:
        parts = dict(enumerate(nest)) if isinstance(nest, list) else children(nest)
        if parts is None:
            break
        require(key in parts, f"{argument} has nothing for {name_component(path)}")
        nest = parts[key]
    return nest


def _rank(shape: Any) -> int:
    return len(shape) if isinstance(shape, Sized) else 1


def _as_arrays(column: Sequence[Any], path: Path, rank: int = 1) -> list[NDArray[Any]]:
    """Arrays of one rank. An empty list takes that of the others, or else `rank`."""
    arrays = []
    for value in column:
        if children(value) is not None or isinstance(value, SparseTensor):
            hint = ": call its to_dense() first" if isinstance(value, SparseTensor) else ""
            raise InvalidArgumentError(f"{name_component(path)} is not a dense array{hint}")
        array = as_array(value)
        if array is None:
            array = objects(value) if isinstance(value, list) else objects([value]).reshape(())
            require(
                not any(isinstance(item, list | np.ndarray) for item in array.flat),
                f"{name_component(path)} is a list of lists that is not an array of numbers: "
                "pad its inner lists or drop it in a map, or use batch(collate=list)",
            )
        arrays.append(array)
    empty = {i for i, value in enumerate(column) if type(value) is list and not value}
    rank = next((array.ndim for i, array in enumerate(arrays) if i not in empty), rank)
    for index in empty:
        arrays[index] = np.empty((0,) * max(rank, 1))
    has_null = any(value is None for value in column)
    advice = "; replace None with [] in a map, or use batch(collate=list)" if has_null else ""
    check_alike([array.ndim for array in arrays], "ranks", path, advice)
    return arrays


def _fit(arrays: list[NDArray[Any]], shape: Sequence[int | None], path: Path) -> list[int]:
    largest = [max(sizes) for sizes in zip(*(array.shape for array in arrays), strict=True)]
    sizes = [most if size is None else size for size, most in zip(shape, largest, strict=True)]
    require(
        all(most <= size for size, most in zip(sizes, largest, strict=True)),
        f"{name_component(path)} reaches shape {tuple(largest)}, which does not fit {tuple(sizes)}",
    )
    return sizes


def _filled(shape: list[int], arrays: list[Any], value: Any, path: Path) -> Any:
    """An array or a tensor like `arrays`, full of the padding value."""
    sample, dtype = arrays[0], arrays[0].dtype
    if is_tensor(sample):
        checked_as = np.dtype(float if dtype.is_floating_point else dtype_name(dtype))
        return sample.new_full(shape, np.asarray(_filler(value, arrays, checked_as, path)).item())
    batch = np.empty(shape, dtype)
    batch.fill(_filler(value, arrays, dtype, path))
    return batch


def _filler(value: Any, arrays: list[Any], dtype: np.dtype[Any], path: Path) -> Any:
    if dtype.kind in "OSU":
        first = next((item for array in arrays for item in array.flat if item is not None), "")
        blanks = (blank for kind, blank in _BLANKS.items() if isinstance(first, kind))
        return next(blanks, None) if value is None else value
    if value is None:
        return 0
    given = np.asarray(value)
    with np.errstate(invalid="ignore"):
        fits = given.ndim == 0 and given.dtype.kind in "biufc"
        fits = fits and (dtype.kind in "fc" or given.astype(dtype) == given)
    require(fits, f"{name_component(path)} is {dtype}, so it cannot be padded with {value!r}")
    return value
