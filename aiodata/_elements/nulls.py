"""A null among floats is a NaN with a mark in its spare bits, by which a sink tells the two apart.

The mark lies in the highest of those bits, so it survives copies and casts to any width. Arithmetic
passes it on, as SQL does with a null.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_NULL_BITS = {2: 0x7FA5, 4: 0x7FF4_A000, 8: 0x7FFE_9400_0000_0000}  # by the width in bytes


def null_of(dtype: np.dtype[Any]) -> Any:
    """The null, as a scalar of this float type."""
    return np.array(_NULL_BITS[8], np.uint64).view(np.float64).astype(dtype)[()]


def is_null(floats: Any) -> NDArray[np.bool_]:
    """Which of these floats are nulls. A float wider than 64 bits never is."""
    size = floats.dtype.itemsize
    if size not in _NULL_BITS:
        return np.zeros(floats.shape, bool)
    return np.abs(floats).view(f"u{size}") == _NULL_BITS[size]  # type: ignore[no-any-return]
