"""The counters of each stage, in a tree shaped like the plan."""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from time import perf_counter

from aiodata._core.concurrency.signals import current_coroutine
from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.stats import StageStats, StateStats
from aiodata._core.plan.node import Node

_TIMINGS_KEPT = 1000

Timing = tuple[float, int]  # the seconds for each of several calls, and how many they were


class Meter:
    """One stage's counters, over every lap of a `repeat` and every dataset of a `flat_map`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.elements = 0
        self.skipped = 0
        self.retries = 0
        self.in_flight = 0
        self.parallelism = 1
        self.busy_seconds = 0.0
        self.waiting_seconds = 0.0
        self.buffered_bytes = 0
        self.saturated_seconds = 0.0  # busy time, over the number of lanes that shared it
        self.remedy = "give it less to do, or spread the pipeline over processes with distribute()"
        self.chunk_size = 1  # where a source that is opened again goes on growing from
        self.warned_of: set[str] = set()
        self.inputs: dict[tuple[int, str], Meter] = {}
        self.activities: set[Activity] = set()
        self.idles = False  # it waits for input or a timer, so a long wait is no fault
        self.work = "a call"  # how a message speaks of what it does
        self.timings: deque[Timing] = deque(maxlen=_TIMINGS_KEPT)
        self.last_error = ""
        self.state: Callable[[str], StateStats] | None = None  # given the name to show
        self._skips_in_a_row = self._elements_at_last_skip = 0

    def input(self, number: int, node: Node) -> "Meter":
        """The meter of an input. All inner datasets of a stage share one number."""
        meter = self.inputs.get((number, node.kind))
        if meter is None:
            meter = self.inputs[number, node.kind] = Meter(node.name or node.kind)
            meter.idles = not node.inputs
            for index, upstream in enumerate(node.inputs):
                meter.input(index, upstream)
        return meter

    def upstream(self) -> Iterator["Meter"]:
        for meter in list(self.inputs.values()):
            yield from meter.upstream()
            yield meter

    def activity(self, coroutine: object = None) -> Activity:
        """A new activity of this stage, to be removed from `activities` when it is over."""
        self.activities.add(activity := Activity(coroutine))
        return activity

    @contextmanager
    def at_work(self) -> Iterator[Activity]:
        """Count the task or the thread that enters this as at work for the stage."""
        activity = self.activity(current_coroutine())
        activity.since = perf_counter()
        try:
            yield activity
        finally:
            self.activities.discard(activity)

    def running(self, now: float) -> list[tuple[float, Activity]]:
        """The activities that are in a call, each with the age of that call, the oldest first."""
        return [] if self.idles else self.ages(now)

    def ages(self, now: float) -> list[tuple[float, Activity]]:
        """As `running`, but also for a stage that idles, whose calls are waits."""
        started = [(activity.since, activity) for activity in self.activities.copy()]
        ages = [(max(0, now - since), one) for since, one in started if since]
        return sorted(ages, key=lambda pair: -pair[0])

    def oldest(self, now: float) -> float:
        return next((age for age, _ in self.running(now)), 0.0)

    def stats(self, name: str, now: float) -> StageStats:
        return StageStats(
            name,
            self.elements,
            self.skipped,
            self.retries,
            self.in_flight,
            self.parallelism,
            self.busy_seconds,
            self.waiting_seconds,
            self.buffered_bytes,
            p50_seconds=self.percentile(0.5),
            p99_seconds=self.percentile(0.99),
            oldest_seconds=self.oldest(now),
        )

    def time(self, seconds: float, count: int, slow: Sequence[Timing] = ()) -> None:
        """Record `count` calls that took `seconds` in all. The `slow` ones were timed apart."""
        for each, several in slow:
            self.timings.append((each, several))
            seconds, count = seconds - each * several, count - several
        if count > 0:
            self.timings.append((seconds / count, count))

    def percentile(self, fraction: float) -> float:
        timings = sorted(self.timings.copy())
        ranks = list(accumulate(count for _, count in timings))
        return timings[bisect_left(ranks, fraction * ranks[-1])][0] if timings else 0.0

    def skip(self, error: BaseException) -> None:
        self.skipped += 1
        self._skips_in_a_row = self.skips_in_a_row + 1
        self._elements_at_last_skip = self.elements
        self.last_error = f"{type(error).__name__}: {error!s:.100}"

    @property
    def skips_in_a_row(self) -> int:
        """How many elements have been skipped since the stage last gave one."""
        return self._skips_in_a_row if self.elements == self._elements_at_last_skip else 0
