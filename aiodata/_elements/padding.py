"""Batches of elements whose shapes differ: padded, or sparse."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._elements.collate import as_array, check_alike, collate
from aiodata._elements.columns import Items, objects
from aiodata._elements.nest import Path, children, name_component, zip_leaves
from aiodata._elements.sparse import SparseTensor, stack_sparse
from aiodata._elements.spec import Shape
from aiodata._elements.tensors import (
    dtype_name,
    is_masked,
    is_tensor,
    one_of_each_type,
    to_numpy,
    to_tensor,
    torch,
)
from aiodata.errors import InvalidArgumentError


def pad(rows: Items, shapes: Any, values: Any, unknown_size: int | None = None) -> Any:
    """Stack each leaf, padded to its shape in `shapes` with its value in `values`.

    An unknown dimension takes `unknown_size`, or else the largest size in the batch.
    """

    def pad_leaf(column: Sequence[Any], path: Path) -> Any:
        arrays = _as_arrays(column, path)
        shape = padded_shape(shapes, path, arrays[0].ndim)
        if not shape:
            return collate(column)
        sizes = _fit(arrays, [unknown_size if size is None else size for size in shape], path)
        kinds = one_of_each_type(arrays)
        value = _look_up(values, path, "padding_values")
        if any(map(is_tensor, kinds)):
            arrays = list(map(to_tensor, arrays))
        batch = _filled([len(arrays), *sizes], arrays, value, path)
        if any(map(is_masked, kinds)):
            batch = np.ma.array(batch)
        for index, array in enumerate(arrays):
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


def _as_arrays(column: Sequence[Any], path: Path) -> list[NDArray[Any]]:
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
                f"{name_component(path)} is a list of lists that is not an array of numbers",
            )
        arrays.append(array)
    check_alike([array.ndim for array in arrays], "ranks", path)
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
    """An array or a tensor full of the padding value, with a dtype that holds all of `arrays`."""
    typed = [array for array in arrays if 0 not in array.shape] or arrays  # [] has no real dtype
    dtypes = {array.dtype for array in typed}
    if is_tensor(typed[0]):
        dtype = reduce(torch().promote_types, dtypes)
        checked_as = np.dtype(float if dtype.is_floating_point else dtype_name(dtype))
        value = np.asarray(_filler(value, None, checked_as, path)).item()
        return typed[0].new_full(shape, value, dtype=dtype)
    batch = np.empty(shape, np.result_type(*dtypes))
    batch.fill(_filler(value, typed[0], batch.dtype, path))
    return batch


def _filler(value: Any, sample: Any, dtype: np.dtype[Any], path: Path) -> Any:
    if dtype.kind in "OSU":
        is_bytes = sample.size and isinstance(sample.flat[0], bytes)
        return (b"" if is_bytes else "") if value is None else value
    if value is None:
        return 0
    given = np.asarray(value)
    with np.errstate(invalid="ignore"):
        fits = given.ndim == 0 and given.dtype.kind in "biufc"
        fits = fits and (dtype.kind in "fc" or given.astype(dtype) == given)
    require(fits, f"{name_component(path)} is {dtype}, so it cannot be padded with {value!r}")
    return value
