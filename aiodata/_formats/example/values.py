"""The three kinds of list that a feature can hold, and how Python values become one."""

from collections.abc import Sequence, Sized
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._formats.example.wire import FIELD_1, FIELD_2, FIELD_3
from aiodata.errors import InvalidArgumentError

# A kind is the tag under which a Feature message holds such a list.
BYTES, FLOAT, INT64 = FIELD_1, FIELD_2, FIELD_3
KIND_NAMES = {BYTES: "bytes", FLOAT: "float32", INT64: "int64"}
DTYPES: dict[int, np.dtype[Any]] = {
    BYTES: np.dtype(object),
    FLOAT: np.dtype(np.float32),
    INT64: np.dtype(np.int64),
}
KINDS = {dtype: kind for kind, dtype in DTYPES.items()}

MISSING = -1

Indices = NDArray[np.int64]


class Column(NamedTuple):
    """One feature of many records."""

    values: NDArray[Any]  # those of all the records, end to end
    counts: Indices  # how many each record has, or MISSING


def join_rows(rows: list[NDArray[Any] | None], kind: int) -> Column:
    present = [row for row in rows if row is not None]
    return Column(np.concatenate([np.empty(0, DTYPES[kind]), *present]), count_rows(rows))


def count_rows(rows: Sequence[Sized | None]) -> Indices:
    return np.array([MISSING if row is None else len(row) for row in rows], np.int64)


def object_array(values: list[bytes]) -> NDArray[Any]:
    return np.fromiter(values, object, len(values))


def as_values(value: object) -> NDArray[Any]:
    """Flatten a scalar, list or array to int64, float32 or bytes, or refuse it.

    Floats are rounded to float32, the only width that the format has. No other value may change.
    """
    if hasattr(value, "__array__") and not isinstance(value, bytes | str):
        require(not np.ma.is_masked(value), "masked values cannot be stored")
        array = np.asarray(value).ravel()
        if array.dtype.kind in "biu":
            _check_range(int(array.max(initial=0)))
            return array.astype(np.int64)
        if array.dtype.kind == "f":
            return _as_floats(array)
        require(array.dtype.kind in "OSTU", f"values of type {array.dtype} cannot be stored")
        value = array.tolist()
    return _from_scalars(_flatten(value))


def _flatten(value: object) -> list[Any]:
    if isinstance(value, bytes | str | bytearray | memoryview):
        return [value]
    try:
        return list(np.array(value, object).flat)
    except ValueError:
        raise InvalidArgumentError("arrays of different shapes cannot be stored as one") from None


def _from_scalars(items: list[Any]) -> NDArray[Any]:
    kinds = set(map(_kind_of, set(map(type, items))))
    if kinds <= {BYTES}:
        return object_array([as_bytes(item) for item in items])
    require(BYTES not in kinds, "a list cannot mix strings and numbers")
    if FLOAT not in kinds:
        integers = list(map(int, items))
        _check_range(min(integers))
        _check_range(max(integers))
        return np.array(integers, np.int64)
    if INT64 in kinds:
        for integer in (int(item) for item in items if _kind_of(type(item)) == INT64):
            _check_range(integer)
            exact = int(np.float32(integer)) == integer
            require(exact, f"{integer} is listed among floats, but float32 cannot hold it")
    return _as_floats(np.array(items, np.float64))


def _kind_of(scalar_type: type) -> int:
    if issubclass(scalar_type, bytes | str | bytearray | memoryview):
        return BYTES
    if issubclass(scalar_type, float | np.floating):
        return FLOAT
    if scalar_type is not np.timedelta64 and issubclass(scalar_type, int | np.integer | np.bool_):
        return INT64
    require(scalar_type is not type(None), "None cannot be stored; leave the feature out instead")
    raise InvalidArgumentError(
        f"a {scalar_type.__name__} cannot be stored here: "
        "a feature holds integers, floats or strings, in a list or array of regular shape"
    )


def as_bytes(string: bytes | str | bytearray | memoryview) -> bytes:
    try:
        return string.encode() if isinstance(string, str) else bytes(string)
    except UnicodeEncodeError as error:
        raise InvalidArgumentError(f"text must be valid Unicode: {error}") from None


def _check_range(integer: int) -> None:
    require(-(1 << 63) <= integer < 1 << 63, f"{integer} does not fit in int64")


def _as_floats(array: NDArray[Any]) -> NDArray[np.float32]:
    try:
        with np.errstate(over="raise"):
            return array.astype(np.float32)
    except FloatingPointError:
        raise InvalidArgumentError("a value is too large for float32") from None
