"""One opening of a stage with a logic: its chunks, failures, barriers, restore and end."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from functools import partial
from itertools import repeat
from math import inf
from typing import Any

from aiodata._checks import awaits, require
from aiodata._core.calls.failures import StageFailure
from aiodata._core.calls.function import UserFunction, resolved
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, constant
from aiodata._core.plan.holes import Hole, Vacancy
from aiodata._core.plan.node import is_one_pass
from aiodata._core.resume.state import Deferred, Inexact, past_the_end
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.identity import OWN_IDENTITY, identity
from aiodata._elements.snapshot import PLAIN
from aiodata._operators.stages.stateful.figures import Figures
from aiodata._operators.stages.stateful.history import Base, History, Mark
from aiodata._operators.stages.stateful.keys import KeyGroup
from aiodata._operators.stages.stateful.logics import Logics, Pending
from aiodata._operators.stages.stateful.options import WithLogic
from aiodata._operators.stages.stateful.parallel import in_parallel
from aiodata._operators.stages.stateful.positions import Steps
from aiodata._operators.stages.stateful.stored import Stored
from aiodata._operators.stages.stateful.watermarks import Watermarks
from aiodata.errors import StateError

_NO_ORIGINS = repeat(None)
_RESOLUTION = 0.002  # seconds, by which a loop's timer may be early
_PARALLEL_TICK = 1.0  # seconds between timers, each of which waits for all calls that are running


class Opening:
    """With a sink, the state is stored at barriers. Otherwise a `History` has copies of it."""

    def __init__(self, node: WithLogic, ctx: Context, state: State) -> None:
        self._node, self._ctx, self._opened = node, ctx, state
        checkpointer = ctx.resources.checkpointer if node.has_messages else None
        # Whether nothing could go on from its state: an iterator or a queue is gone with the run.
        self._is_transient = not checkpointer and any(
            is_one_pass(upstream) or upstream.traits.awaited for upstream in node.walk()
        )
        require(
            checkpointer or self._is_transient or not node.has_messages or ctx.resources.may_lose,
            "the state of this stage would be lost at a restart, since an acknowledged source does "
            "not give its messages again: write to a sink, pass open(store=path), or accept that "
            "with open(allow=['state_loss'])",
        )
        self._stored = Stored(node, checkpointer) if checkpointer else None
        self._marks_steps = node.saves_keys and not (checkpointer or self._is_transient)
        by_partition = bool(checkpointer and checkpointer.rebalances)
        self._logics = Logics(node, by_partition, bool(checkpointer) or self._marks_steps)
        self._watermarks = Watermarks(node, ctx, self._logics)
        self._figures = ctx.own(Figures(ctx, self._logics))

        state = node.upgraded(state) if state else {"input": None}
        # Both count down, while a restore reads again what it had delivered.
        self._skip, self._given = state.get("skip", 0), state.get("given", 0)
        limit = node.traits.keeps_places and ctx.exact_limit and ctx.exact_limit + self._skip
        self._source = ctx.open(node.input, state["input"], limit or None, rereads=True)
        self._history = History(node, self._logics.whole, self._source.replay)
        self._restore(state)
        self._before: LazyState = constant(self._source.start)  # the input's, after the last step
        self._base = Base(self._before, self._mark(), 0)

        self._key = node.key and node.key.direct
        self._origins: Iterator[Origin | None] = _NO_ORIGINS  # of the elements yet to be applied
        self._marks: list[Mark | None] = []  # of the steps that are not yet passed on
        self._passed = 0  # outputs
        self._handed = self._finished = 0  # elements of the input
        self._failed_upstream: set[Chunk] = set()  # on their way through the stage
        self._version = 0  # it changes whenever the state may

    async def chunks(self) -> Chunks:
        node, ctx, logics = self._node, self._ctx, self._logics
        if self._stored and not logics.by_partition:
            await self._stored.load(logics.whole, ctx.host)
        pieces: AsyncIterator[tuple[Chunk, list[Any]]]
        if node.num_parallel_calls:
            self._source.want(node.num_parallel_calls)
            pieces = ctx.own(in_parallel(ctx, node, self._inputs(), self._apply_alone))
        else:
            self._source.want(CHUNK_ELEMENTS if node.time else 0)
            step = self._step if node.saves_keys else self._plain_step()
            pieces = calls(ctx, ctx.own(self._inputs()), UserFunction(step, "logic", False))
        try:
            async for piece, results in pieces:
                if piece.size:
                    given = self._after_elements(piece, results)
                else:
                    given = await self._at_empty(piece)
                barrier = piece.barrier
                del piece
                while given:
                    yield given.pop(0)
                if barrier and self._stored and logics.by_partition:
                    await self._move_partitions(barrier, self._stored)
                logics.now = logics.clock()
            for chunk in await self._at_end():
                yield chunk
        except StageFailure as failure:
            raise failure.error from failure.error.__cause__

    # The input

    async def _inputs(self) -> Chunks:
        """The input's chunks, and an empty one whenever the clock makes a timer due."""
        logics, watermarks, replay = self._logics, self._watermarks, self._source.replay
        channel: Channel | None = None
        arrived, skip, before = Signal(), self._skip, self._before
        # Parallel calls set timers while this waits, so it has to look for them now and then.
        ticked, spacing = -inf, _PARALLEL_TICK if self._node.num_parallel_calls else 0
        while True:
            wake = ticked + spacing if spacing else watermarks.deadline()
            if wake < inf and not self._is_catching_up():
                # A task then reads the input, so that no timer has to interrupt it.
                channel = channel or read_ahead(self._ctx, self._source, 1, arrived)
                delay = wake - logics.clock()
                if delay <= 0 or not await _arrives(channel, arrived, delay):
                    if watermarks.deadline() <= (ticked := logics.clock()):
                        yield Chunk.at(before)
                    if not channel.ready():
                        continue
            if (chunk := await anext(channel or self._source, None)) is None:
                return
            before, logics.now = chunk.end, logics.clock()
            self._handed += chunk.length
            self._version += 1
            skip = replay.to_skip(skip)
            cut = skip if 0 < skip < chunk.size else 0
            parts = [chunk.slice(0, cut), chunk.slice(cut, chunk.size)] if cut else [chunk]
            if chunk.failure is not None:
                self._failed_upstream.add(chunk)
            del chunk
            while parts:
                logics.is_replaying, skip = skip > 0, max(0, skip - parts[0].length)
                self._origins = iter(parts[0].origins or _NO_ORIGINS)
                yield parts.pop(0)

    # Steps

    def _step(self, element: Any) -> Any:
        """Returns the number of the output after the element's last, or an awaitable of that."""
        origin = next(self._origins)
        label = self._key(element) if self._key else None
        if type(label) not in OWN_IDENTITY and awaits(type(label)):
            return self._step_later(element, label, origin)
        if pending := self._logics.apply(element, label, origin):
            return self._finish_step(element, pending)
        return self._stepped(element)

    async def _step_later(self, element: Any, label: Any, origin: Origin | None) -> int:
        return await self._finish_step(element, self._logics.apply(element, await label, origin))

    async def _finish_step(self, element: Any, pending: Pending) -> int:
        if pending:
            await pending
        return self._stepped(element)

    def _plain_step(self) -> Callable[[Any], int]:
        """`_step` for a logic that only keeps or drops each element, and has no keys to save."""
        on_element = self._logics.only_logic().on_element
        outputs, origins, count = self._logics.outputs, self._logics.origins, 0

        def step(element: Any) -> int:
            nonlocal count
            origin = next(self._origins)
            if on_element(element, 0, 0):
                outputs.append(element)
                origins.append(origin)
                count += 1
            return count

        return step

    def _stepped(self, element: Any) -> int:
        logics = self._logics
        if (count := len(logics.outputs)) > logics.guarded:
            if count > logics.guarded + 1 or type(logics.outputs[-1]) not in PLAIN:
                logics.guard(element)
            logics.guarded = count
        if self._marks_steps:
            self._marks.append(self._history.mark_if_cheap())
        return self._passed + count

    async def _apply_alone(self, element: Any, label: Any, origin: Origin | None) -> Any:
        """A parallel call's outputs, their origins, and the copy of its key."""
        logics = self._logics
        logics.now = logics.clock()
        if pending := logics.apply(element, label, origin):
            await pending
        logics.guard(element)
        copies = self._history.copy({identity(label)}) if self._marks_steps else None
        return *logics.take(len(logics.outputs)), copies

    def _after_elements(self, piece: Chunk, results: list[Any]) -> list[Chunk]:
        if self._node.num_parallel_calls:
            [(outputs, origins, copies)] = results
            ends = [self._passed + len(outputs)]
            marks: Sequence[Mark | None] = [] if copies is None else [self._history.mark(copies)]
        else:
            ends, marks = results, self._marks[: piece.size]
            outputs, origins = self._logics.take(ends[-1] - self._passed)
            del self._marks[: piece.size]
        self._finished += piece.size
        self._figures.update()
        self._note_timers()
        if self._source.replay.to_skip(self._skip):
            self._skip -= piece.size
            self._give(piece, outputs, origins, ends, marks)
            return []
        return self._without_given(self._give(piece, outputs, origins, ends, marks))

    def _give(
        self,
        piece: Chunk,
        outputs: list[Any],
        origins: list[Any],
        ends: Sequence[int],
        marks: Sequence[Mark | None],
        ended: bool = False,
    ) -> list[Chunk]:
        """The outputs of some steps, and then an empty chunk if the last steps gave none."""
        inputs = piece.position if piece.size else partial(_at, piece.end)
        save = self._history.state
        if self._stored:
            save = partial(self._for_sink, self._version, self._finished, len(ends), self._base)
        steps = Steps(save, self._base, self._before, inputs, ends, self._passed, marks, ended)
        self._base, self._before, self._passed = steps.base_after(len(ends)), piece.end, ends[-1]
        known = origins if outputs and origins[0] is not None and None not in origins else None
        chunks = [Chunk(outputs, steps.position, None, known)] if outputs else []
        if not outputs or (len(ends) > 1 and ends[-2] == ends[-1]):
            chunks.append(Chunk.at(partial(steps.after, len(ends))))
        return chunks

    def _give_all(self, piece: Chunk, ended: bool = False) -> list[Chunk]:
        """The outputs of timers or of the end, as one step at the place of an empty chunk."""
        outputs, origins = self._logics.take(len(self._logics.outputs))
        ends, marks = [self._passed + len(outputs)], [self._mark()] * self._marks_steps
        return self._give(piece, outputs, origins, ends, marks, ended)

    async def _at_empty(self, piece: Chunk) -> list[Chunk]:
        is_own_failure = piece.failure is not None and piece not in self._failed_upstream
        self._failed_upstream.discard(piece)
        length = 1 if is_own_failure else piece.length
        self._finished += length
        if self._is_catching_up():
            return self._catch_up(piece, length)
        chunks = []
        if piece.barrier:
            self._watermarks.note(piece.barrier)
            self._figures.update(force=True)
        if piece.failure is None and (groups := self._watermarks.due(piece.barrier)):
            self._version += 1
            self._note_timers(rang=True)
            for group in groups:
                if pending := self._logics.call_timers(group):
                    await resolved(pending)
            chunks = self._give_all(piece)
        self._pass(piece, length)
        return [*chunks, piece.moved_to(self._state_here(piece))]

    def _pass(self, piece: Chunk, length: int) -> None:
        """Move on over an empty chunk. A logic that failed may have changed its state."""
        base, self._before = self._base, piece.end
        if self._marks_steps and piece.failure is not None:
            mark = self._history.mark([]) if self._node.num_parallel_calls else self._mark()
            self._base = Base(piece.end, mark, 0)
        elif base.since or length:
            self._base = base._replace(since=base.since + length)
        else:
            self._base = base._replace(input=piece.end)

    def _state_here(self, piece: Chunk) -> LazyState:
        save, base = self._history.state, self._base
        if self._stored and piece.barrier:
            kept, end = self._checkpoint(self._stored), piece.end
            return lambda: kept(end())
        if self._stored:
            save = partial(self._for_sink, self._version, self._finished, 0, base)
        return partial(_deferred, save, base, piece.end)

    def _for_sink(
        self, version: int, finished: int, steps: int, start: Base, base: Base, *rest: Any
    ) -> State:
        """Away from a barrier, only the place where the stage has stopped can be committed."""
        assert self._stored is not None
        reached, given, _ = rest
        is_last = not given and base.since == start.since + steps
        if is_last and (version, finished) == (self._version, self._handed):
            return self._checkpoint(self._stored)(reached)
        return _inexact(reached)

    def _checkpoint(self, stored: Stored) -> Callable[[State], State]:
        """Save the keys that have changed. Returns the state for a state of the input."""
        if self._logics.by_partition and self._logics.whole.logics:
            return _inexact  # until an element shows which partition a restored state belongs to
        return partial(stored.kept, stored.collect(self._logics.groups.values()))

    def _mark(self) -> Mark:
        changed = self._logics.whole.changed if self._marks_steps else set()
        return self._history.mark(self._history.copy(changed))

    def _note_timers(self, rang: bool = False) -> None:
        """What the clock decides is not the same in another run."""
        if rang:
            self._ctx.mark_diverged()
        if not self._history.follows_clock and (rang or self._watermarks.follows_clock()):
            self._history.follows_clock = True
            self._ctx.mark_unrepeatable()

    # Restoring

    def _restore(self, state: Any) -> None:
        whole = self._logics.whole
        whole.restore_progress(state)
        whole.move_watermark(self._node.max_delay)
        whole.changed |= {
            whole.restore(self._node.make_logic, key) for key in state.get("keys", ())
        }
        if self._logics.by_partition and whole.logics.keys() - {None}:
            raise StateError(
                "this state does not say which partition each key belongs to, so it cannot go on "
                "in a group: read all partitions in one process with no group"
            )

    def _is_catching_up(self) -> bool:
        return bool(self._source.replay.to_skip(self._skip or self._given))

    def _catch_up(self, piece: Chunk, length: int) -> list[Chunk]:
        """An empty chunk within what is read again. The state is still the one that was opened."""
        failure, trail = piece.failure, self._source.replay.trail
        is_new = isinstance(failure, Vacancy) and failure.reason
        if is_new and trail and not self._node.is_one_for_one:
            raise trail.changed(failure.complaint)  # type: ignore[union-attr]
        self._pass(piece, length)
        if piece.barrier:
            self._watermarks.note(piece.barrier)
        if length:
            self._skip, self._given = max(0, self._skip - 1), self._given if self._skip else 0
        if piece.only_moves or length or isinstance(failure, Hole):
            return []
        return [piece.moved_to(constant(Inexact(self._opened) if self._stored else self._opened))]

    def _without_given(self, chunks: list[Chunk]) -> list[Chunk]:
        if given := self._source.replay.to_skip(self._given):
            first = chunks.pop(0)
            chunks[:0] = [first.slice(given, first.size)] if given < first.size else []
        self._skip = self._given = 0
        return chunks

    # Partitions, and the end

    async def _move_partitions(self, barrier: Barrier, stored: Stored) -> None:
        assigned, revoked = self._watermarks.moved(barrier)
        if assigned or revoked:
            await barrier.wait()
        for part in revoked:
            del self._logics.groups[part]
            stored.drop(part)
        for part in assigned:
            group = KeyGroup(part)
            await stored.load(group, self._ctx.host)
            group.feeding = {part}
            group.move_watermark(self._node.max_delay)
            self._logics.groups[part] = group

    async def _at_end(self) -> list[Chunk]:
        """A drain leaves the state as it is, unless nothing could go on from that."""
        if self._source.drained and not self._is_transient:
            return []
        if self._source.replay.to_skip(self._skip):
            raise past_the_end(self._node)
        self._figures.update(force=True)
        groups = [group for group in self._logics.groups.values() if not group.ended]
        for group in groups:
            await self._logics.end(group)
        if not any(group.ended for group in groups):
            return []
        self._version += 1
        return self._without_given(self._give_all(Chunk.at(self._before), ended=True))


def _at(state: LazyState, _: int) -> State:
    return state()


def _inexact(upstream: State) -> State:
    return Inexact({"input": upstream})


def _deferred(save: Any, base: Base, upstream: LazyState) -> State:
    now = upstream()
    return Deferred(partial(save, base, now, 0, False), now)


async def _arrives(channel: Channel, arrived: Signal, seconds: float) -> bool:
    """Wait for a chunk, for at most that long."""
    loop = asyncio.get_running_loop()
    timer = loop.call_later(seconds + _RESOLUTION, arrived.notify)
    try:
        await arrived.until(lambda: channel.ready() or loop.time() >= timer.when() - _RESOLUTION)
    finally:
        timer.cancel()
    return channel.ready()
