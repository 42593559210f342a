"""Writing a run to a sink: when to commit, the steps of a commit, and going on after a failure."""

import asyncio
import logging
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping
from contextlib import aclosing, nullcontext, suppress
from functools import cache, partial
from time import perf_counter
from typing import Any, Generic, NamedTuple, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import resolved
from aiodata._core.concurrency.signals import Signal
from aiodata._core.concurrency.threads import WorkerThread
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, LazyState, concatenated, constant
from aiodata._core.plan.node import INFINITE, is_one_pass
from aiodata._core.protocols.sink import OnError, Sink, SinkContext, SinkSession
from aiodata._core.resume.checkpointer import PIPELINE, Checkpointer
from aiodata._core.runtime.channel import Channel
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._core.runtime.run import Run
from aiodata._formats.parquet.codec import Parquet
from aiodata._operators.progress import PartitionProgress, Progress, WholeProgress
from aiodata.errors import AbortedError, AiodataError, FencedError, StateError

R = TypeVar("R")
T = TypeVar("T")
_log = logging.getLogger("aiodata")
# Enough for the pipeline to go on while a row group of Parquet is being written.
_BACKLOG_ELEMENTS = 16 * CHUNK_ELEMENTS
_BACKLOG_BYTES = 16 << 20
_RESTART_SECONDS = 0.2
_CLOSING_SECONDS = 5.0  # for each last step of a sink, which may be inside an fsync


class Destination(NamedTuple):
    sink: Sink[Any, Any]
    meter: Meter  # of its calls
    backlog: int  # how many elements may wait for it


async def write(consumer: Consumer, sink: Sink[Any, R]) -> R:
    run, results = consumer.run, list[R]()

    async def consume(root: Context) -> None:
        destination = Destination(sink, run.monitor.consumer, _BACKLOG_ELEMENTS)
        await write_until_done(run, root, destination, results)

    try:
        _check(run, sink)
    except AiodataError:
        for node in run.plan.walk() if run.runner is None else ():
            node.abandon()  # or the senders of an inbox would wait for ever
        raise
    run.consume, run.monitor.consumer = consume, Meter("consumer")
    run.monitor.consumer.work = "a write"
    await consumer.wait()
    if run.drain_timed_out:
        await consumer.aclose()  # which commits what has arrived
    run.outlet.raise_error()
    if not results and not run.drain_timed_out:
        raise StateError("the stream was closed while it was being written")
    return results[0] if results else None  # type: ignore[return-value]


def _check(run: Run, sink: Sink[Any, Any]) -> None:
    require(isinstance(sink, Sink), f"write needs a sink, such as a FileSink, not {sink!r:.80}")
    require(
        sink.max_wait is not None or not run.plan.has_messages,
        "messages are acknowledged only when the sink commits, so a sink of an acknowledged source "
        "needs max_wait",
    )
    require(not run.has_store, "a sink holds the checkpoint itself: open the stream with no store")
    if run.runner is not None or run.closed:
        raise StateError("write needs a stream that has not begun: open the dataset again")


async def write_until_done(run: Run, root: Context, to: Destination, results: list[R]) -> None:
    """A lost transaction takes all that is in flight with it. So the pipeline is opened anew."""
    while True:
        try:
            return await _Writer[R](run, root, to).write_all(results)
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

    def __init__(self, run: Run, root: Context, to: Destination) -> None:
        self._run, (self._sink, self._meter, self._backlog) = run, to
        self._ctx = Context(root.resources, root.host, root.node, root.meter, root.scope)
        checkpointer = Checkpointer(run.plan) if run.plan.has_messages else None
        self._checkpointer = run.resources.checkpointer = checkpointer
        self._progress: Progress = (
            PartitionProgress(run, checkpointer)
            if checkpointer
            else WholeProgress(run, to.sink.resumes)
        )
        self._writing = Chunk.at(constant(None))  # the rows that the sink has been given
        self._has_rows = False  # in the open transaction
        self._is_due = self._asked = False  # a commit is wanted; a barrier for it is on its way
        self._timer: asyncio.TimerHandle | None = None
        self._changed = Signal()
        self._waiting_at: LazyState | None = None  # while the sink has all that has arrived
        self._thread: WorkerThread | None = None
        self._is_closing = False
        context = SinkContext(
            [node.source for node in checkpointer.sources] if checkpointer else [],
            run.plan.cardinality() == INFINITE,
            cache(partial(_column_types, run)),
            lambda *args: self._reject(self._writing, *args),
            lambda: partial(self._reject, self._writing),
            self._on_thread,
        )
        self._session: SinkSession[Any, R] = to.sink.open(context)

    async def write_all(self, results: list[R]) -> None:
        clean_up = self._ctx.host.clean_up
        try:
            if await self._timed(self._progress.restore(self._session)):
                await self._write_rows()
            results.append(await self._session.result())
        except asyncio.CancelledError:
            if self._run.drain_timed_out and self._waiting_at:
                await clean_up(partial(self._end_early, self._waiting_at, results))
            raise
        finally:
            if self._timer is not None:
                self._timer.cancel()
            await clean_up(self._close)

    async def _end_early(self, reached: LazyState, results: list[R]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_CLOSING_SECONDS):
                if self._progress.needs_no_barrier(reached):
                    await self._commit(reached)
                results.append(await self._session.result())

    async def _close(self) -> None:
        self._is_closing = True
        try:
            async with aclosing(self._session):
                await self._ctx.aclose()
        finally:
            if self._thread is not None:
                self._run.resources.threads.release(self._thread)

    async def _write_rows(self) -> None:
        run, ctx = self._run, self._ctx
        ctx.scope, ctx.wanted = run.scope, CHUNK_ELEMENTS
        source = ctx.open(run.plan, run.start_position)
        chunks = ctx.own(_Backlog(ctx, self._backlog, self._changed))
        ctx.spawn(chunks.feed(source))
        reached = constant(run.start_position)
        self._set_timer()
        while True:
            self._waiting_at = reached
            await self._changed.until(lambda: chunks.ready() or self._is_due)
            self._waiting_at = None
            if chunks.ready():
                if (chunk := await chunks.take_all()) is None:
                    break
                await self._add(chunk)
                reached = chunk.end
                if chunk.barrier:
                    await self._commit(reached, chunk.barrier)
                del chunk
            if self._is_due:
                await self._commit_soon(reached, False)  # a barrier also flushes batches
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
            reached = chunk.state_after(start)
            await self._commit_soon(reached, self._progress.needs_no_barrier(reached))

    async def _commit_soon(self, reached: LazyState, here: bool) -> None:
        """Commit at the next barrier, or else `here` or at the next exact position."""
        self._is_due = False
        if self._checkpointer is None or here:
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
            self._has_rows, run.monitor.checkpointed = False, perf_counter()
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
            self._checkpointer.load(part, await self._session.load(part))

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

    async def _on_thread(self, fn: Callable[..., T], *args: Any) -> T | None:
        def call() -> T:
            with self._meter.at_work():
                return fn(*args)

        self._thread = self._thread or self._run.resources.threads.lease()
        work = self._thread.run(call)
        with suppress(TimeoutError) if self._is_closing else nullcontext():
            return await asyncio.wait_for(work, _CLOSING_SECONDS if self._is_closing else None)
        return None


class _Backlog(Channel):
    """What waits for the sink. It has a small share of memory, since more would gain nothing."""

    def has_room(self) -> bool:
        most = min(_BACKLOG_BYTES, self._memory.limit // 8)
        return self._siblings.held_bytes <= most and super().has_room()

    async def take_all(self) -> Chunk | None:
        """The next chunk, with the rows that wait behind it, or `None` at the end."""
        if (first := await anext(self, None)) is None:
            return None
        chunks = [first]
        while first.size and self._chunks and self._chunks[0][0].size:
            chunks.append(await anext(self))
        return concatenated(chunks)


def _column_types(run: Run) -> Mapping[str, Any]:
    if run.resources.column_types:
        return dict(run.resources.column_types)
    # Other processes do the reading, or a cache stands in for it.
    codecs = (getattr(node, "codec", None) for node in run.plan.walk())
    return ChainMap(*(codec.column_types() for codec in codecs if isinstance(codec, Parquet)))
