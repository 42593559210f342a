"""Copies of values that their owner goes on changing, for a state to be made from later."""

import copy
import gc
from itertools import islice
from typing import Any

import numpy as np

from aiodata._elements.columns import IMMUTABLE, are_immutable
from aiodata._elements.nest import children, rebuild

_SAMPLES = 8
_BYTES_PER_ENTRY = 256  # of an array, which take as long to copy as an entry of a dict


def snapshot(value: Any) -> Any:
    """A copy that later changes of `value` do not reach. What cannot be saved is not copied."""
    if isinstance(value, IMMUTABLE):
        return value
    if isinstance(value, list):
        return value.copy() if are_immutable(value) else list(map(snapshot, value))
    if isinstance(value, np.ndarray | set) or (isinstance(value, dict) and _is_flat(value)):
        return copy.copy(value)
    parts = children(value)
    return value if parts is None else rebuild(value, map(snapshot, parts.values()))


def json_snapshot(value: Any) -> Any:
    """A quicker `snapshot`, for a JSON value."""
    # The garbage collector does not track a dict until a list or a dict is put in it.
    return value.copy() if type(value) is dict and not gc.is_tracked(value) else snapshot(value)


def snapshot_cost(value: Any) -> int:
    """About how many entries a snapshot has to copy."""
    if isinstance(value, IMMUTABLE):
        return 1
    if isinstance(value, np.ndarray):
        return 1 + value.nbytes // _BYTES_PER_ENTRY
    parts = value if isinstance(value, list | set) else (children(value) or {}).values()
    sample = list(map(snapshot_cost, islice(parts, _SAMPLES)))
    return 1 + sum(sample) * len(parts) // max(1, len(sample))


def _is_flat(mapping: dict[Any, Any]) -> bool:
    return are_immutable(mapping.values())
