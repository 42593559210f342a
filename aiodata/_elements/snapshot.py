"""Copies of values that their owner goes on changing, for a state to be made from later."""

import copy
import gc
from itertools import islice
from typing import Any

import numpy as np

from aiodata._elements.columns import IMMUTABLE, are_immutable
from aiodata._elements.nest import children, map_parts
from aiodata._elements.tensors import is_plain_tensor

_SAMPLES = 8
_BYTES_PER_ENTRY = 256  # of an array, which take as long to copy as an entry of a dict


def snapshot(value: Any) -> Any:
    """A copy that later changes of `value` do not reach. What cannot be saved is not copied."""
    if isinstance(value, IMMUTABLE):
        return value
    if type(value) is list:
        return value.copy() if are_immutable(value) else list(map(snapshot, value))
    if isinstance(value, np.ndarray | set) or (isinstance(value, dict) and _is_flat(value)):
        return copy.copy(value)
    return value.clone() if is_plain_tensor(value) else map_parts(snapshot, value)


def json_snapshot(value: Any) -> Any:
    """A quicker `snapshot`, for a JSON value."""
    # The garbage collector does not track a dict until a list or a dict is put in it.
    return value.copy() if type(value) is dict and not gc.is_tracked(value) else snapshot(value)


def snapshot_cost(value: Any) -> int:
    """About how many entries a snapshot has to copy."""
    if isinstance(value, IMMUTABLE):
        return 1
    if isinstance(value, np.ndarray) or is_plain_tensor(value):
        return 1 + int(value.nbytes) // _BYTES_PER_ENTRY
    parts = value if isinstance(value, list | set) else (children(value) or {}).values()
    sample = list(map(snapshot_cost, islice(parts, _SAMPLES)))
    return 1 + sum(sample) * len(parts) // max(1, len(sample))


def _is_flat(mapping: dict[Any, Any]) -> bool:
    return are_immutable(mapping.values())
