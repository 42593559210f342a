"""A short checksum of a value, the same in every process. States store it, so it cannot change.

It looks at samples, so it is quick for a value of any size. It is there to notice other data or
another order, and not a small edit.
"""

import zlib
from pathlib import PurePath
from typing import Any

import numpy as np

from aiodata._elements.columns import Columns
from aiodata._elements.nest import children
from aiodata._elements.tensors import is_plain_tensor

_SAMPLES = 16  # of the outermost sequence; a quarter as many at each further level
_MOST_KEYS = 64
_MOST_CHARACTERS = 256
_DEEPEST = 6


def digest(value: Any, skip_mutable: bool = False) -> str:
    """`skip_mutable` leaves out the contents of those parts that a function may change in place."""
    text = _summary(value, 0, skip_mutable)
    return f"{zlib.crc32(text.encode(errors='backslashreplace')):08x}"


def _summary(value: Any, depth: int, skip_mutable: bool) -> str:
    def each(parts: Any) -> list[str]:
        return [_summary(part, depth + 1, skip_mutable) for part in parts]

    def sampled(parts: Any, size: int) -> str:
        count = min(size, max(2, _SAMPLES >> 2 * depth))
        places = (i * (size - 1) // max(1, count - 1) for i in range(count))
        return f"{size}[{','.join(each(parts[place] for place in places))}]"

    match value:
        case np.generic() if value.dtype.kind in "biuf":
            return _summary(value.item(), depth, skip_mutable)
        case int():
            return f"{value:x}"
        case float():  # whose last digits may differ between machines
            return f"{value:.2g}"
        case str() if value.startswith("/") or "://" in value[:16]:
            return value.partition("?")[0].rpartition("/")[2]  # files move, and signatures expire
        case str():
            return f"{len(value)}:{value[:_MOST_CHARACTERS]}"
        case bytes():
            return f"{len(value)}:{value[:_MOST_CHARACTERS].hex()}"
        case PurePath():
            return value.name
        case _ if depth >= _DEEPEST or (depth and skip_mutable and not isinstance(value, tuple)):
            return ""
        case Columns():
            return _summary(value.arrays, depth, False)
        case np.ndarray():
            return sampled(np.asarray(value).flat, value.size)
        case _ if is_plain_tensor(value) and value.is_cpu:
            return (
                sampled(value.flatten(), value.numel()) if value.ndim else each([value.item()])[0]
            )
        case range():
            return f"{value.start}:{value.stop}:{value.step}"
        case list() | tuple():
            return sampled(value, len(value))
    parts = children(value)
    if parts is None or len(parts) > _MOST_KEYS:
        return ""
    return ",".join(sorted(map("=".join, zip(each(parts), each(parts.values()), strict=True))))
