"""The statistics of the workers' stages, mirrored in the parent's meters."""

from collections import defaultdict
from time import perf_counter
from typing import Any

from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.meter import Meter

_TOTALS = ("elements", "skipped", "retries", "busy_seconds", "waiting_seconds")
_LEVELS = ("in_flight", "buffered_bytes")
_SENT = (*_TOTALS, *_LEVELS, "name", "parallelism", "remedy", "saturated_seconds", "last_error")
_SLOW_CALL = 0.1  # seconds, from which a call's stack is sent
_MIRRORED = -2  # an input number that no stage of the parent's own has

Path = tuple[tuple[int, str], ...]  # keys of `Meter.inputs`
Figures = dict[Path, dict[str, Any]]


def upstream_figures(meter: Meter, path: Path = ()) -> Figures:
    """A copy of the counters of every stage upstream of a meter, the nearest first."""
    figures: Figures = {}
    for key, upstream in list(meter.inputs.items()):
        figures[*path, key] = {name: getattr(upstream, name) for name in _SENT}
        figures[*path, key]["timings"] = [
            upstream.timings.popleft() for _ in range(len(upstream.timings))
        ]
        for age, activity in upstream.running(perf_counter())[:1]:
            figures[*path, key]["oldest"] = age, activity.stack() if age > _SLOW_CALL else ""
        figures.update(upstream_figures(upstream, (*path, key)))
    return figures


class _WorkersCall(Activity):
    """The oldest call of one stage in one worker."""

    last_stack = ""

    def stack(self) -> str:
        return self.last_stack

    def is_caller(self) -> bool:
        return False


class Mirror:
    """Adds the figures of one job, which is one of `count`, to the meters upstream of `root`."""

    def __init__(self, root: Meter, count: int) -> None:
        self._root, self._count = root, count
        self._seen: dict[Meter, Meter] = {}
        self._calls: dict[Meter, _WorkersCall] = defaultdict(_WorkersCall)

    def update(self, figures: Figures) -> None:
        for path, counters in figures.items():
            now = Meter("")
            vars(now).update(counters)
            meter, ((_, kind), *rest) = self._root, path
            for key in [(_MIRRORED, kind), *rest]:
                meter = meter.inputs.setdefault(key, Meter(now.name))
            before = self._seen.get(meter) or Meter("")
            for name in _TOTALS + _LEVELS:
                vars(meter)[name] += getattr(now, name) - getattr(before, name)
            saturated = now.saturated_seconds - before.saturated_seconds
            meter.saturated_seconds += saturated / self._count
            meter.parallelism, meter.remedy = now.parallelism * self._count, now.remedy
            meter.timings.extend(now.timings)
            meter.last_error = now.last_error or meter.last_error
            meter.activities.add(call := self._calls[meter])
            age, call.last_stack = counters.get("oldest", (None, ""))
            call.since = 0.0 if age is None else perf_counter() - age
            self._seen[meter] = now

    def withdraw(self) -> None:
        """The job is gone, and with it all that it held."""
        for meter, last in self._seen.items():
            meter.activities.discard(self._calls[meter])
            for name in _LEVELS:
                vars(meter)[name] -= getattr(last, name)
        self._seen.clear()
