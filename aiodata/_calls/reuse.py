"""Protecting results from a function or generator that writes each one into the same buffer.

Stages read ahead, so the next call would change a result that is still on its way downstream.
Reference counts show which parts of a result its maker can still reach. Small ones are copied.
Large ones are mostly constants or views of a dataset, so those are copied only if they change.
"""

import copy
import sys
import zlib
from array import array
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from itertools import islice
from threading import get_ident
from typing import Any

import numpy as np

from aiodata._elements.nest import children, rebuild
from aiodata.errors import InvalidArgumentError

PLAIN = frozenset({*np.ScalarType, type(None)} - {np.void, memoryview})  # cannot be changed

_ONE_OWNER = 2  # `getrefcount(container[key])` counts the container and its own argument
_DEEPEST = 6  # levels of a nest, which may contain itself
_LARGE_BYTES, _LARGE_LENGTH = 32 << 10, 1024  # from which a copy costs more than a sample
_SAMPLE, _THOROUGH_SAMPLE = 64, 4 << 20  # values
_VIEWS, _CONTAINERS = (np.ndarray, memoryview), (tuple, dict, list)
_NEVER_REUSED = (bytes, np.memmap)
_FLAT = (bytearray, array, set, deque)


class ReusedBufferError(InvalidArgumentError):
    """Earlier results may be wrong, so it is never skipped as one element's failure."""


class ReuseGuard:
    """Looks after the results of one function, in one opening of a stage."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.worker: int | None = None  # that of `map(setup=)`, which moves between threads
        # For each place in the nest: one for each thread, and one across parallel calls.
        self._histories: dict[tuple[int, int | None], _History] = defaultdict(_History)

    def owner(self) -> int:
        """The thread or worker that is calling, which may have buffers of its own."""
        return get_ident() if self.worker is None else self.worker

    def protect(self, results: list[Any], given: Any = None, caller: object = None) -> None:
        """Make `results[-1]` safe from later calls. The list must hold our only reference to it.

        `given` is the call's input. `caller` is its thread or task, if calls may overlap.
        """
        kind = type(results[-1])
        if kind in PLAIN or not self.enabled:
            return
        shared = sys.getrefcount(results[-1]) > _ONE_OWNER
        if kind is tuple or (kind is dict and not shared):  # the usual rows, in one pass
            if PLAIN.issuperset(map(type, results[-1] if kind is tuple else results[-1].values())):
                return
        elif kind is np.ndarray and not shared and results[-1].base is None:
            return
        results[-1] = self._safe(results[-1], shared, given, caller, 0)

    def _safe(self, value: Any, shared: bool, given: Any, caller: object, place: int) -> Any:
        """`value` or a copy. `place` numbers its path in the nest, with a byte for each level."""
        if value is given or place >> 8 * _DEEPEST:
            return value
        if type(value) is np.ndarray and not shared and value.base is None:
            return value
        parts, owners = None, _ONE_OWNER
        if isinstance(value, _VIEWS):
            shared = _may_change(value, shared)
        elif isinstance(value, _CONTAINERS):
            parts = None if len(value) > _SAMPLE and _is_flat(value) else value
        elif _is_record(value):
            parts, owners = children(value), _ONE_OWNER + 1
        elif not isinstance(value, _FLAT):
            shared = isinstance(value, np.void) or _is_tensor(value)
        if shared and type(given) not in PLAIN and _is_part_of(value, given, _DEEPEST):
            return value
        copied, first = {}, (place << 8) + 1
        if parts is not None:
            for index, key in enumerate(
                list(parts) if isinstance(parts, dict) else range(len(parts))
            ):
                if type(parts[key]) not in PLAIN:
                    reachable = shared or sys.getrefcount(parts[key]) > owners
                    safe = self._safe(parts[key], reachable, given, caller, first + index % 255)
                    if safe is not parts[key]:
                        copied[key] = safe
        if not shared or isinstance(value, tuple):
            return _copy(value, copied) if copied else value
        large = parts is None and _is_large(value)
        if caller is not None:
            self._histories[place, None].check(
                value, _SAMPLE if large else _THOROUGH_SAMPLE, caller
            )
        if large and not self._histories[place, self.owner()].needs_copy(value):
            return value
        return _copy(value, copied)


def guarded(iterable: Iterable[Any]) -> Iterator[Any]:
    """The elements of a user's iterable, each safe from the next. Closing is passed on."""
    guard, iterator = ReuseGuard(type(iterable) not in (list, tuple)), iter(iterable)
    try:
        for element in iterator:
            if type(element) in PLAIN:
                yield element
            else:
                results = [element]
                del element
                guard.protect(results)
                yield results.pop()
    finally:
        if hasattr(iterator, "close"):
            iterator.close()


class _History:
    """Whether the buffers that came from one place in the results have changed since."""

    def __init__(self) -> None:
        self._count = 0
        self._first: tuple[Any, object, object] | None = None  # with both of its checksums
        self._last: tuple[Any, object, object, int] | None = None  # checksum, caller, sample size
        self._changes = self._overwritten = self._crosses_callers = self._trusted = False

    def check(self, value: Any, sample: int, caller: object = None) -> None:
        """Raise if a buffer was overwritten where copying could not have saved the results."""
        checksum = _checksum(value, sample)
        last, self._last = self._last, (value, checksum, caller, sample)
        if last is not None and _overlap(last[0], value):
            self._crosses_callers |= last[2] != caller
            now = (
                checksum if last[0] is value and last[3] == sample else _checksum(last[0], last[3])
            )
            self._overwritten |= last[1] != now
        if self._overwritten and (self._trusted or self._crosses_callers):
            raise ReusedBufferError(
                f"the same {type(value).__name__} was given again with other contents, so earlier "
                "elements may have been overwritten: make a new one for each element"
                + (", since parallel calls cannot share one" if self._crosses_callers else "")
            )

    def needs_copy(self, value: Any) -> bool:
        """For a large value. The first few do, since a change shows only after the harm is done."""
        if not self._changes:
            self._compare_with_first(value)
        self.check(value, _SAMPLE)
        suspected = 2 if getattr(value, "nbytes", 0) > _THOROUGH_SAMPLE else 8
        if self._changes or self._overwritten or self._count <= suspected:
            return True
        self._trusted = True
        return False

    def _compare_with_first(self, value: Any) -> None:
        """This finds buffers that are used in rotation, and changes too small for a sample."""
        self._count += 1
        if self._first is None:
            self._first = value, _checksum(value, _SAMPLE), _checksum(value, _THOROUGH_SAMPLE)
            return
        first, quick, thorough = self._first
        if not self._trusted or _overlap(first, value):
            changed = _checksum(first, _SAMPLE) != quick or (
                self._count.bit_count() == 1 and _checksum(first, _THOROUGH_SAMPLE) != thorough
            )
            self._changes = changed
            self._overwritten |= changed and _overlap(first, value)


def _may_change(view: Any, shared: bool) -> bool:
    """Whether other code can write to the memory of an array or a memoryview."""
    while isinstance(view, _VIEWS) and not isinstance(view, np.memmap):
        if isinstance(view, memoryview):
            shared, view = True, view.obj  # all views of it share one reference to the owner
        elif view.base is None:
            return shared and view.flags.writeable
        else:
            shared = shared or sys.getrefcount(view.base) > _ONE_OWNER
            view = view.base
    return not isinstance(view, _NEVER_REUSED)


def _is_part_of(value: Any, given: Any, depth: int) -> bool:
    """Whether it came in with the input, which upstream has already made safe."""
    if isinstance(given, np.ndarray):
        memory = _as_array(value)
        return memory is not None and np.may_share_memory(memory, given)
    if value is given or not depth or type(given) in PLAIN:
        return value is given
    parts = (children(given) or {}).values()
    return any(_is_part_of(value, part, depth - 1) for part in islice(parts, _SAMPLE))


def _is_flat(values: Any) -> bool:
    """Whether a long container holds plain values, to judge by its two ends."""
    values = values.values() if isinstance(values, dict) else values
    return type(next(iter(values))) in PLAIN and type(next(reversed(values))) in PLAIN


def _is_record(value: Any) -> bool:
    """A dataclass that is compared by value, so that a copy is as good as the original."""
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "eq", False))


def _is_tensor(value: Any) -> bool:
    """PyTorch does not say who else holds a tensor's memory, so each one counts as shared."""
    return type(value) is getattr(sys.modules.get("torch"), "Tensor", None) and (
        not value.requires_grad
    )


def _as_array(value: Any) -> Any:
    """The memory of an array, a memoryview or a tensor, if numpy can read it."""
    if type(value) is np.ndarray:
        return value
    if _is_tensor(value):
        try:
            torch = sys.modules["torch"]
            return (value.view(torch.int16) if value.dtype == torch.bfloat16 else value).numpy()
        except (TypeError, RuntimeError):  # on a GPU, or sparse
            return None
    return np.asarray(value) if isinstance(value, _VIEWS) else None


def _is_large(value: Any) -> bool:
    if (memory := _as_array(value)) is not None:
        return bool(memory.nbytes > _LARGE_BYTES)
    most = _LARGE_BYTES if isinstance(value, bytearray) else _LARGE_LENGTH
    return isinstance(value, _CONTAINERS + _FLAT) and len(value) > most


def _overlap(a: Any, b: Any) -> bool:
    if a is b:
        return True
    a, b = _as_array(a), _as_array(b)
    return a is not None and b is not None and np.shares_memory(a, b)


def _checksum(value: Any, size: int) -> object:
    """Of about `size` of its values. Objects other than numbers and text count by identity."""
    if (memory := _as_array(value)) is not None:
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


def _copy(value: Any, replaced: dict[Any, Any]) -> Any:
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
    if _is_tensor(value):
        return value.clone().pin_memory() if value.is_pinned() else value.clone()
    duplicate = copy.copy(value)
    for key, part in replaced.items():
        if isinstance(value, list | dict):
            duplicate[key] = part
        else:
            object.__setattr__(duplicate, key, part)
    return duplicate
