"""Writing a run to a sink: when to commit, the steps of a commit, and going on after a failure."""

import asyncio
import logging
from collections.abc import Awaitable
from contextlib import aclosing, suppress
from functools import partial
from time import perf_counter
from typing import Any, Generic, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import resolved
from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, LazyState, constant
from aiodata._core.plan.node import INFINITE, is_one_pass
from aiodata._core.protocols.sink import OnError, Sink, SinkContext, SinkSession
from aiodata._core.resume.checkpointer import PIPELINE, Checkpointer
from aiodata._core.runtime.channel import Channel
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._core.runtime.run import Run
from aiodata._operators.progress import PartitionProgress, Progress, WholeProgress
from aiodata.errors import AbortedError, FencedError, StateError

R = TypeVar("R")
T = TypeVar("T")
_log = logging.getLogger("aiodata")
# Enough for the pipeline to go on while a row group of Parquet is being written.
_BACKLOG_ELEMENTS = 16 * CHUNK_ELEMENTS
_RESTART_SECONDS = 0.2


async def write(consumer: Consumer, sink: Sink[Any, R]) -> R:
    run, results = consumer.run, list[R]()
    require(isinstance(sink, Sink), f"write needs a sink, such as a FileSink, not {sink!r:.80}")
    require(
        sink.max_wait is not None or not run.plan.has_messages,
        "messages are acknowledged only when the sink commits, so a sink of an acknowledged source "
        "needs max_wait",
    )
    if run.runner is not None or run.closed:
        raise StateError("write needs a stream that has not begun: open the dataset again")

    async def consume(root: Context) -> None:
        results.append(await _write_until_done(run, root, sink))

    run.consume, run.monitor.consumer = consume, Meter("consumer")
    run.monitor.consumer.work = "a write"
    await consumer.wait()
    run.outlet.raise_error()
    if not results and not run.drain_timed_out:
        raise StateError("the stream was closed while it was being written")
    return results[0] if results else None  # type: ignore[return-value]


async def _write_until_done(run: Run, root: Context, sink: Sink[Any, R]) -> R:
    """A lost transaction takes all that is in flight with it. So the pipeline is opened anew."""
    while True:
        try:
            return await _Writer(run, root, sink).write_all()
        except (FencedError, AbortedError) as error:
            nodes = list(run.plan.walk())
            # With fixed partitions, whoever has fenced this run is meant to replace it.
            rejoins = isinstance(error, AbortedError) or any(n.traits.rebalances for n in nodes)
            if not rejoins or any(is_one_pass(n) or n.traits.awaited for n in nodes):
                raise
            _log.warning("going on from the last checkpoint: %s", error)
        await run.resources.commits.restart(run.abort)
        run.monitor.sources.clear()
        await asyncio.sleep(_RESTART_SECONDS)


class _Writer(Generic[R]):
    """One session with the sink."""

    def __init__(self, run: Run, root: Context, sink: Sink[Any, R]) -> None:
        self._run, self._sink, self._meter = run, sink, run.monitor.consumer
        self._ctx = Context(root.resources, root.host, root.node, root.meter, root.scope)
        checkpointer = Checkpointer(run.plan) if run.plan.has_messages else None
        self._checkpointer = run.resources.checkpointer = checkpointer
        self._progress: Progress = (
            PartitionProgress(run, checkpointer) if checkpointer else WholeProgress(run)
        )
        self._writing = Chunk.at(constant(None))  # the rows that the sink has been given
        self._has_rows = False  # in the open transaction
        self._is_due = self._asked = False  # a commit is wanted; a barrier for it is on its way
        self._timer: asyncio.TimerHandle | None = None
        self._changed = Signal()
        context = SinkContext(
            [node.source for node in checkpointer.sources] if checkpointer else [],
            run.plan.cardinality() == INFINITE,
            run.resources.column_types,
            lambda *args: self._reject(self._writing, *args),
            lambda: partial(self._reject, self._writing),
        )
        self._session: SinkSession[Any, R] = sink.open(context)

    async def write_all(self) -> R:
        try:
            if await self._timed(self._progress.restore(self._session)):
                await self._write_rows()
            return await self._session.result()
        finally:
            if self._timer is not None:
                self._timer.cancel()
            await self._ctx.host.clean_up(self._close)

    async def _close(self) -> None:
        async with aclosing(self._session):
            await self._ctx.aclose()

    async def _write_rows(self) -> None:
        run, ctx = self._run, self._ctx
        ctx.scope, ctx.wanted = run.scope, CHUNK_ELEMENTS
        source = ctx.open(run.plan, run.start_position)
        chunks = ctx.own(Channel(ctx, _BACKLOG_ELEMENTS, self._changed))
        ctx.spawn(chunks.feed(source))
        reached = constant(run.start_position)
        self._set_timer()
        while True:
            await self._changed.until(lambda: chunks.ready() or self._is_due)
            if chunks.ready():
                if (chunk := await _next(chunks)) is None:
                    break
                await self._add(chunk)
                reached = chunk.end
                if chunk.barrier:
                    await self._commit(reached, chunk.barrier)
                del chunk
            if self._is_due:
                await self._commit_soon(reached)
        await self._commit(reached, finished=not run.cut_short)

    async def _add(self, chunk: Chunk) -> None:
        start = 0
        while start < chunk.size:
            if not self._has_rows:
                self._has_rows = True
                self._set_timer()
            self._writing = chunk.slice(start, chunk.size)
            self._meter.in_flight = self._writing.size
            taken = await self._timed(self._session.write(self._writing.items))
            self._meter.elements += taken or self._writing.size
            self._meter.in_flight, self._writing = 0, Chunk.at(constant(None))
            if taken is None:
                return
            require(0 < taken <= chunk.size - start, f"the sink's write took {taken} rows")
            start += taken
            await self._commit_soon(chunk.state_after(start))

    async def _commit_soon(self, reached: LazyState) -> None:
        """Messages are committed at the next barrier, and other rows at the next exact position."""
        self._is_due = False
        if self._checkpointer is None:
            if not await self._commit(reached):
                self._set_timer(_RESTART_SECONDS)
        elif not self._asked:
            self._asked = True
            self._checkpointer.request()

    async def _commit(
        self, reached: LazyState, barrier: Barrier | None = None, finished: bool = False
    ) -> bool:
        """The steps of a commit, in order. False if a restore from there would repeat rows."""
        run, session = self._run, self._session

        # 1. Read the checkpoint off the position.
        position = reached()
        changes = await self._progress.changes(position, self._has_rows, finished)

        if changes is not None:
            # 2. The sink stores the rows and the checkpoint in one transaction.
            if changes:
                await self._timed(session.commit(changes, finished))
                self._progress.committed(changes)
            self._has_rows = False
            # 3. Only then are the sources acknowledged.
            run.outlet.advance(Chunk.at(constant(position)))
            if run.auto_commit:
                await run.resources.commits.commit(position)

        if barrier is not None:
            # 4. New partitions are claimed, which fences their last owners, and then loaded.
            if barrier.assigned:
                await self._timed(self._claim(barrier))
            # 5. Their source seeks, and revoked partitions are let go.
            barrier.finish()

        self._is_due = self._asked = False
        self._set_timer()
        return changes is not None

    async def _claim(self, barrier: Barrier) -> None:
        assert self._checkpointer is not None
        require(PIPELINE not in barrier.assigned, f"no partition may be named {PIPELINE!r}")
        await self._session.claim(barrier.assigned)
        for part in barrier.assigned:
            barrier.loaded[part] = await self._session.load(part)
            self._checkpointer.load(part, barrier.loaded[part])

    async def _reject(
        self, rows: Chunk, index: int, error: Exception, on_error: OnError | None
    ) -> None:
        if on_error is None:
            raise error
        await resolved(on_error(rows.items[index], error))
        self._meter.skip(error)
        self._run.resources.commits.blame(error, rows.origin(index), self._run.plan)

    def _set_timer(self, seconds: float | None = None) -> None:
        if self._timer is not None:
            self._timer.cancel()
        if seconds := seconds or self._sink.max_wait:
            self._timer = self._ctx.host.loop.call_later(seconds, self._fall_due)

    def _fall_due(self) -> None:
        self._is_due = True
        self._changed.notify()

    async def _timed(self, call: Awaitable[T]) -> T:
        with self._meter.at_work() as activity:
            result = await call
        self._meter.time(seconds := perf_counter() - activity.since, 1)
        self._meter.busy_seconds += seconds
        return result


async def _next(chunks: Channel) -> Chunk | None:
    with suppress(StopAsyncIteration):
        return await chunks.joined()
    return None
