"""Reading a run's meters, from any thread: its figures, and what is wrong with it."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from aiodata import _kernel
from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.stats import SourceStats, StageStats, Stats

# A call counts as stuck when it is this old, and this many times as old as the 99th percentile.
_STUCK_SECONDS = 0.25
_STUCK_FACTOR = 10
_MANY_SKIPS = 10
_IDLE_SECONDS = 0.25  # with no call running and no input


class Call(NamedTuple):
    """One that is still running."""

    name: str
    meter: Meter
    activity: Activity
    age: float

    def describe(self) -> str:
        return f"{self.meter.work} has been running for {self.age:.1f} s"


class SourceMeter(Meter):
    """An acknowledged source's messages. Its calls are the commits."""

    def __init__(self, stage: Meter) -> None:
        super().__init__("commit")
        self.stage = stage
        self.work = f"a commit of {stage.name}"
        self.read = self.finished = 0
        self.lag: int | None = None
        # By partition, or in all under "". `None` while a source that can tell does not know.
        self.lags: Mapping[str, int] | None = {"": 0}

    def has_lag(self, partition: str) -> bool:
        lags = self.lags
        return lags is None or lags.get(partition, lags.get("", 1) if partition else self.lag) != 0


class Pace(NamedTuple):
    """In `elapsed` seconds, the consumer `waited` for elements and `blocked` the stages' loop."""

    elapsed: float
    waited: float
    blocked: float


class Monitor:
    def __init__(self, root: Meter) -> None:
        self._root = root
        self.consumer = root  # `for_each` and sinks put a meter of their own here
        self.sources: list[SourceMeter] = []
        self.checkpointed: float | None = None  # when a sink last held all that had come to it

    def running(self, now: float) -> Iterator[Call]:
        """Every running call. One that blocks a loop comes first, since it holds up the others."""
        names = self._names() | {self.consumer: "consumer"} | dict.fromkeys(self.sources, "commit")
        calls = [
            Call(name, meter, activity, age)
            for meter, name in names.items()
            for age, activity in meter.running(now)
        ]
        return iter(sorted(calls, key=lambda call: (not call.activity.blocks_loop(), -call.age)))

    def stats(self, now: float, pace: Pace, loop_stopped: float | None) -> Stats:
        """`loop_stopped` is since when the caller itself has kept the stages' loop from running."""
        names = self._names()
        bottleneck, advice = (
            self._stuck(loop_stopped or now)
            or _failing(names)
            or self._idle(names, now)
            or self._slowest(names, pace)
        )
        return Stats(
            tuple(meter.stats(name, now) for meter, name in names.items()),
            bottleneck,
            advice,
            tuple(_kernel.notes),
            self._consumer_stats(now, pace),
            tuple(
                SourceStats(names[s.stage], s.read, s.finished, s.lag, s.oldest(now))
                for s in self.sources
            ),
            tuple(meter.state(name) for meter, name in names.items() if meter.state),
            self.checkpointed and max(0, now - self.checkpointed),
        )

    def _consumer_stats(self, now: float, pace: Pace) -> StageStats:
        self.consumer.waiting_seconds = pace.waited
        return self.consumer.stats("consumer", now)

    def _names(self) -> dict[Meter, str]:
        seen = Counter(["consumer", "commit"])
        names = {}
        for meter in self._root.upstream():
            name = meter.name
            while seen[name]:
                seen[meter.name] += 1
                name = f"{meter.name}_{seen[meter.name]}"
            seen[name] += 1
            names[meter] = name
        return names

    def _stuck(self, now: float) -> tuple[str, str] | None:
        usual: dict[Meter, float] = {}
        for call in self.running(now):
            if call.age > _STUCK_SECONDS and not call.activity.is_caller():
                if call.meter not in usual:
                    usual[call.meter] = call.meter.percentile(0.99)
                if call.age > _STUCK_FACTOR * usual[call.meter]:
                    return call.name, f"it may be stuck: {call.describe()}"
        return None

    def _idle(self, names: dict[Meter, str], now: float) -> tuple[str, str] | None:
        """A wait is in a stage's totals only once it ends, so a quiet input is looked for apart."""
        waits = {meter: age for meter in names if meter.idles for age, _ in meter.ages(now)}
        if not waits or min(waits.values()) < _IDLE_SECONDS or any(self.running(now)):
            return None
        latest = min(waits, key=waits.__getitem__)
        return names[latest], latest.remedy

    def _slowest(self, names: dict[Meter, str], pace: Pace) -> tuple[str, str]:
        elapsed, waited, blocked = pace
        slowest = max(names, key=lambda meter: meter.saturated_seconds)
        prefetches = any(kind == "prefetch" for _, kind in list(self._root.inputs))
        if blocked > elapsed / 2:
            advice = 'it blocks the loop, so loading stops too: end with prefetch(on="thread")'
            return "consumer", advice
        if waited <= elapsed / 10:
            return "consumer", "the pipeline keeps up"
        if elapsed - waited >= slowest.saturated_seconds and not prefetches:
            return "consumer", "load while it works: end with prefetch()"
        return names[slowest], slowest.remedy


def _failing(names: dict[Meter, str]) -> tuple[str, str] | None:
    for meter, name in names.items():
        cause = f", the last for {meter.last_error}" if meter.last_error else ""
        in_a_row = meter.skips_in_a_row
        if in_a_row >= _MANY_SKIPS or (in_a_row and not meter.elements):
            return name, f"it skipped {in_a_row} elements in a row{cause}"
        if meter.skipped > max(meter.elements, _MANY_SKIPS):
            return name, f"it skipped {meter.skipped} elements and gave {meter.elements}{cause}"
    return None
