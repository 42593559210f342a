"""Hashable keys for elements, which `unique` and the keyed stages compare."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.nest import children
from aiodata._elements.sparse import SparseTensor
from aiodata._elements.tensors import to_numpy

OWN_IDENTITY = frozenset({str, int, bytes, type(None)})  # the types that need no call
_SCALARS = (str, bytes, int, float, np.generic)
_MAY_BE_MISSING = (float, np.floating, np.datetime64, np.timedelta64)
_PACKED_FROM = 64  # numbers; fewer are quicker to keep as tuples
_INTEGERS = [np.iinfo(name) for name in ("uint8", "int16", "int32", "int64", "uint64")]


def identity(element: Any) -> Any:
    """A key that is equal for equal contents.

    Arrays, tensors, lists and tuples are equal if their numbers are, whatever the dtypes. NaN and
    NaT count as `None`, which readers give for other missing values. A class's own `==` decides.
    """
    if isinstance(element, _SCALARS):
        return None if isinstance(element, _MAY_BE_MISSING) and element != element else element
    if isinstance(element, dict):
        return frozenset((key, identity(part)) for key, part in element.items())
    kind: Any = type(element)
    if kind is list or kind.__eq__ is tuple.__eq__:  # named tuples too
        parts = tuple(map(identity, element))
        return parts if _count_numbers(parts) < _PACKED_FROM else _pack_parts(parts) or parts
    if hasattr(element, "__array__"):  # a tensor's own hash is its address
        array = to_numpy(element)
        packed = _pack(array) if array.size >= _PACKED_FROM and _can_pack(array) else None
        return packed or identity(array.tolist())
    if isinstance(element, SparseTensor):
        return identity((element.indices, element.values, element.dense_shape))
    fields = children(element)
    if fields is not None and not _hashes_by_value(element):
        return kind, identity(fields)
    return element


@dataclass(frozen=True, slots=True)
class _Packed:
    """An array as bytes. The values alone choose the dtype, so equal values give equal bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    data: bytes

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


def _can_pack(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "biufc" and array.dtype.char not in "gG"  # long doubles have padding


def _pack(array: NDArray[Any]) -> _Packed | None:
    """`None` if there is a NaN."""
    if array.dtype.kind in "fc":
        with np.errstate(invalid="ignore"):
            array = array + 0.0  # turns -0.0 into 0.0
        if np.isnan(array).any():
            return None
        if array.dtype.kind == "c" and not array.imag.any():
            array = array.real
    dtype = np.dtype(_narrowest_dtype(array))
    return _Packed(array.shape, dtype, array.astype(dtype, copy=False).tobytes())


def _narrowest_dtype(array: NDArray[Any]) -> Any:
    if array.dtype.kind == "c":
        return np.complex128
    if array.dtype.kind != "f" or (np.trunc(array) == array).all():
        low, high = array.min().item(), array.max().item()
        for integer in _INTEGERS:
            if integer.min <= low and high <= integer.max:
                return integer.dtype
    with np.errstate(over="ignore", under="ignore"):
        return np.float32 if (array.astype(np.float32) == array).all() else np.float64


def _pack_parts(parts: tuple[Any, ...]) -> _Packed | None:
    """The key of the array that has exactly these rows, if there is such an array."""
    for dtype in (None, np.int64, np.uint64):
        with suppress(ValueError, OverflowError, TypeError), np.errstate(invalid="ignore"):
            array = np.array(parts, dtype)
            if not _can_pack(array):
                return None
            # numpy rounds large integers when it makes floats of them.
            is_exact = dtype is None and not (abs(array) >= 2.0**53).any()
            if is_exact or (np.array(parts, object) == array.astype(object)).all():
                return _pack(array)
    return None


def _count_numbers(key: Any) -> int:
    """The size of the array that a key would make, judged by its first row."""
    if isinstance(key, tuple):
        return len(key) and len(key) * _count_numbers(key[0])
    if isinstance(key, _Packed):
        return _PACKED_FROM
    return isinstance(key, (int, float, complex, np.number, np.bool_))


def _hashes_by_value(element: Any) -> bool:
    try:
        return hash(element) != object.__hash__(element)
    except TypeError:
        return False
