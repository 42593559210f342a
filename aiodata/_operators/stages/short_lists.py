"""The short lists of a `flat_map`, many to a chunk. Opening each as a dataset costs far more."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import partial
from time import perf_counter
from typing import Any, NamedTuple

from aiodata._core.plan.chunk import Chunk, LazyState, Origin, joined, origin_of_part
from aiodata._core.resume.ledger import Entry, Hold, Ledger
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.size import items_nbytes

_LONGEST = 256  # elements. Beside more, the cost of an opening is small.


class PlaceInLists(NamedTuple):
    """The ledger's state, and how many elements were `taken` of the list of element `number`."""

    ledger: LazyState
    number: int
    taken: int  # 0 if no list is open


class JoinedLists(Chunk):
    """Its positions are `PlaceInLists`."""

    __slots__ = ()


class ShortLists:
    """Gathers the lists that consecutive elements of one entry have given."""

    def __init__(self, ctx: Context, ledger: Ledger, entry: Entry) -> None:
        self._ctx, self._ledger, self._entry = ctx, ledger, entry
        self._items: list[Any] = []
        self._origins: list[Origin] = []
        self._ends: list[int] = []  # of each list, among the items
        self._first = self._room = 0  # the index of the first list's element, and the bytes left

    @staticmethod
    def suits(result: object) -> bool:
        return (type(result) is list or type(result) is tuple) and len(result) <= _LONGEST

    def add(self, index: int, result: Sequence[Any]) -> None:
        if not self._ends:
            self._first, self._room = index, self._ctx.resources.memory.chunk_bytes()
        if (origin := origin_of_part(self._entry.chunk.origin(index))) is not None:
            self._origins += [origin] * len(result)
        self._items += result
        self._ends.append(len(self._items))
        self._room -= items_nbytes(result)

    def may_grow(self) -> bool:
        """Whether the next element's list may be added before a `flush`."""
        has_room = self._room > 0 and len(self._items) + _LONGEST <= CHUNK_ELEMENTS
        is_wanted = self._ctx.limit is None or len(self._items) < self._ctx.limit
        has_next = self._first + len(self._ends) < self._entry.chunk.size
        has_time = perf_counter() < self._ctx.host.turn_ends
        return has_room and is_wanted and has_time and has_next

    def flush(self) -> Iterator[Chunk]:
        """A chunk of the lists, if there are any. The ledger moves past their elements."""
        if not self._ends:
            return
        items, origins, ends = self._items, self._origins, self._ends
        self._items, self._origins, self._ends = [], [], []
        entry = self._entry.slice(self._first, self._first + len(ends)).hollow()
        self._ledger.frontier = entry.after
        if items:
            position = partial(_place, self._ledger, entry, ends)
            yield JoinedLists(items, position, None, joined(origins, len(items)))
        else:
            yield Chunk.at(entry.after)


def _place(ledger: Ledger, entry: Entry, ends: list[int], k: int) -> PlaceInLists:
    index = len(ends) - 1 if k == ends[-1] else bisect_left(ends, k)
    number, after = entry.number + index, entry.state_after(index + 1)
    if k == ends[index]:
        return PlaceInLists(after, number, 0)
    origin = origin_of_part(entry.chunk.origin(index))
    hold = Hold(entry.state_after(index), [number], None if origin is None else [origin])
    taken = k - (ends[index - 1] if index else 0)
    return PlaceInLists(partial(ledger.holding, [hold], after), number, taken)
