"""Elements as keys."""

from typing import Any

import numpy as np

from aiodata._elements.nest import children
from aiodata._elements.sparse import SparseTensor


def identity(element: Any) -> Any:
    """Hashable, and equal for equal contents. A scalar array or tensor gives its number."""
    if isinstance(element, str | bytes | int | float | np.generic):
        return element
    if isinstance(element, dict):
        return frozenset((key, identity(part)) for key, part in element.items())
    if type(element) in (list, tuple):
        return tuple(map(identity, element))
    if hasattr(element, "__array__"):  # a tensor's own hash is its address
        return identity(np.asarray(element).tolist())
    if isinstance(element, SparseTensor):
        return identity((element.indices, element.values, element.dense_shape))
    parts = children(element)
    if parts is not None and not _hashes_by_value(element):
        return type(element), identity(parts)
    return element


def _hashes_by_value(element: Any) -> bool:
    try:
        return hash(element) != object.__hash__(element)
    except TypeError:
        return False
