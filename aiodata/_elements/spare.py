"""Memory for arrays that come and go quickly."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np
from numpy.typing import NDArray

_MOST_SPARES, LARGEST_LOAN = 8, 4 << 20
_SMALLEST_ARRAY, _HUGE_PAGE = 128 << 10, 2 << 20
# Only the buffers that are in use keep their spares alive, so none outlasts the reading.
_SPARES: weakref.WeakValueDictionary[int, deque[NDArray[np.uint8]]] = weakref.WeakValueDictionary()


def lend_buffer(size: int) -> NDArray[np.uint8]:
    """Memory that is lent again once nothing refers to it.

    `malloc` would give it back to the system, and new pages cost more than a copy into them does.
    """
    if size > LARGEST_LOAN:
        return np.empty(size, np.uint8)
    capacity = 1 << (size - 1).bit_length()
    spares = _SPARES.setdefault(capacity, deque(maxlen=_MOST_SPARES))
    try:
        memory = spares.pop()
    except IndexError:
        # All of a huge page takes memory, used or not.
        is_huge = size > LARGEST_LOAN * 7 // 8
        memory = _in_huge_pages(capacity) if is_huge else np.empty(capacity, np.uint8)
    # Through a memoryview, so that views of the loan refer to the loan, and not to its memory.
    loan = np.frombuffer(memory.data, np.uint8, size)
    weakref.finalize(loan, spares.append, memory).atexit = False
    return loan


def lend_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """`np.empty`, in lent memory if it is large enough to gain by that."""
    size = math.prod(shape) * dtype.itemsize
    if size < _SMALLEST_ARRAY or dtype.hasobject:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, lend_buffer(size))


def _in_huge_pages(size: int) -> NDArray[np.uint8]:
    """Numpy asks for huge pages for a large array, but only its aligned part can have them."""
    memory = np.empty(size + _HUGE_PAGE, np.uint8)
    return memory[-memory.ctypes.data % _HUGE_PAGE :][:size]
