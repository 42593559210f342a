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
    """A feature with the same number of values in every record. It parses to an array.

    Args:
        shape: The shape of one record's values. `[]` is a scalar.
        dtype: `np.int64`, `np.float32` or `bytes`.
        default_value: What a record that lacks the feature gets: a scalar, or values that fill
            `shape`. Without it, such a record is an error.

    Examples:
        >>> records = [ad.encode_example({"label": 7}), ad.encode_example({})]
        >>> ad.parse_example(records, {"label": ad.FixedLenFeature([], np.int64, -1)})
        {'label': array([ 7, -1])}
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

    Args:
        dtype: `np.int64`, `np.float32` or `bytes`.

    Examples:
        >>> records = [ad.encode_example({"ids": [1, 2]}), ad.encode_example({"ids": [3]})]
        >>> ad.parse_example(records, {"ids": ad.VarLenFeature(np.int64)})["ids"].values
        array([1, 2, 3])
    """

    dtype: DTypeLike
    _kind: int = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        vars(self).update(_kind=_check_dtype(self.dtype))


@dataclass(frozen=True)
class FixedLenSequenceFeature:
    """A feature with any number of steps of one shape. It parses to an array.

    Args:
        shape: The shape of each step. `[]` is a scalar.
        dtype: `np.int64`, `np.float32` or `bytes`.
        allow_missing: Give no steps for a record that lacks the feature. By default that is an
            error.
        default_value: The scalar that pads the shorter sequences of a batch, by default 0 or `b""`.

    Examples:
        >>> records = [ad.encode_example({"ids": [1, 2]}), ad.encode_example({"ids": [3]})]
        >>> features = {"ids": ad.FixedLenSequenceFeature([], np.int64)}
        >>> ad.parse_example(records, features)["ids"].tolist()
        [[1, 2], [3, 0]]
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
