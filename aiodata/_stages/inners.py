"""Opening the inner datasets of an `interleave`."""

import asyncio
from dataclasses import dataclass
from typing import TYPE_CHECKING

from aiodata._calls.failures import is_end, warn_of_end
from aiodata._checks import AUTOTUNE, require
from aiodata._concurrency.signals import Signal
from aiodata._plan.chunk import Chunk, Chunks, LazyState, State
from aiodata._plan.node import Node, is_live
from aiodata._resume.cursor import Cursor
from aiodata._resume.ledger import Entry, Hold, Ledger
from aiodata._runtime.channel import Channel, read_ahead
from aiodata._runtime.context import Context, Input

if TYPE_CHECKING:
    from aiodata._stages.interleave import Interleave


@dataclass(slots=True)
class Inner:
    """The open dataset of the input's element `number`, which has the state `before` it."""

    number: int
    before: LazyState
    source: Input
    cursor: Cursor
    channel: Channel | None
    hold: Hold | None = None


class Inners:
    """Gives a chunk of one `Inner` for each element of the input.

    In parallel, tasks open and read them ahead, and tell `arrived` of all news.
    """

    def __init__(self, node: "Interleave", ctx: Context, state: State) -> None:
        self._node, self._ctx = node, ctx
        self.outer = ctx.open(node.input, Ledger.input_state(state and state["input"]))
        self.ledger = Ledger(self.outer, state and state["input"])
        self.arrived = Signal()
        # What comes of a message that was accepted must be delivered, even in a drain.
        self.finishes = ctx.scope.finishes or is_live(node.input)
        self._saved = {part["number"]: part["input"] for part in (state["open"] if state else ())}
        self._entropy = ctx.random_key(node.seed) if node.seed else 0
        self._vacancies = node.cycle_length + max(0, node.prefetch_input_elements or 0)
        self._vacated = Signal()
        self._gate = None
        self.chunks: Chunks | Channel = ctx.own(self._open_each())
        if calls := node.num_parallel_calls:
            if calls != AUTOTUNE and calls < self._vacancies:
                self._gate = asyncio.Semaphore(calls)
            ctx.meter.parallelism = calls if self._gate else self._vacancies
            self.chunks = read_ahead(ctx, self._open_each(), self._vacancies, self.arrived)

    def close(self, inner: Inner) -> None:
        if inner.channel is not None:
            self._ctx.disown(inner.channel)
        self._vacancies += 1
        self._vacated.notify()

    async def _open_each(self) -> Chunks:
        node, ctx = self._node, self._ctx
        try:
            async for entry in ctx.own(self.ledger.read(self.outer)):
                if not entry.chunk.size:
                    yield entry.chunk
                for index, element in enumerate(entry.chunk.items):
                    if not self._vacancies and node.num_parallel_calls:
                        await self._vacated.until(lambda: self._vacancies)
                    after = entry.chunk.state_after(index + 1)
                    try:
                        plan = node.as_node(await node.function.call(element))
                    except Exception as error:
                        if is_end(error):
                            warn_of_end(error, ctx.node)
                            return
                        yield ctx.fail(error, entry.number + index, after)
                    else:
                        yield Chunk.at(after, [self._open(plan, entry, index)])
        finally:
            await self.outer.aclose()

    def _open(self, plan: Node, entry: Entry, index: int) -> Inner:
        node, ctx, number = self._node, self._ctx, entry.number + index
        require(
            not any(above.acknowledged for above in plan.walk()),
            "an acknowledged source cannot be an inner dataset: use Dataset.merge",
        )
        state = self._saved.pop(number, None) if self.outer.repeatable else None
        source = ctx.open(
            plan,
            state,
            ctx.exact_limit,
            laps=(*ctx.scope.laps, number),
            inner=(plan, self._entropy),
            finishes=self.finishes,
            parallel_copies=ctx.scope.parallel_copies * ctx.meter.parallelism,
        )
        self._vacancies -= 1
        channel = None
        if node.num_parallel_calls:
            tuned = node.num_parallel_calls == AUTOTUNE
            capacity = node.buffer_output_elements or (AUTOTUNE if tuned else 2 * node.block_length)
            channel = read_ahead(ctx, source, capacity, self.arrived, self._gate)
        return Inner(
            number, entry.state_after(index), source, Cursor(channel or source, state), channel
        )
