"""The work of a parallel map: slots for results, and the jobs that fill them."""

from collections.abc import Hashable
from itertools import repeat
from typing import Any, NamedTuple

from aiodata._core.calls.function import Outcome, UserFunction, discard
from aiodata._core.plan.chunk import Chunk, Position
from aiodata._core.resume.ledger import Entry
from aiodata._operators.parallel.executors import Executor
from aiodata._operators.parallel.rank_limit import RankLimit


class Work(NamedTuple):
    """What a parallel map runs, and where."""

    function: UserFunction
    executor: Executor | None  # None for tasks on the loop
    width: int  # how many calls run at once, or AUTOTUNE
    on_threads: bool  # a call occupies a thread, even if a task makes it
    shares_gil: bool  # the calls run in this process
    limit: RankLimit | None = None  # on the calls of all partitions together


class Slots:
    """Consecutive elements of the input, with a slot for the result of each.

    Before its result, a slot may hold the awaitable that a call on a thread returned. `grouped`
    elements went to a thread as one job, and leave together.
    """

    __slots__ = ("entry", "failures", "grouped", "items", "keys", "number", "results", "size")

    def __init__(self, entry: Entry, grouped: bool = False) -> None:
        self.entry, self.number, self.grouped = entry, entry.number, grouped
        self.items, self.size = entry.chunk.items, entry.chunk.size
        self.results: Any = [None] * self.size
        self.failures: dict[int, Outcome] = {}
        self.keys: list[Hashable] = []

    def fill(self, start: int, results: list[Any]) -> None:
        if self.grouped and len(results) == self.size:
            self.results = results  # which may be columns
        else:
            self.results[start : start + len(results)] = results

    def drop_inputs(self) -> None:
        """Once all have their results, which may wait for long."""
        self.entry = self.entry.hollow()
        self.items = self.entry.chunk.items

    def take(self, start: int, stop: int, position: Position) -> Chunk:
        """A chunk of these results. The slots let go of them."""
        results = self.results
        if stop - start < self.size:
            results = self.results[start:stop]
            self.results[start:stop] = [None] * len(results)
        return Chunk(results, position, None, self.entry.chunk.origins_of(start, stop))


# The elements from a start to a stop. A worker takes one job at a time, and a task's has one
# element. Thousands wait at once, so each is only a tuple.
Job = tuple[Slots, int, int]


def cut(slots: Slots, start: int, stop: int, size: int) -> list[Job]:
    """Jobs of `size` elements each."""
    edges = [*range(start, stop, size), stop]
    return list(zip(repeat(slots), edges, edges[1:]))


def merged(jobs: list[Job]) -> list[Job]:
    """The same elements in the same order, with neighbours made into one job."""
    runs = []
    slots, start, stop = jobs[0][0], jobs[0][1], jobs[0][1]
    for next_slots, next_start, next_stop in jobs:
        if next_start != stop or next_slots is not slots:
            runs.append((slots, start, stop))
            slots, start = next_slots, next_start
        stop = next_stop
    return [*runs, (slots, start, stop)]


def abandon(jobs: list[Job]) -> None:
    """Give up jobs that no worker has begun."""
    for slots, start, _ in jobs:
        discard(slots.results[start])
