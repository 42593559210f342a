"""Barriers: marks in the stream of an acknowledged source, which no element crosses."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from math import inf

from aiodata._core.concurrency.clock import wall_clock
from aiodata._core.concurrency.signals import Signal


@dataclass(eq=False, slots=True)
class Barrier:
    """It travels as an empty chunk. A stage first finishes what it holds, or saves it."""

    # A checkpoint is taken at it. Every acknowledged source of the run then sends this barrier.
    saves: bool
    assigned: Sequence[str] = ()  # the partitions whose messages begin after it
    revoked: Sequence[str] = ()  # those whose messages end before it
    source: object = None  # the node that those partitions are of
    time: float = field(default_factory=lambda: wall_clock()())  # when it was asked for
    watermark: float = inf  # the least of those of the stages that it has passed
    done: bool = False  # the consumer has dealt with all that came before it
    on_done: Callable[[], object] = lambda: None
    changed: Signal = field(default_factory=Signal)

    def finish(self) -> None:
        self.done = True
        self.changed.notify()
        self.on_done()

    async def wait(self) -> None:
        await self.changed.until(lambda: self.done)
