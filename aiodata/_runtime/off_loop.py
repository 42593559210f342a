"""Reading a blocking iterator on a thread."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from functools import partial
from typing import Generic, TypeVar

from aiodata._concurrency.signals import Signal
from aiodata._concurrency.threads import CLOSE_TIMEOUT
from aiodata._runtime.context import Context

T = TypeVar("T")


def off_loop(
    ctx: Context,
    start: Callable[[], Iterable[T]],
    wanted: Callable[[], int] = lambda: 1,
    ahead: bool = False,
) -> AsyncGenerator[list[T], None]:
    """Iterate `start()` on demand, with every step and the closing on one thread.

    Each trip to the thread reads `wanted()` items, which come back in lists as they are ready.
    With `ahead`, the next trip starts while the last one's items are in use. A drain drops
    what that trip finds, so the iterator must be one that can be read again.
    """
    return ctx.own(_Reader(ctx, start).lists(wanted, ahead))


class _Reader(Generic[T]):
    def __init__(self, ctx: Context, start: Callable[[], Iterable[T]]) -> None:
        self._ctx = ctx
        self._iterator = self._iterate(start)
        self._ready: deque[T] = deque()
        self._arrived = Signal()
        self._stopped = False

    async def lists(self, wanted: Callable[[], int], ahead: bool) -> AsyncGenerator[list[T], None]:
        threads, ready = self._ctx.resources.threads, self._ready
        worker, trip = threads.lease(), None

        def set_out() -> asyncio.Future[bool]:
            trip = worker.run(self._read, wanted())
            trip.add_done_callback(lambda _: self._arrived.notify())
            return trip

        try:
            while not self._ctx.must_stop():
                trip = set_out()
                while ready or not (trip.done() or self._stopped):
                    if not ready:
                        await self._wait(trip)
                        continue
                    items = [ready.popleft() for _ in range(len(ready))]
                    if ahead and _has_more(trip):
                        trip = set_out()
                    yield items
                    del items
                    if ahead and self._ctx.must_stop():
                        return
                if self._stopped or not trip.result():
                    return
        finally:
            self._stopped = True
            if trip is not None and not trip.cancel():
                trip.exception()  # or the loop would log it
            closing = worker.run(self._iterator.close)
            threads.release(worker)
            await threads.wait_for(closing)

    async def _wait(self, trip: asyncio.Future[bool]) -> None:
        try:
            await self._ctx.poll(partial(self._arrived.until, lambda: self._ready or trip.done()))
        except StopAsyncIteration:  # a drain, which should not lose the item that is under way
            self._stopped = True
            await asyncio.wait([trip], timeout=CLOSE_TIMEOUT)

    def _read(self, count: int) -> bool:
        """On the thread. False at the end of the iterator."""
        for number, item in enumerate(self._iterator, 1):
            self._ready.append(item)
            if number == count or self._stopped:
                return True
            self._arrived.notify()
        return False

    @staticmethod
    def _iterate(start: Callable[[], Iterable[T]]) -> Generator[T, None, None]:
        yield from start()  # which passes `close` on


def _has_more(trip: asyncio.Future[bool]) -> bool:
    return trip.done() and trip.exception() is None and trip.result()
