"""One dtype for arrays of several. numpy's own choice rounds long integers, and wraps far dates."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_EXACT_IN_FLOAT = 2**53  # float64 holds every integer up to this one


def common_dtype(arrays: Sequence[NDArray[Any]]) -> np.dtype[Any]:
    """A dtype that holds every value of the arrays, which is `object` if no other does."""
    dtypes = {array.dtype for array in arrays}
    kinds = {dtype.kind for dtype in dtypes}
    if len(dtypes) > 1 and kinds in ({"M"}, {"m"}):
        finest_first = sorted(dtypes, reverse=True)
        return _first_that_holds(finest_first, arrays)
    promoted = np.result_type(*dtypes)
    if promoted.kind not in "fc":
        return promoted
    if kinds <= set("biu"):  # uint64 with a signed type
        return _first_that_holds([np.dtype(np.int64), np.dtype(np.uint64)], arrays)
    integers = (array for array in arrays if array.dtype.kind in "iu")
    return np.dtype(object) if any(map(_has_long_integer, integers)) else promoted


def promoted(arrays: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
    """The arrays, all in their `common_dtype`."""
    if len({array.dtype for array in arrays}) == 1:
        return arrays
    dtype = common_dtype(arrays)
    return [_cast(array, dtype) for array in arrays]


def may_be_rounded(array: NDArray[Any]) -> bool:
    """Whether it has floats that are large enough to have been made by rounding integers."""
    if array.dtype.kind not in "fc" or array.dtype.itemsize < 8:
        return False
    return bool((abs(array) >= _EXACT_IN_FLOAT).any())


def any_long_integer(values: Iterable[Any]) -> bool:
    """Whether a float would be too short for one of these objects."""
    return any(isinstance(v, int | np.integer) and abs(int(v)) > _EXACT_IN_FLOAT for v in values)


def _has_long_integer(array: NDArray[Any]) -> bool:
    return bool(array.size) and any_long_integer((array.min(), array.max()))


def _first_that_holds(dtypes: list[np.dtype[Any]], arrays: Sequence[Any]) -> np.dtype[Any]:
    holding = (dtype for dtype in dtypes if all(_holds(dtype, array) for array in arrays))
    return next(holding, np.dtype(object))


def _holds(dtype: np.dtype[Any], array: NDArray[Any]) -> bool:
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return not array.size or limits.min <= int(array.min()) <= int(array.max()) <= limits.max
    try:
        return np.array_equal(array.astype(dtype).astype(array.dtype), array, equal_nan=True)
    except OverflowError:
        return False


def _cast(array: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any]:
    if dtype.kind == "O" and array.dtype.kind in "Mm":  # `astype` makes integers of some times
        return np.fromiter(array.flat, object, array.size).reshape(array.shape)
    return array.astype(dtype, copy=False)
