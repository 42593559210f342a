"""Protecting results from a function or generator that writes each one into the same buffer.

Stages read ahead, so the next call would change a result that is still on its way downstream.
Reference counts show which parts of a result its maker can still reach. Small ones are copied.
Large ones are mostly constants or views of a dataset, so those are copied only if they change.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice
from sys import getrefcount
from threading import get_ident
from typing import Any

import numpy as np

from aiodata._core.calls import buffers
from aiodata._core.calls.buffers import CONTAINERS, FLAT, ONE_OWNER, PLAIN, VIEWS
from aiodata._core.calls.history import QUICK, THOROUGH, History
from aiodata._elements.nest import children

_DEEPEST = 6  # levels of a nest, which may contain itself
_LONG = 64  # parts, from which a container is judged by a sample
_OWN_MEMORY = (type(None), bytes)  # the types of an array's `base` that nobody else can write to
_ONE_OWNER_IN_LOOP = next(getrefcount(part) for part in [object()])  # it varies with the release


class ReuseGuard:
    """Looks after the results of one function, in one opening of a stage."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self.worker: int | None = None  # that of `map(setup=)`, which moves between threads
        # For each place in the nest: one for each owner, and one across parallel calls.
        self._histories: dict[tuple[int, int | None], History] = defaultdict(History)

    def owner(self) -> int:
        """The thread or worker that is calling, which may have buffers of its own."""
        return get_ident() if self.worker is None else self.worker

    def protect(self, results: list[Any], given: Any = None, caller: object = None) -> None:
        """Make `results[-1]` safe from later calls. The list must hold our only reference to it.

        `given` is the call's input. `caller` is its thread or task, if calls may overlap.
        """
        if type(results[-1]) in PLAIN or results[-1] is given or not self.enabled:
            return
        shared = getrefcount(results[-1]) > ONE_OWNER
        if shared or not _is_new(results[-1], given, _DEEPEST):
            results[-1] = self._safe(results[-1], shared, given, caller, 0)

    def _safe(self, value: Any, shared: bool, given: Any, caller: object, place: int) -> Any:
        """`value` or a copy. `place` numbers its path in the nest, with a byte for each level."""
        if value is given or place >> 8 * _DEEPEST:
            return value
        if type(value) in CONTAINERS and len(value) <= _LONG and _is_flat(value):  # a usual row
            if type(value) is tuple or not shared:
                return value
            if caller is None and type(given) in PLAIN:
                return value.copy()
        parts, owners = None, ONE_OWNER
        if isinstance(value, VIEWS):
            shared = buffers.view_may_change(value, shared)
        elif isinstance(value, CONTAINERS):
            parts = None if len(value) > _LONG and _is_flat(value) else value
        elif _is_record(value):
            parts, owners = children(value), ONE_OWNER + 1
        elif buffers.is_tensor(value):
            shared = shared or not buffers.owns_its_memory(value)
        elif not isinstance(value, FLAT):
            shared = isinstance(value, np.void)
        if shared and _is_part_of(value, given, _DEEPEST):
            return value
        copied = {}
        if parts is not None:
            for index, key in enumerate(
                list(parts) if isinstance(parts, dict) else range(len(parts))
            ):
                if type(parts[key]) not in PLAIN:
                    reachable = shared or getrefcount(parts[key]) > owners
                    inner = (place << 8) + 1 + index % 255
                    safe = self._safe(parts[key], reachable, given, caller, inner)
                    if safe is not parts[key]:
                        copied[key] = safe
        mutable = shared and not isinstance(value, tuple)
        large = mutable and parts is None and buffers.is_large(value)
        if (mutable and self._needs_copy(value, large, caller, place)) or copied:
            return buffers.copy_with(value, copied)
        return value

    def _needs_copy(self, value: Any, large: bool, caller: object, place: int) -> bool:
        """For a value that its maker can still reach. Raises if it is too late for a copy."""
        if caller is not None:
            self._histories[place, None].check(value, QUICK if large else THOROUGH, caller)
        return not large or self._histories[place, self.owner()].needs_copy(value)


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


def _is_new(value: Any, given: Any, depth: int) -> bool:
    """A quick test for the usual results, given a value that its maker does not hold.

    True if each part of it is just as new, or is a part of the input.
    """
    kind = type(value)
    if kind is np.ndarray:
        return type(value.base) in _OWN_MEMORY or not buffers.view_may_change(value, False)
    if kind not in CONTAINERS:
        return buffers.is_tensor(value) and buffers.owns_its_memory(value)
    if len(value) > _LONG:
        return _is_flat(value)
    for part in value.values() if kind is dict else value:
        if type(part) in PLAIN:
            continue
        if getrefcount(part) > _ONE_OWNER_IN_LOOP:
            if not _is_field_of(part, given):
                return False
        elif not (depth and _is_new(part, given, depth - 1)):
            return False
    return True


def _is_field_of(value: Any, given: Any) -> bool:
    if type(given) in (tuple, dict) and len(given) <= _LONG:
        for field in given.values() if type(given) is dict else given:
            if field is value:
                return True
    return value is given


def _is_part_of(value: Any, given: Any, depth: int) -> bool:
    """Whether it came in with the input, which upstream has already made safe."""
    if value is given or not depth or type(given) in PLAIN:
        return value is given
    if isinstance(given, np.ndarray):
        memory = buffers.as_array(value)
        return memory is not None and np.may_share_memory(memory, given)
    parts = (children(given) or {}).values()
    return any(_is_part_of(value, part, depth - 1) for part in islice(parts, _LONG))


def _is_flat(container: Any) -> bool:
    """Whether it holds plain values. A long one is judged by its two ends."""
    values = container.values() if isinstance(container, dict) else container
    if len(values) <= _LONG:
        return PLAIN.issuperset(map(type, values))
    return type(next(iter(values))) in PLAIN and type(next(reversed(values))) in PLAIN


def _is_record(value: Any) -> bool:
    """A dataclass that is compared by value, so that a copy is as good as the original."""
    return bool(getattr(getattr(type(value), "__dataclass_params__", None), "eq", False))
