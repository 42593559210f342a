"""Handing a run's chunks to a writer, which is plain blocking code on a thread of its own."""

import contextvars
import threading
from collections.abc import Callable, Iterator
from functools import partial
from time import perf_counter
from typing import Generic, TypeVar

import anyio

from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.chunk import Chunk, LazyState, State
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.columns import concatenate
from aiodata._elements.size import items_nbytes
from aiodata.errors import AiodataError

T = TypeVar("T")

# Enough for the pipeline to go on while a row group of Parquet is being written.
_BACKLOG_ELEMENTS = 16 * CHUNK_ELEMENTS
_BACKLOG_BYTES = 16 << 20
_CLEANUP_TIMEOUT = 5.0  # seconds that a cancelled writer gets, since it may be inside an fsync


class Job(Generic[T]):
    """A call on a new thread, which asyncio and trio can both wait for.

    The thread is not one of the run's, since a writer may outlast the run.
    """

    def __init__(self, fn: Callable[[], T], changed: Signal | None = None) -> None:
        self.done = False
        self._changed = changed or Signal()
        self._error: BaseException | None = None
        call = partial(contextvars.copy_context().run, self._call, fn)
        self._thread = threading.Thread(target=call, name="aiodata-sink", daemon=True)
        self._thread.start()

    async def wait(self) -> None:
        await self._changed.until(lambda: self.done)
        self._thread.join()

    async def result(self) -> T:
        await self.wait()
        if self._error is not None:
            raise self._error
        return self._value

    def _call(self, fn: Callable[[], T]) -> None:
        try:
            self._value = fn()
        except BaseException as error:
            self._error = error
        self.done = True
        self._changed.notify()


class _Abandoned(BaseException):
    """Unwinds a writer whose run has failed or was cancelled."""


class Feed:
    """A bounded backlog of chunks. No element is committed until the writer calls `commit`."""

    def __init__(self, consumer: Consumer) -> None:
        self.run = consumer.run
        self.ended = False  # the last chunk has been taken
        self.complete = False  # the data ran out, and no drain or close cut it short
        self.flush = False  # a source is waiting for all that has been taken to be committed
        self._consumer, self._outlet = consumer, consumer.run.outlet
        self._chunks: list[Chunk] = []
        self._elements = self._bytes = 0
        self._wanted = self._flush_asked = self._closed = self._failed = self._cancelled = False
        self._arrived, self._taken = Signal(), Signal()
        self._meter = self.run.monitor.consumer = Meter("consumer")
        self._meter.work = "a write"

    async def into(self, writer: Callable[["Feed"], T]) -> T:
        """Call `writer` on a thread. The run starts when that first asks for a chunk."""
        self.run.refuse_if_forked()
        self.run.demand = CHUNK_ELEMENTS
        self._outlet.finished_up_to = self._outlet.received()
        self._outlet.on_flush = self._ask_to_flush
        job = Job(partial(self._serve, writer), self._taken)
        try:
            await self._fill(job)
            self._failed, self._closed = self._outlet.error is not None, True
            self._arrived.notify()
            await job.wait()
        except BaseException:
            self._cancelled = True
            self._arrived.notify()
            with anyio.move_on_after(_CLEANUP_TIMEOUT, shield=True):
                await job.wait()
            raise
        self._outlet.raise_error()
        return await job.result()

    async def _fill(self, job: Job[T]) -> None:
        consumer, outlet = self._consumer, self._outlet
        most_bytes = min(_BACKLOG_BYTES, self.run.resources.memory.limit // 8)

        def has_room() -> bool:
            return job.done or (self._elements < _BACKLOG_ELEMENTS and self._bytes <= most_bytes)

        await self._taken.until(lambda: self._wanted or job.done)
        while not job.done and (consumer.has_next() or await consumer.wait()):
            with outlet.lock:
                self._chunks.append(outlet.take_chunk())
                self._elements += self._chunks[-1].size
                self._bytes += items_nbytes(self._chunks[-1].items)
            self._arrived.notify()
            await self._taken.until(has_room)
        self.complete = not self.run.cut_short

    def _ask_to_flush(self) -> None:
        with self._outlet.lock:
            self._flush_asked = True
        self._arrived.notify()

    # On the writer's thread

    def take(self, timeout: float | None = None) -> Chunk:
        """All that has arrived, as one chunk. That may be empty, and still move the position."""
        self._time_write()
        if not self._wanted:
            self._wanted = True
            self._taken.notify()
        self._arrived.block_until(
            lambda: self._chunks or self._flush_asked or self._closed or self._cancelled,
            -1 if timeout is None else min(max(0, timeout), threading.TIMEOUT_MAX),
        )
        self._arrived.notify()  # which forgets a wait that timed out
        with self._outlet.lock:
            closed, chunks, reached = self._closed, self._chunks, self._outlet.received()
            self._chunks, self._elements, self._bytes = [], 0, 0
            self.flush, self._flush_asked = self._flush_asked, False
        self._taken.notify()
        if self._cancelled or (closed and self._failed and not chunks):
            raise _Abandoned
        self.ended = closed and not self._failed
        pieces = [chunk.items for chunk in chunks]
        parts = [(chunk.size, chunk.position) for chunk in chunks]
        items = pieces[0] if len(pieces) == 1 else concatenate(pieces)
        self._activity.since, self._meter.in_flight = perf_counter(), len(items)
        return Chunk(items, partial(_position, parts, len(items), reached))

    def __iter__(self) -> Iterator[Chunk]:
        while not self.ended:
            yield self.take()

    def commit(self, stored: LazyState) -> None:
        """Let the sources be acknowledged up to this position."""
        self._outlet.finished_up_to = stored
        self._outlet.request_commit()

    def _time_write(self) -> None:
        meter, seconds = self._meter, perf_counter() - self._activity.since
        meter.time(seconds, 1)
        meter.busy_seconds += seconds
        meter.elements += meter.in_flight
        meter.in_flight, self._activity.since = 0, 0.0

    def _serve(self, writer: Callable[["Feed"], T]) -> T:
        try:
            with self._meter.at_work() as self._activity:
                result = writer(self)
                self._time_write()
                return result
        except _Abandoned:
            raise AiodataError("the stream failed while it was being written") from None
        except Exception as error:
            self.run.abort(error)  # since the loop may be waiting for a silent source
            raise


def _position(
    parts: list[tuple[int, Callable[[int], State]]], total: int, reached: LazyState, k: int
) -> State:
    if k < total:
        for size, position in parts:
            if k <= size:
                return position(k)
            k -= size
    return reached()
