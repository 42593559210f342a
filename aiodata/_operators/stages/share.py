"""Reading a share of local files in order, on one thread that goes on from block to block.

A small block takes less time to read than an inner dataset takes to open. So none is opened, but
the states are those that `Cycle` would give.
"""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import aclosing, closing
from functools import partial
from itertools import chain
from typing import Any

from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.resume.ledger import Entry, Hold, Ledger
from aiodata._core.resume.state import Tally, past_the_end
from aiodata._core.resume.trail import Trail
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.off_loop import off_loop
from aiodata._formats.blocks import OVERHEAD_BYTES
from aiodata._formats.format import count_records
from aiodata._operators.sources.files import (
    REMEDY,
    START,
    Chunker,
    ReadFile,
    Stamped,
    with_block_bytes,
)
from aiodata._operators.stages.cycle import in_one_slot, with_none_open
from aiodata._operators.stages.inners import Interleaving

# What one job of the thread reads. Each block's contents end with `None`.
_Trip = list[tuple[ReadFile, Stamped | None]]
_TRIP_BYTES_OF_A_RANK = 4 << 20  # Each of its partitions holds a trip, and reads another ahead.


class Share:
    """A reader that has one slot, and `DealFiles` for its input."""

    def __init__(
        self, node: Interleaving, ctx: Context, state: State, plan_for: Callable[[Any], ReadFile]
    ) -> None:
        self._ctx, self._plan_for = ctx, plan_for
        ctx.meter.remedy = REMEDY
        saved = state and state["input"]
        self._outer = ctx.open(node.input, Ledger.input_state(saved), rereads=True, source=None)
        self._ledger = Ledger(self._outer.replay, saved)
        self._restored = state if state and state["open"] else None  # until its block comes

    async def run(self) -> Chunks:
        ctx, outer, passed = self._ctx, self._outer, self._ledger.frontier
        async for entry in ctx.own(self._ledger.read(outer)):
            passed = entry.after
            if entry.chunk.size:
                async with aclosing(self._read(entry)) as chunks:
                    async for chunk in chunks:
                        yield chunk
                if ctx.replay.drained:
                    return
            elif not self._restored:
                yield Chunk.at(partial(with_none_open, outer.replay, passed))
        if not self._restored:
            yield Chunk.at(partial(with_none_open, outer.replay, passed))
        elif not (outer.drained or outer.replay.diverged):
            raise past_the_end(ctx.node)

    async def _read(self, entry: Entry) -> Chunks:
        ctx, index = self._ctx, 0
        saved, taken = self._take_restored(entry.number)
        block: _OpenBlock | None = None
        read = partial(self._trips, entry, _own_part(saved))
        async for trips in (reader := off_loop(ctx, read, ahead=True, is_local=True)):
            for plan, found in chain.from_iterable(trips):
                if ctx.must_stop():
                    return
                if block is None:
                    save = self._saver(entry, index)
                    block = _OpenBlock(ctx, plan, entry.number + index, saved, taken, save)
                if found:
                    for chunk in block.chunks(found):
                        yield chunk
                else:
                    block.end()
                    block, index, saved, taken = None, index + 1, None, 0
        ctx.disown(reader)

    def _take_restored(self, number: int) -> tuple[State, int]:
        """The saved state of this block, and how many records it has given."""
        state, self._restored = self._restored, None
        if not state or state["open"][0]["number"] != number or self._outer.replay.diverged:
            return None, 0
        return state["open"][0]["input"], state["taken"]

    def _saver(self, entry: Entry, index: int) -> Callable[[int, State, int], State]:
        number = entry.number + index
        holds = [Hold(entry.state_after(index), [number])]
        ledger = partial(self._ledger.holding, holds, entry.state_after(index + 1))
        return partial(in_one_slot, self._outer.replay, ledger, number)

    def _trips(self, entry: Entry, start: State) -> Iterator[_Trip]:
        """On the thread. What was read before an error comes out first."""
        trip = _Trip()
        try:
            with closing(self._contents(entry.chunk.items, start)) as contents:
                for plan, found, ends_trip in contents:
                    trip.append((plan, found))
                    if ends_trip:
                        yield trip
                        trip = []
        except Exception:
            yield trip
            raise
        yield trip

    def _contents(
        self, dealt: Sequence[Any], start: State
    ) -> Generator[tuple[ReadFile, Stamped | None, bool], None, None]:
        """Each part of a trip, and whether it is the last. Small blocks share a trip."""
        ctx = self._ctx
        format = self._plan_for(dealt[0]).format_for(ctx)
        with ctx.resources.memory.block(format.block_bytes, ctx.scope.partitions) as size:
            room = most = min(size, _TRIP_BYTES_OF_A_RANK // ctx.scope.partitions)
            for plan in map(self._plan_for, dealt):
                is_small = plan.nbytes < size
                with closing(plan.read(plan.file, with_block_bytes(format, size), start)) as parts:
                    for number, found in enumerate(parts):
                        is_last = number > 0 or not is_small
                        room = most if is_last else room - OVERHEAD_BYTES * count_records(found[0])
                        yield plan, found, is_last
                start, room = START, room - int(plan.nbytes) if is_small else room
                is_last = is_small and room < plan.nbytes  # since another like it would not fit
                room = most if is_last else room
                yield plan, None, is_last


class _OpenBlock:
    """Counts and checks a block's records, as the input of an inner dataset would."""

    def __init__(
        self,
        ctx: Context,
        plan: ReadFile,
        number: int,
        saved: State,
        taken: int,
        save: Callable[[int, State, int], State],
    ) -> None:
        self._chunker, self._taken, self._save = Chunker(plan, ctx, _own_part(saved)), taken, save
        self._trail = ctx.replay.trail and Trail(ctx.replay.trail, f"#{number}")
        if self._trail:
            self._trail.start(plan, saved if type(saved) is Tally else None)

    def chunks(self, found: Stamped) -> Iterator[Chunk]:
        for whole in self._chunker.chunks(found):
            for chunk in self._trail.follow(whole) if self._trail else [whole]:
                yield chunk.restate(self._save, self._taken)
                self._taken += chunk.size

    def end(self) -> None:
        self._chunker.end()
        if self._trail:
            self._trail.end()
            self._trail.retire()


def _own_part(saved: State) -> State:
    return (saved.state if type(saved) is Tally else saved) or START
