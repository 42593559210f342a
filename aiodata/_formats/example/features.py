"""What to read from an Example, and the shape to give it."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from aiodata._checks import check_integer, require
from aiodata._formats.example.values import (
    BYTES,
    DTYPES,
    FLOAT,
    INT64,
    KIND_NAMES,
    KINDS,
    as_values,
)
from aiodata.errors import InvalidArgumentError


@dataclass(frozen=True)
class FixedLenFeature:
    """A feature with as many values in every record as `shape` holds. It parses to an array.

    `dtype` is `np.int64`, `np.float32` or `bytes`. A record that lacks the feature gets
    `default_value`, which is a scalar or fills `shape`; without one, that is an error.
    """

    shape: Sequence[int]
    dtype: DTypeLike
    default_value: Any = None
    _kind: int = field(init=False, repr=False, compare=False)
    _size: int = field(init=False, repr=False, compare=False)
    _default: NDArray[Any] | None = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        shape, kind = _check_shape(self.shape), _check_dtype(self.dtype)
        size = math.prod(shape)
        default = None if self.default_value is None else _fill(self.default_value, kind, size)
        vars(self).update(shape=shape, _kind=kind, _size=size, _default=default)


@dataclass(frozen=True)
class VarLenFeature:
    """A feature with any number of values, or none. It parses to a `SparseTensor`.

    `dtype` is `np.int64`, `np.float32` or `bytes`.
    """

    dtype: DTypeLike
    _kind: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(_kind=_check_dtype(self.dtype))


@dataclass(frozen=True)
class FixedLenSequenceFeature:
    """A feature with any number of steps, each of shape `shape`. It parses to an array.

    In a batch, shorter sequences are padded with the scalar `default_value`, or else with 0 or
    `b""`. A record that lacks the feature has no steps if `allow_missing`, and is an error if not.
    """

    shape: Sequence[int]
    dtype: DTypeLike
    allow_missing: bool = False
    default_value: Any = None
    _kind: int = field(init=False, repr=False, compare=False)
    _size: int = field(init=False, repr=False, compare=False)
    _padding: NDArray[Any] = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        shape, kind = _check_shape(self.shape), _check_dtype(self.dtype)
        zero = b"" if kind == BYTES else 0
        padding = _fill(zero if self.default_value is None else self.default_value, kind, 1)
        vars(self).update(shape=shape, _kind=kind, _size=math.prod(shape), _padding=padding)


SequenceFeature = FixedLenSequenceFeature | VarLenFeature
Feature = FixedLenFeature | SequenceFeature


def _check_shape(shape: object) -> tuple[int, ...]:
    sizes = tuple(shape) if isinstance(shape, Iterable) else (shape,)
    for size in sizes:
        check_integer("each dimension of shape", size, 1)
    return tuple(map(int, sizes))


def _check_dtype(dtype: Any) -> int:
    try:
        return BYTES if np.dtype(dtype) == np.dtype(bytes) else KINDS[np.dtype(dtype)]
    except (TypeError, KeyError):
        message = f"dtype must be np.int64, np.float32 or bytes, not {dtype!r}"
        raise InvalidArgumentError(message) from None


def _fill(default_value: object, kind: int, size: int) -> NDArray[Any]:
    try:
        values = as_values(default_value)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"default_value: {error}") from None
    require(len(values) in (1, size), f"default_value has {len(values)} values, not {size}")
    found = KINDS[values.dtype]
    fits = found == kind or (found, kind) == (INT64, FLOAT)
    require(fits, f"default_value must be {KIND_NAMES[kind]}, not {KIND_NAMES[found]}")
    return np.broadcast_to(values, size).astype(DTYPES[kind])
