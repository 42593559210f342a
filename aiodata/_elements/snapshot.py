"""Copies of values that somebody may go on changing."""

import copy
import gc
from array import array
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np

from aiodata._elements.nest import children, map_parts
from aiodata._elements.tensors import is_plain_tensor

PLAIN = frozenset({*np.ScalarType, type(None)} - {np.void, memoryview})  # cannot be changed
BUFFERS = (np.ndarray, np.void, memoryview, bytearray, array, set)  # the leaves that can be

_LONG_LIST = 64
_SAMPLES = 8
_BYTES_PER_ENTRY = 256  # of an array, which take as long to copy as an entry of a dict


def are_plain(values: Iterable[Any]) -> bool:
    if type(values) is list and len(values) > _LONG_LIST and type(values[0]) is int:
        # For token ids, adding is far quicker. An array or a list among them would not give an int.
        with suppress(Exception):
            if type(sum(values)) is int:
                return True
    return PLAIN.issuperset(map(type, values))


def copy_buffer(leaf: Any) -> Any:
    """A copy of a tensor or of one of the `BUFFERS`. Anything else as it is."""
    if isinstance(leaf, np.ndarray):
        duplicate = leaf.copy("K")
        if not leaf.flags.writeable and leaf is not np.ma.masked:
            duplicate.flags.writeable = False
        return duplicate
    if isinstance(leaf, memoryview):
        return memoryview(np.array(leaf))  # type: ignore[arg-type]
    if isinstance(leaf, BUFFERS):
        return copy.copy(leaf)
    if is_plain_tensor(leaf):
        return leaf.clone().pin_memory() if leaf.is_pinned() else leaf.clone()
    return leaf


def snapshot(
    value: Any,
    copy_leaf: Callable[[Any], Any] = copy_buffer,
    keeps: Callable[[Any], bool] | None = None,
    copies: dict[int, Any] | None = None,
) -> Any:
    """A copy of nests, lists and deques at any depth, with `copy_leaf` applied to what they hold.

    A part that passes `keeps` is left as it is. `copies` has the containers seen so far, by id.
    """
    kind = type(value)
    if kind in PLAIN or (keeps is not None and keeps(value)):
        return value
    if kind is np.ndarray and (value.dtype.kind != "O" or are_plain(value.flat)):
        return copy_leaf(value)
    if (kind is dict and are_plain(value.values())) or (kind is list and are_plain(value)):
        return value.copy()
    if kind is tuple and are_plain(value):
        return value
    copies = {} if copies is None else copies
    if id(value) in copies:
        return copies[id(value)]
    copies[id(value)] = value  # for a part that refers back to it

    def copy_part(part: Any) -> Any:
        return snapshot(part, copy_leaf, keeps, copies)

    if isinstance(value, list | deque):
        duplicate = copy.copy(value)
        duplicate.clear()
        duplicate.extend(map(copy_part, value))
    elif kind is np.ndarray:
        parts = np.fromiter(map(copy_part, value.flat), object, value.size)
        duplicate = copy_leaf(parts.reshape(value.shape))
    elif (duplicate := map_parts(copy_part, value)) is value:
        duplicate = copy_leaf(value)
    copies[id(value)] = duplicate
    return duplicate


def json_snapshot(value: Any) -> Any:
    """A quicker `snapshot`, for a JSON value."""
    # The garbage collector does not track a dict until a list or a dict is put in it.
    return value.copy() if type(value) is dict and not gc.is_tracked(value) else snapshot(value)


def snapshot_cost(value: Any) -> int:
    """About how many entries a snapshot has to copy."""
    if type(value) in PLAIN:
        return 1
    if isinstance(value, np.ndarray) or is_plain_tensor(value):
        return 1 + int(value.nbytes) // _BYTES_PER_ENTRY
    parts = value if isinstance(value, list | set) else (children(value) or {}).values()
    sample = list(map(snapshot_cost, islice(parts, _SAMPLES)))
    return 1 + sum(sample) * len(parts) // max(1, len(sample))
