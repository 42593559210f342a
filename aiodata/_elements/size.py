"""Quick estimates of the memory that elements hold."""

import sys
from typing import Any

import numpy as np

from aiodata._elements.columns import Columns, Items
from aiodata._elements.nest import children
from aiodata._elements.sparse import SparseTensor

_SAMPLES = 4


def nbytes(element: Any) -> int:
    """Arrays and strings count in full. Long lists of objects are sampled."""
    if isinstance(element, (bytes, str)):
        return len(element)
    if isinstance(element, (int, float)):
        return 8
    if isinstance(element, np.ndarray):
        return items_nbytes(element.flat) if element.dtype == object else element.nbytes  # type: ignore[arg-type]
    if isinstance(element, list):
        return items_nbytes(element)
    if isinstance(element, SparseTensor):
        return element.indices.nbytes + nbytes(element.values)
    parts = children(element)
    if parts is not None:
        return sum(map(nbytes, parts.values()))
    try:
        size = getattr(element, "nbytes", None)
    except Exception:  # as a sparse tensor of PyTorch's does
        size = None
    return size if isinstance(size, int) else sys.getsizeof(element)


def items_nbytes(items: Items) -> int:
    count = len(items)
    if count == 1 and type(items) is list:
        return nbytes(items[0])
    if isinstance(items, Columns):
        return nbytes(items.arrays)
    sample = items[:: max(1, count // _SAMPLES)]
    return count and sum(map(nbytes, sample)) * count // len(sample)


def row_nbytes(items: Items) -> int:
    """The size of an average element."""
    return items_nbytes(items) // max(1, len(items))
