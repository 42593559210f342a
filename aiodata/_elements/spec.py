"""Descriptions of elements: the shape and type of each leaf."""

from collections import UserDict
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from aiodata._checks import require
from aiodata._elements.collate import as_array
from aiodata._elements.nest import (
    Path,
    children,
    leaves,
    map_leaves,
    name_component,
    rebuild,
    zip_leaves,
)
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.tensors import (
    dtype_name,
    is_tensor,
    is_tensor_dtype,
    to_numpy,
    to_tensor,
    torch,
)
from aiodata.errors import InvalidArgumentError

Shape = tuple[int | None, ...]


class TensorSpec:
    """The shape and the dtype of one leaf of an element. Both are kept as attributes.

    Args:
        shape: The size of each dimension, with `None` for one that varies.
        dtype: Text and other Python objects have the dtype `object`, and a torch tensor has torch's
            dtype.

    Examples:
        >>> ad.TensorSpec([None, 3], np.uint8)
        TensorSpec(shape=(None, 3), dtype=uint8)
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: Iterable[int | None], dtype: Any = np.float32) -> None:
        require(shape is not None, "a shape must have a rank: use None for each unknown size")
        self.shape: Shape = tuple(shape)
        if not is_tensor_dtype(dtype):
            dtype = np.dtype(object if dtype in (str, bytes) else dtype)
        elif isinstance(self, SparseTensorSpec):  # whose values are always numpy's
            dtype = to_numpy(torch().empty(0, dtype=dtype)).dtype
        self.dtype: Any = dtype

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and (self.shape, self.dtype) == (other.shape, other.dtype)

    def __hash__(self) -> int:
        return hash((self.shape, self.dtype))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self.dtype})"


class SparseTensorSpec(TensorSpec):
    """The `TensorSpec` of a `SparseTensor`.

    Args:
        shape: The dense shape, with `None` for a dimension that varies.
        dtype: That of the values.

    Examples:
        >>> Dataset.from_tensors([1, 2]).sparse_batch(4, [3]).element_spec
        SparseTensorSpec(shape=(None, 3), dtype=int64)
    """

    __slots__ = ()


SCALAR_INT = TensorSpec((), np.int64)
SCALAR_OBJECT = TensorSpec((), object)


def spec_of(element: Any) -> Any:
    def describe(leaf: Any) -> Any:
        if isinstance(leaf, UserDict):  # which is batched as a dict
            return spec_of(dict(leaf))
        if isinstance(leaf, SparseTensor):
            return SparseTensorSpec(leaf.shape, leaf.dtype)
        array = as_array(leaf)
        return SCALAR_OBJECT if array is None else TensorSpec(array.shape, array.dtype)

    return map_leaves(describe, element)


def reshaped(spec: Any, change: Callable[[Shape], Shape]) -> Any:
    """The spec with each shape changed. An unknown spec stays unknown."""
    if spec is None:
        return None
    return map_leaves(lambda leaf: type(leaf)(change(leaf.shape), leaf.dtype), spec)


def common_spec(specs: list[Any]) -> Any:
    """The most specific spec that covers all of these, or `None`."""

    def cover(found: Any, _: object) -> TensorSpec:
        require(len({(type(s), s.dtype, len(s.shape)) for s in found}) == 1, "types differ")
        sizes = zip(*(leaf.shape for leaf in found), strict=True)
        shape = [size[0] if len(set(size)) == 1 else None for size in sizes]
        return type(found[0])(shape, found[0].dtype)  # type: ignore[no-any-return]

    try:
        return None if any(spec is None for spec in specs) else zip_leaves(cover, specs)
    except InvalidArgumentError:
        return None


def conform(spec: Any, element: Any, path: Path = ()) -> Any:
    """The element with the dtypes of `spec`. A wrong shape or a lossy cast is an error."""
    if (specs := children(spec)) is not None:
        parts = dict(enumerate(element)) if isinstance(element, list) else children(element)
        if parts is not None and parts.keys() == specs.keys():
            return rebuild(spec, [conform(specs[key], parts[key], (*path, key)) for key in specs])
        raise InvalidArgumentError(f"{element!r:.80} does not fit the output_signature's {spec}")
    if spec.dtype == object or isinstance(element, SparseTensor):
        return element
    if (given := as_array(element)) is None:
        given = np.asarray(element)
    sizes = zip(spec.shape, given.shape, strict=False)
    fits = given.ndim == len(spec.shape) and all(size in (None, got) for size, got in sizes)
    if fits and (array := _cast(given, spec.dtype)) is not None:
        return array
    raise InvalidArgumentError(
        f"{name_component(path)} has shape {given.shape} and dtype {given.dtype}, "
        f"which does not fit the output_signature's {spec}"
    )


def _cast(given: Any, dtype: Any) -> Any:
    """`None` if the cast would change a value, other than by rounding it to a float."""
    if is_tensor(given) or is_tensor_dtype(dtype):
        dtype = vars(torch()).get(dtype_name(dtype))
        if dtype is None or not (is_tensor(given) or given.dtype.kind in "biufc"):
            return None
        given = to_tensor(given)
        tensor = given.to(dtype)
        may_round = dtype.is_floating_point or dtype.is_complex
        is_kept = tensor is given or may_round or (to_numpy(tensor) == to_numpy(given)).all()
        return tensor if is_kept else None
    if given.dtype.kind not in "biufc" + dtype.kind:
        return None
    with np.errstate(invalid="ignore"):
        array = given.astype(dtype, copy=False)
    return array[()] if array is given or dtype.kind in "fc" or (array == given).all() else None


def check_signature(signature: Any) -> None:
    require(
        signature is None or all(isinstance(leaf, TensorSpec) for leaf in leaves(signature)),
        f"output_signature must be a nest of TensorSpec, not {signature!r}",
    )
