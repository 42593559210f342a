"""Protecting results from a function or generator that writes each one into the same buffer.

Stages read ahead, so the next call would change a result that is still on its way downstream.
Reference counts show which parts of a result its maker can still reach, and those are copied.
"""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import count
from operator import attrgetter
from sys import getrefcount
from time import perf_counter
from types import NoneType
from typing import Any

import numpy as np

from aiodata import _kernel
from aiodata._core.calls.buffers import (
    NOT_COPIED,
    ONE_OWNER,
    VIEWS,
    lies_in,
    memory_id,
    owns_its_memory,
    view_may_change,
)
from aiodata._core.calls.races import Races
from aiodata._elements.nest import children, rebuild
from aiodata._elements.snapshot import BUFFERS, PLAIN, are_plain, copy_buffer, snapshot
from aiodata._elements.tensors import is_plain_tensor

_CONTAINERS = (dict, tuple, list, deque)
_END = object()
_FEW_PARTS = 8


class ReuseGuard:
    """Looks after the results of one function, in one opening of a stage."""

    def __init__(self, enabled: bool = True) -> None:
        self.enabled = enabled
        self._races = Races()

    def unshared(self, result: Any, given: Any = None, began: float | None = None) -> Any:
        """The result, with a copy of each part that a later call could change.

        Pass the call itself, as in `unshared(fn(x), x)`: a variable that holds the result costs a
        needless copy. `given` is the call's input, which is safe already. `began` is the
        `perf_counter()` at its start, if calls may overlap.
        """
        if type(result) in PLAIN or result is given or not self.enabled:
            return result
        holder = [result]
        del result  # a container's reference counts alike on every release of Python
        if getrefcount(holder[0]) <= ONE_OWNER:
            if _is_new(holder[0], given):
                return holder[0]
        elif began is None and type(given) in PLAIN and (row := _copy_of_row(holder[0])):
            return row
        copier = _Copier(given)
        safe = copier.part(holder, 0)
        if began is not None and copier.copied:
            self._races.check(copier.copied, began, perf_counter())
        return safe


unshared = ReuseGuard().unshared  # for calls that never overlap, which leave nothing in the guard


def _ends_in_new_row(rows: list[Any], kinds: frozenset[type]) -> bool:
    is_own = type(rows[-1]) is dict and getrefcount(rows[-1]) <= ONE_OWNER
    return is_own and kinds.issuperset(map(type, rows[-1].values()))


# The usual result is a new dict of plain values, which needs no call of the guard.
ends_in_new_row = _kernel.records.ends_in_new_row if _kernel.records else _ends_in_new_row


def unshared_first(pair: tuple[Any, ...]) -> tuple[Any, Any]:
    """`unshared` for the element of a source's `(element, token)`. The token stays as it is."""
    holder = list(pair)
    del pair
    return unshared(holder.pop(0)), holder[0]


def guarded(iterable: Iterable[Any]) -> Iterator[Any]:
    """The elements of a user's iterable, each safe from the next. Closing is passed on."""
    if type(iterable) in (list, tuple):
        yield from iterable
        return
    iterator = iter(iterable) if isinstance(iterable, Iterable) else _by_index(iterable)
    try:
        while (element := unshared(next(iterator, _END))) is not _END:
            yield element
            del element  # or it would stay in memory while the next one is made
    finally:
        if hasattr(iterator, "close"):
            iterator.close()


def _by_index(sequence: Any) -> Iterator[Any]:
    """`iter` would also take a stray `StopIteration` from `__getitem__` for the end."""
    try:
        for index in count():
            yield sequence[index]
    except IndexError:
        return


def _is_new(value: Any, given: Any) -> bool:
    """A quick test for the usual results, given a value that its maker does not hold.

    True if each part of it is just as new, or has kept its place from the input.
    """
    kind = type(value)
    if kind is np.ndarray:
        return value.base is None or type(value.base) is bytes  # as Pillow's images give
    if kind is not dict and kind is not tuple and kind is not list:
        return False
    parts = value.values() if kind is dict else value
    if are_plain(parts) or (len(parts) > _FEW_PARTS and _are_new_arrays(parts)):
        return True
    for key in value if kind is dict else range(len(value)):
        if type(value[key]) in PLAIN:
            continue
        if getrefcount(value[key]) <= ONE_OWNER:
            if not _is_new(value[key], given):
                return False
        elif not _is_field(value[key], given, key):
            return False
    return True


def _are_new_arrays(parts: Iterable[Any]) -> bool:
    """Three passes in C are quicker than one in Python. `map` holds a part as an argument does."""
    return (
        set(map(type, parts)) == {np.ndarray}
        and max(map(getrefcount, parts)) <= ONE_OWNER
        and set(map(type, map(attrgetter("base"), parts))) == {NoneType}
    )


def _is_field(value: Any, given: Any, key: Any) -> bool:
    if type(given) is dict:
        return given.get(key) is value or given is value
    if type(given) is tuple and type(key) is int and key < len(given):
        return given[key] is value or given is value
    return given is value


class _Copier:
    """Copies what is shared in one result."""

    def __init__(self, given: Any) -> None:
        self.copied: list[Any] = []  # the originals
        self._given_ids: set[int] = set()
        self._given_parts: list[Any] = []
        self._given_level: list[Any] = [] if type(given) in PLAIN else [[given]]

    def part(self, holder: Any, key: Any, owners: int = ONE_OWNER) -> Any:
        """A safe `holder[key]`, where nobody else can reach `holder`."""
        shared, value = getrefcount(holder[key]) > owners, holder[key]
        if not shared:
            if isinstance(value, VIEWS):
                shared = view_may_change(value, False)
            elif isinstance(value, _CONTAINERS) or _is_record(value):
                return self._with_safe_parts(value)
            else:
                shared = not owns_its_memory(value) if is_plain_tensor(value) else _is_row(value)
        return snapshot(value, copy_buffer, self._keeps) if shared else value

    def _with_safe_parts(self, value: Any) -> Any:
        is_record = not isinstance(value, _CONTAINERS)
        parts: Any = children(value) if is_record else value
        if are_plain(parts.values() if isinstance(parts, dict) else parts):
            return value
        copies: dict[Any, Any] = {}
        for key in parts if isinstance(parts, dict) else range(len(parts)):
            if type(parts[key]) not in PLAIN:
                safe = self.part(parts, key, ONE_OWNER + is_record)
                if safe is not parts[key]:
                    copies[key] = safe
        if isinstance(value, tuple):
            if not copies or children(value) is None:
                return value
            return rebuild(value, [copies.get(index, part) for index, part in enumerate(value)])
        for key, safe in copies.items():
            if is_record:
                object.__setattr__(value, key, safe)
            else:
                value[key] = safe
        return value

    def _keeps(self, value: Any) -> bool:
        """Whether a value that its maker can reach goes uncopied all the same."""
        if id(value) in self._given_ids:
            return True
        if isinstance(value, VIEWS) or is_plain_tensor(value):
            if isinstance(value, VIEWS) and not view_may_change(value, True):
                return True
            number = memory_id(value)
            kept = self._was_given(number) or number in NOT_COPIED
            if not kept and not isinstance(value, VIEWS):
                kept = any(lies_in(value, part) for part in self._given_parts)
        elif isinstance(value, _CONTAINERS + BUFFERS) or _is_record(value):
            kept = self._was_given(id(value))
        else:
            return True
        if not kept:
            self.copied.append(value)
        return kept

    def _was_given(self, number: int) -> bool:
        """Looks for a `memory_id` in the input, one level at a time, since most are at the top."""
        while number not in self._given_ids and self._given_level:
            level = [part for value in self._given_level for part in _parts(value)]
            self._given_level = [part for part in level if id(part) not in self._given_ids]
            self._given_parts += self._given_level
            self._given_ids.update(map(id, level), map(memory_id, level))
        return number in self._given_ids


def _copy_of_row(value: Any) -> dict[Any, Any] | None:
    """A quick copy of the usual shared result: a dict of plain values and arrays."""
    if type(value) is not dict:
        return None
    row = value.copy()
    for key, part in value.items():
        if type(part) is np.ndarray:
            if view_may_change(part, True) and not (NOT_COPIED and memory_id(part) in NOT_COPIED):
                row[key] = copy_buffer(part)
        elif type(part) not in PLAIN:
            return None
    return row


def _parts(value: Any) -> list[Any]:
    """Those parts of a nest or a list that can change."""
    parts = value if type(value) in (list, tuple) else (children(value) or {}).values()
    return [] if are_plain(parts) else [part for part in parts if type(part) not in PLAIN]


def _is_record(value: Any) -> bool:
    """A dataclass that is compared by value, so that a copy is as good as the original."""
    compared = getattr(getattr(type(value), "__dataclass_params__", None), "eq", False)
    return compared and children(value) is not None


def _is_row(value: Any) -> bool:
    """A row of a structured array is a view of it."""
    return isinstance(value, np.void)
