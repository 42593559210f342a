"""Elements as keys."""

from typing import Any

import numpy as np

from aiodata._elements.nest import children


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
    try:
        hash(element)
    except TypeError:
        if (parts := children(element)) is not None:
            return type(element), identity(parts)
    return element
