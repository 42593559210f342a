"""Values that can be overwritten: who can reach their memory, and how to compare and copy them."""

import copy
import sys
import zlib
from array import array
from collections import deque
from functools import cache
from itertools import islice
from typing import Any

import numpy as np

from aiodata._elements.nest import children, rebuild
from aiodata._elements.tensors import torch

PLAIN = frozenset({*np.ScalarType, type(None)} - {np.void, memoryview})  # cannot be changed
VIEWS, CONTAINERS = (np.ndarray, memoryview), (tuple, dict, list)
FLAT = (bytearray, array, set, deque)

ONE_OWNER = 2  # `getrefcount(container[key])` counts the container and its own argument
_LARGE_BYTES, _LARGE_LENGTH = 32 << 10, 1024  # from which a copy costs more than a sample
_NEVER_REUSED = (bytes, np.memmap)


def view_may_change(view: Any, shared: bool) -> bool:
    """Whether other code can write to the memory of an array or a memoryview."""
    while isinstance(view, VIEWS) and not isinstance(view, np.memmap):
        if isinstance(view, memoryview):
            shared, view = True, view.obj  # all views of it share one reference to the owner
        elif view.base is None:
            return shared and view.flags.writeable
        else:
            shared = shared or sys.getrefcount(view.base) > ONE_OWNER
            view = view.base
    return not isinstance(view, _NEVER_REUSED)


def is_tensor(value: Any) -> bool:
    """A tensor that a copy can stand in for."""
    return type(value) is getattr(torch(), "Tensor", None) and not value.requires_grad


def owns_its_memory(tensor: Any) -> bool:
    """Whether no other tensor or array can reach it. PyTorch has only private ways to tell."""
    try:
        return _holders(tensor) == _holders_when_new()
    except (AttributeError, RuntimeError):  # another release of PyTorch, or a sparse tensor
        return False


def _holders(tensor: Any) -> tuple[int, ...]:
    """Counts of references to a tensor's memory. What numpy can reach is not resizable."""
    storage = tensor.untyped_storage()
    tensors = torch()._C._storage_Use_Count(storage._cdata)
    return tensor._use_count(), tensors, sys.getrefcount(storage), storage.resizable()


@cache
def _holders_when_new() -> tuple[int, ...]:
    return _holders(torch().empty(1, device="cpu"))


def as_array(value: Any) -> Any:
    """The memory of an array, a memoryview or a tensor, if numpy can read it."""
    if type(value) is np.ndarray:
        return value
    if is_tensor(value):
        try:
            return (value.view(torch().int16) if value.dtype == torch().bfloat16 else value).numpy()
        except (TypeError, RuntimeError):  # on a GPU, or sparse
            return None
    return np.asarray(value) if isinstance(value, VIEWS) else None


def is_large(value: Any) -> bool:
    if (memory := as_array(value)) is not None:
        return bool(memory.nbytes > _LARGE_BYTES)
    most = _LARGE_BYTES if isinstance(value, bytearray) else _LARGE_LENGTH
    return isinstance(value, CONTAINERS + FLAT) and len(value) > most


def overlap(a: Any, b: Any) -> bool:
    if a is b:
        return True
    a, b = as_array(a), as_array(b)
    return a is not None and b is not None and np.shares_memory(a, b)


def checksum(value: Any, size: int) -> object:
    """Of about `size` of its values. Objects other than numbers and text count by identity."""
    if (memory := as_array(value)) is not None:
        flat = memory.reshape(-1) if memory.flags.c_contiguous else memory.flat
        return zlib.crc32(flat[:: memory.size // size | 1].tobytes())
    if isinstance(value, bytearray | array):
        return len(value), zlib.crc32(value[:: len(value) // size | 1])
    if isinstance(value, list):
        sample = value[:: len(value) // size | 1]
    else:
        value = children(value) or value
        if not isinstance(value, dict | set | deque):
            return None
        sample = list(islice(value.values() if isinstance(value, dict) else value, size))
    return len(value), [part if type(part) in PLAIN else id(part) for part in sample]


def copy_with(value: Any, replaced: dict[Any, Any]) -> Any:
    """A shallow copy, with some of its parts replaced."""
    if isinstance(value, np.ndarray):
        duplicate = value.copy("K")
        if not value.flags.writeable:
            duplicate.flags.writeable = False
        return duplicate
    if isinstance(value, memoryview):
        return memoryview(np.array(value))  # type: ignore[arg-type]
    if isinstance(value, tuple):
        parts = [replaced.get(index, part) for index, part in enumerate(value)]
        return value if children(value) is None else rebuild(value, parts)
    if isinstance(value, dict) and type(value) is not dict:
        return rebuild(value, [replaced.get(key, part) for key, part in value.items()])
    if is_tensor(value):
        return value.clone().pin_memory() if value.is_pinned() else value.clone()
    duplicate = copy.copy(value)
    for key, part in replaced.items():
        if isinstance(value, list | dict):
            duplicate[key] = part
        else:
            object.__setattr__(duplicate, key, part)
    return duplicate
