"""Reading a blocking iterator on a thread."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import partial
from typing import Generic, TypeVar

from aiodata._core.concurrency.signals import Signal
from aiodata._core.concurrency.threads import CLOSE_TIMEOUT
from aiodata._core.runtime.context import Context
from aiodata._elements.size import nbytes

T = TypeVar("T")

_WEIGHED_EVERY = 8  # items
_MOST_SHARED = 32  # threads


def off_loop(
    ctx: Context,
    start: Callable[[], Iterable[T]],
    wanted: Callable[[], int] = lambda: 1,
    ahead: bool = False,
    interrupt: Callable[[], None] = lambda: None,
    is_local: bool = False,
) -> AsyncGenerator[list[T], None]:
    """Iterate `start()` on demand, with every step and the closing on one thread.

    Each job on the thread reads `wanted()` items, which come back in lists as they are ready.
    With `ahead`, the next job starts while the last one's items are in use. A drain drops
    what that job reads, so the iterator must be one that can be read again. Closing calls
    `interrupt` first, which should end a step that is waiting. An iterator that `is_local` waits
    for nothing but a disk, so those of a rank's partitions share a thread for each CPU.
    """
    return ctx.own(_ThreadReader(ctx, start, interrupt).lists(wanted, ahead, is_local))


class _ThreadReader(Generic[T]):
    def __init__(
        self, ctx: Context, start: Callable[[], Iterable[T]], interrupt: Callable[[], None]
    ) -> None:
        self._ctx, self._interrupt = ctx, interrupt
        self._iterator = self._iterate(start)
        self._ready: deque[T] = deque()
        self._arrived = Signal()
        self._stopped = self._ended = False

    async def lists(
        self, wanted: Callable[[], int], ahead: bool, is_local: bool
    ) -> AsyncGenerator[list[T], None]:
        threads, ready = self._ctx.resources.threads, self._ready
        shares = self._ctx.scope.partitions > 1  # or a rank would need a thread for each
        pool = ("local", self._ctx.resources.cpus) if is_local else ("any", _MOST_SHARED)
        worker, job = threads.shared(*pool) if shares else threads.lease(), None

        def start_job() -> asyncio.Future[bool]:
            job = worker.run(self._read, wanted())
            job.add_done_callback(lambda _: self._arrived.notify())
            return job

        try:
            while not self._ctx.must_stop():
                job = start_job()
                while ready or not (job.done() or self._stopped):
                    if not ready:
                        await self._wait(job)
                        continue
                    items = [ready.popleft() for _ in range(len(ready))]
                    if ahead and _has_more(job):
                        job = start_job()
                    yield items
                    del items
                    if ahead and self._ctx.must_stop():
                        return
                if self._stopped or not job.result():
                    return
        finally:
            self._stopped = True
            if job is not None and not job.cancel():
                job.exception()  # or the loop would log it
            self._interrupt()
            closing = None if self._ended else worker.run(self._iterator.close)
            if self._ended or not shares:  # a shared one that may be stuck stays in use
                threads.release(worker, is_idle=self._ended)
            if closing:
                await threads.wait_for(closing)

    async def _wait(self, job: asyncio.Future[bool]) -> None:
        try:
            await self._ctx.poll(partial(self._arrived.until, lambda: self._ready or job.done()))
        except StopAsyncIteration:  # a drain, which should not lose the item that is being read
            self._stopped = True
            await asyncio.wait([job], timeout=CLOSE_TIMEOUT)

    def _read(self, count: int) -> bool:
        """On the thread. False at the end of the iterator."""
        room = self._ctx.resources.memory.chunk_bytes()
        with self._ctx.meter.at_work():
            for number, item in enumerate(self._iterator, 1):
                self._ready.append(item)
                if not number % _WEIGHED_EVERY:
                    room -= _WEIGHED_EVERY * nbytes(item)
                if number == count or self._stopped or room < 0:
                    return True
                self._arrived.notify()
        self._ended = True
        return False

    @staticmethod
    def _iterate(start: Callable[[], Iterable[T]]) -> Generator[T, None, None]:
        yield from start()  # which passes `close` on


def _has_more(job: asyncio.Future[bool]) -> bool:
    return job.done() and job.exception() is None and job.result()
