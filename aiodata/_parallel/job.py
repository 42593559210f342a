"""The unit of work of a parallel map."""

from collections.abc import Awaitable
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any

from aiodata._calls.function import Outcome
from aiodata._plan.chunk import Origins
from aiodata._resume.ledger import Entry, Hold


@dataclass(eq=False, slots=True)
class Job:
    """Consecutive elements that one worker calls the function on.

    The worker may stop early, and leave the `rest` to new jobs. A job of no elements carries an
    empty chunk of the input. Thousands of jobs wait at once, so each is one object for the garbage
    collector to visit.
    """

    entry: Entry
    start: int
    stop: int
    number: int  # the place of its first element in the input
    outcome: Outcome | None = None
    begun: Awaitable[Any] | None = None  # what a call on a thread returned for the one element
    hold: Hold | None = None
    rest: list["Job"] | None = None
    nbytes: int = 0  # of its results

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def origins(self) -> Origins:
        return self.entry.chunk.origins_of(self.start, self.stop)

    def is_one_result(self) -> bool:
        """Whether it is finished, with a single result and nothing else to pass on."""
        outcome = self.outcome
        return outcome is not None and outcome.error is None and len(outcome.results) == 1


def cut(entry: Entry, start: int, stop: int, size: int) -> list[Job]:
    """Jobs of `size` elements each, for a part of an entry."""
    edges = [*range(start, stop, size), stop]
    return list(map(Job, repeat(entry), edges, edges[1:], count(entry.number + start, size)))
