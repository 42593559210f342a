"""Refusing parallel calls that write to one buffer, whose results no copy can save."""

from collections.abc import Hashable
from typing import Any
from zlib import crc32

import numpy as np

from aiodata._elements.nest import children
from aiodata._elements.snapshot import PLAIN
from aiodata._elements.tensors import is_tensor, to_numpy
from aiodata.errors import InvalidArgumentError


class ReusedBufferError(InvalidArgumentError):
    """Earlier results may be wrong, so it is never skipped as one element's failure."""


class Races:
    """Compares the shared parts of each result with those of the result before it.

    Two calls that overlap may both return a constant. So it is a race only if that then changes.
    """

    def __init__(self) -> None:
        # When the last call ended, and its buffers, with their contents if calls have shared them.
        # Threads replace the pair as a whole. Holding a buffer keeps its address from being reused.
        self._last: tuple[float, dict[Hashable, tuple[Any, object]]] = (0.0, {})

    def check(self, buffers: list[Any], began: float, ended: float) -> None:
        last_ended, before = self._last
        now = {}
        for buffer in buffers:
            place, contents = _place(buffer), None
            if place in before and (began < last_ended or before[place][1] is not None):
                contents = _contents(buffer)
                if before[place][1] not in (None, contents):
                    raise ReusedBufferError(
                        f"parallel calls returned the same {type(buffer).__name__} and changed it, "
                        "so earlier elements may be wrong: make a new one for each element"
                    )
            now[place] = buffer, contents
        self._last = ended, now


def _place(buffer: Any) -> Hashable:
    """Equal for two views of the very same values."""
    if is_tensor(buffer):
        return buffer.data_ptr(), buffer.shape, buffer.stride(), buffer.dtype
    if isinstance(buffer, np.ndarray | memoryview):
        array = np.asarray(buffer)
        return array.ctypes.data, array.shape, array.strides, array.dtype
    return id(buffer)


def _contents(buffer: Any) -> object:
    if is_tensor(buffer) or isinstance(buffer, np.ndarray | memoryview | bytearray):
        return crc32(to_numpy(buffer).tobytes())
    parts = children(buffer)
    values = buffer if parts is None else parts.values()
    return [part if type(part) in PLAIN else id(part) for part in values]
