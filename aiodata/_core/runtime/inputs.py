"""An open node, as the stage that reads it sees it. Its chunks are measured and checked here."""

from __future__ import annotations

from collections import deque
from collections.abc import Coroutine, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Self

from aiodata._checks import require
from aiodata._core.calls.failures import annotate, is_end, unless_cancelled
from aiodata._core.plan.chunk import Chunk, State
from aiodata._core.plan.holes import Hole, Vacancy
from aiodata._core.plan.node import (
    Node,
    is_rereadable,
)
from aiodata._core.plan.records import untraceable
from aiodata._core.resume.exclusion import Exclusion
from aiodata._core.resume.state import Tally
from aiodata._core.resume.trail import base_of
from aiodata._core.runtime.keeping import is_involved, run_kept

if TYPE_CHECKING:
    from aiodata._core.runtime.context import Context

NOT_NOW = object()  # see `Context.read_now`


class Input:
    """The chunks of an open node. It closes itself at their end."""

    __slots__ = ("_chunks", "_consumer", "_ctx", "replay", "start")

    def __init__(self, ctx: Context, consumer: Context, state: State) -> None:
        self._ctx, self._consumer, self.replay = ctx, consumer, ctx.replay
        self.start = state = base_of(state)  # for a consumer's states before the first chunk
        if type(state) is Tally and not ctx.node.optional:
            state = state.state
        if (checkpointer := ctx.resources.checkpointer) and is_involved(checkpointer, ctx, state):
            self._chunks = run_kept(checkpointer, ctx, state)
        else:
            self._chunks = ctx.node.run(ctx, state)
        if not ctx.concurrent:
            ctx.activity = ctx.meter.activity(self._chunks)

    @property
    def drained(self) -> bool:
        return self.replay.drained

    @property
    def inner_nodes(self) -> Iterable[Node]:
        """One of each sort, of the inner datasets that have been opened upstream."""
        return list(self._ctx.inner_nodes.values())

    @property
    def rereadable(self) -> bool:
        return is_rereadable([*self._ctx.node.walk(), *self.inner_nodes])

    def want(self, count: int, likely: int = 0) -> None:
        """Say that `count` more elements are going to be read, and `likely` used at once."""
        self._ctx.wanted, self._ctx.likely = count, likely

    def read_now(self) -> Any:
        """The next element by the stage's shortcut, or `NOT_NOW`. See `Context.read_now`."""
        ctx = self._ctx
        if ctx.read_now is None or ctx.limit == 0 or (element := ctx.read_now()) is NOT_NOW:
            return NOT_NOW
        ctx.meter.elements += 1
        if ctx.limit:
            ctx.limit -= 1
        return element

    def retire(self) -> None:
        """Say that an inner dataset, which a task has read to its end, has left the states."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        ctx, meter, consumer = self._ctx, self._ctx.meter, self._consumer
        asked = started = perf_counter()
        waited, consumer.activity.since = ctx.waited, 0.0
        try:
            if ctx.limit == 0:
                raise StopAsyncIteration
            if asked > ctx.host.turn_ends:
                await ctx.host.give_way()
                started = perf_counter()
            ctx.activity.since = started
            chunk = await self._chunks.__anext__()
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                await self.aclose()
            raise self._explain(error)  # noqa: B904
        finally:
            now = perf_counter()
            busy = 0.0 if ctx.concurrent else now - started - (ctx.waited - waited)
            meter.busy_seconds += busy
            meter.saturated_seconds += busy / ctx.scope.parallel_copies
            meter.waiting_seconds += now - asked - busy
            consumer.waited += now - asked
            ctx.activity.since, consumer.activity.since = 0.0, now
        if chunk.failure is not None and not ctx.node.optional:
            chunk = self._settled(chunk)
        return chunk if self.replay.trail else self._counted(chunk)

    def _counted(self, chunk: Chunk) -> Chunk:
        ctx = self._ctx
        if ctx.limit is not None:
            chunk = chunk.slice(0, ctx.limit)
            ctx.limit -= chunk.length
        if ctx.scope.source is not None and chunk.origins is None and chunk.size:
            require(False, untraceable(ctx.node))
        ctx.meter.elements += chunk.size
        return chunk

    def _settled(self, chunk: Chunk) -> Chunk:
        """The chunk, with the failure that the next stage is to get."""
        ctx, failure = self._ctx, chunk.failure
        traits, has_trail = ctx.node.traits, self.replay.trail is not None
        one_for_one = traits.keeps_places or traits.keeps_elements or traits.drops_failures
        if not (one_for_one or traits.opens_datasets or len(ctx.node.inputs) != 1):
            failure = ctx.without_vacancy(failure)
        elif isinstance(failure, Hole):
            failure = failure.result()
        if isinstance(failure, Vacancy):
            failure = failure if has_trail or ctx.scope.skips_errors else None
        elif failure is not None and not has_trail:
            # The element may not fail in another run.
            self.replay.repeatable, self.replay.diverged = False, True
        return Chunk((), chunk.position, failure)

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._ctx.host.clean_up(self._close)

    async def _close(self) -> None:
        ctx = self._ctx
        ctx.read_now = None
        try:
            await self._chunks.aclose()
        except Exception as error:
            ctx.resources.report(error)
        await ctx.aclose()
        ctx.meter.activities.discard(ctx.activity)
        self._consumer.disown(self)

    def _explain(self, error: BaseException) -> BaseException:
        if type(error) is StopAsyncIteration:
            return error
        error = unless_cancelled(error)
        if is_end(error):
            return StopAsyncIteration()
        annotate(error, self._ctx.node, self._ctx.meter.elements)
        return error


class BesideMessages(Input):
    """Its elements say that they come from no message, so that they hold none back."""

    __slots__ = ()

    async def __anext__(self) -> Chunk:
        chunk = await super().__anext__()
        return chunk if chunk.origins else chunk.from_origin([])


class Sifted(Input):
    """Another input, without its excluded elements."""

    __slots__ = ("_ready", "_sift", "_whole")

    def __init__(self, whole: Input, excluded: Exclusion, keeps_places: bool) -> None:
        self._whole, self._ctx, self.replay, self.start = (
            whole,
            whole._ctx,
            whole.replay,
            whole.start,
        )
        self._sift = partial(excluded.sift, trail=self.replay.trail, keeps_places=keeps_places)
        self._ready: Iterator[Chunk] = iter(())

    async def __anext__(self) -> Chunk:
        while (chunk := next(self._ready, None)) is None:
            self._ready = self._sift(await anext(self._whole))
        return chunk

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._whole.aclose()


class TrailedInput(Input):
    """An input that a restore may read again. All its chunks go through its `Trail`."""

    __slots__ = ("_ready", "_trail")

    def __init__(self, ctx: Context, consumer: Context, state: State) -> None:
        super().__init__(ctx, consumer, state)
        self._ready: deque[Chunk] = deque()
        self._trail = None if ctx.node.optional else self.replay.trail
        if self._trail:
            self._trail.start(ctx.node, self.start if type(self.start) is Tally else None)

    def retire(self) -> None:
        if self.replay.trail and not self._consumer.node.optional:
            self.replay.trail.retire()

    async def __anext__(self) -> Chunk:
        if not self._ready or self._ctx.limit == 0:
            try:
                chunk = await super().__anext__()
            except StopAsyncIteration:
                if self._trail and not self.drained and self._ctx.limit != 0:
                    self._trail.end()
                if not self._consumer.concurrent and not self.drained:
                    self.retire()
                raise
            self._ready += self._trail.follow(chunk) if self._trail else [chunk]
        chunk = self._counted(self._ready.popleft())
        return self.replay.recognise(chunk) if self.replay.saved else chunk
