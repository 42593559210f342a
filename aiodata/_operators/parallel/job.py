"""The work of a parallel map, and the jobs that it is cut into."""

from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass
from itertools import count, repeat
from typing import Any, NamedTuple

from aiodata._core.calls.function import Outcome, UserFunction
from aiodata._core.plan.chunk import Origins
from aiodata._core.resume.ledger import Entry, Hold
from aiodata._operators.parallel.executors import Executor
from aiodata._operators.parallel.rank_limit import RankLimit

NO_KEY = object()  # in a map without keys, and where the key function failed
# The outcome of each job that gave one result, which the job holds. With an outcome for each, every
# wave of calls would start the garbage collector.
ONE_RESULT = Outcome([])


class Work(NamedTuple):
    """What a parallel map runs, and where."""

    function: UserFunction
    executor: Executor | None  # None for tasks on the loop
    width: int  # how many calls run at once, or AUTOTUNE
    on_threads: bool  # a call occupies a thread, even if a task makes it
    shares_gil: bool  # the calls run in this process
    limit: RankLimit | None = None  # on the calls of all partitions together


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
    result: Any = None  # if the outcome is `ONE_RESULT`
    begun: Awaitable[Any] | None = None  # what a call on a thread returned for the one element
    key: Hashable = NO_KEY
    hold: Hold | None = None
    rest: list["Job"] | None = None
    barriers: int = 0  # how many came before it
    nbytes: int = 0  # of its results

    @property
    def size(self) -> int:
        return self.stop - self.start

    @property
    def origins(self) -> Origins:
        return self.entry.chunk.origins_of(self.start, self.stop)


# It takes one job with any outcome, or several jobs of one element and an outcome with each result.
OnFinished = Callable[[list[Job], Outcome], None]


def cut(entry: Entry, start: int, stop: int, size: int) -> list[Job]:
    """Jobs of `size` elements each, for a part of an entry."""
    edges = [*range(start, stop, size), stop]
    return list(map(Job, repeat(entry), edges, edges[1:], count(entry.number + start, size)))
