"""Stages that leave the elements alone: `throttle` and `progress`."""

import asyncio
import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aiodata._checks import check_integer, check_positive
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import Node, Partition, Stage, frozen
from aiodata._core.plan.traits import (
    PASSES_THROUGH,
)
from aiodata._core.runtime.context import Context

_TIMER_SLACK = 0.004  # seconds


@frozen
class Throttle(Stage):
    """A bucket of `burst` tokens that fills at `rate`. Each element takes one."""

    kind = "throttle"
    traits = PASSES_THROUGH._replace(passes_demand=False, stateless=True)
    optional = True

    rate: float
    burst: int

    def __post_init__(self) -> None:
        check_positive("rate", self.rate)
        check_integer("burst", self.burst, 1)

    def partitioned(self, part: Partition) -> Node:
        """The parts together keep to the rate."""
        rate, burst = self.rate / part.total, max(1, self.burst // part.total)
        return replace(self, input=part.of(self.input), rate=rate, burst=burst)

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy, ctx.meter.idles = "raise its rate", True
        clock = ctx.host.loop.time
        spacing, due = 1 / self.rate, -math.inf  # when the next token is there
        async for chunk in ctx.open(self.input, state, ctx.exact_limit):
            start = 0
            while start < chunk.size:
                # Timers are coarse, so a sleep that ran a little long costs no tokens.
                if clock() > due + _TIMER_SLACK:
                    due = max(due, clock() - (self.burst - 1) * spacing)
                if due > clock():
                    await asyncio.sleep(due - clock())
                ready = max(1, min(self.burst, int((clock() - due) * self.rate + 1e-6) + 1))
                count = min(ready, chunk.size - start)
                yield chunk.slice(start, start + count)
                due, start = due + count * spacing, start + count
            if not chunk.size:
                yield chunk


@frozen
class Progress(Stage):
    kind = "progress"
    traits = PASSES_THROUGH._replace(stateless=True)
    optional = True
    free = ("options",)

    options: Mapping[str, Any]

    async def run(self, ctx: Context, state: State) -> Chunks:
        from tqdm.auto import tqdm

        size = self.cardinality()
        total = size if size >= 0 and state is None else None
        bar_class = type("Bar", (tqdm,), {"monitor_interval": 0})  # or it leaves a thread behind
        with bar_class(**{"total": total, "desc": self.name, **self.options}) as bar:
            async for chunk in ctx.open(self.input, state, ctx.exact_limit):
                bar.update(chunk.size)
                yield chunk
