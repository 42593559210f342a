"""The size of a stage's state: its limit, and its figures in `Stream.stats`."""

from dataclasses import replace
from functools import cache
from math import inf
from time import perf_counter

from aiodata._core.calls.failures import StageFailure
from aiodata._core.concurrency.machine import usable_memory
from aiodata._core.monitor.stats import StateStats
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.stateful.logics import Logics
from aiodata.errors import StateError

_SPACING = 50  # measuring takes at most one part in this many of the time


class Figures:
    def __init__(self, ctx: Context, logics: Logics) -> None:
        self._meter, self._logics = ctx.meter, logics
        self._limit = ctx.resources.state_limit or _default_limit()
        self._due = 0.0
        logics.late = self._meter.state("").late if self._meter.state else 0
        self._meter.state = self._stats

    def update(self, force: bool = False) -> None:
        if (started := perf_counter()) < self._due and not force:
            return
        groups = self._logics.groups.values()
        for group in groups:
            group.measure(group.last_used)
        self._due = started + _SPACING * (perf_counter() - started)
        if (size := sum(group.nbytes for group in groups)) > self._limit:
            stats = self._stats("")
            held = f", {stats.held_by} holds the watermark back" if stats.held_by else ""
            raise StageFailure(
                StateError(
                    f"the state has {stats.keys} keys and about {size} bytes{held}, and the limit "
                    f"is {self._limit}: let keys expire, as with ttl, within or idle, or raise "
                    "open(state_limit=)"
                )
            )

    async def aclose(self) -> None:
        last = self._stats("")
        self._meter.state = lambda name: replace(last, name=name)  # which lets the state go

    def _stats(self, name: str) -> StateStats:
        """Any thread may call this."""
        logics, groups = self._logics, list(self._logics.groups.values())
        now = logics.clock() + logics.node.max_delay
        delays = {
            part: now - group.largest.get(part, -inf)
            for group in (groups if logics.node.time else ())
            for part in sorted(group.feeding)
        }
        keys, size = sum(len(g.logics) for g in groups), sum(group.nbytes for group in groups)
        held_by = max(delays, key=delays.__getitem__, default=None)
        return StateStats(name, keys, size, logics.late, delays, held_by or None)


@cache
def _default_limit() -> int:
    return usable_memory() // 2
