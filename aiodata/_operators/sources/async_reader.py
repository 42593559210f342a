"""Reading a user's async iterator."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from time import perf_counter
from typing import Any

from aiodata._core.calls.failures import Ending, ending_of
from aiodata._core.calls.reuse import unshared
from aiodata._core.concurrency.host import TURN
from aiodata._core.concurrency.interrupt import Watch
from aiodata._core.runtime.context import Context
from aiodata._elements.size import nbytes

_WEIGHED_EVERY = 8  # elements
# A step that was begun ahead of the consumer may be the generator's last, which runs its cleanup.
_GRACE_SECONDS = 0.5


class _Wake:
    """A cheaper `Signal`, for one waiter on one loop."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._future = loop, loop.create_future()

    def wait(self) -> asyncio.Future[None]:
        self._future = self._loop.create_future()
        return self._future

    def notify(self) -> None:
        if not self._future.done():
            self._future.set_result(None)


class OneByOne(AsyncIterator[list[Any]]):
    """Gives lists of one element."""

    def __init__(self, ctx: Context, iterator: Any) -> None:
        self._iterator = ctx.own(iterator) if hasattr(iterator, "aclose") else iterator
        self._watch = ctx.watch()

    async def __anext__(self) -> list[Any]:
        with self._watch:
            return [unshared(await anext(self._iterator))]


class InGroups(AsyncIterator[list[Any]]):
    """Gives lists of up to `wanted()` elements: those that come before a generator has to wait.

    Only a step that has begun shows whether it waits, and a timeout inside a generator cancels the
    task that runs it. So that task is the reader's own, and what is ready can go on meanwhile.
    """

    def __init__(self, ctx: Context, iterator: Any, wanted: Callable[[], int]) -> None:
        self._ctx, self._iterator, self._wanted = ctx, iterator, wanted
        self._ready: list[Any] = []
        self._asked = 0  # how many the task is to read, until it has done so
        self._ending: Ending | None = None
        self._news, self._request = _Wake(ctx.host.loop), _Wake(ctx.host.loop)
        self._is_ahead = False  # the step in progress is one that nobody has asked for
        self._closing = False
        self._task_owner = Context(ctx.resources, ctx.host, ctx.node, ctx.meter, ctx.scope)
        self._task_owner.spawn(self._serve())
        ctx.own(self)

    async def aclose(self) -> None:
        self._closing = True
        if self._asked and self._ending is None:
            with suppress(TimeoutError):
                async with asyncio.timeout(_GRACE_SECONDS if self._is_ahead else 0):
                    while self._asked and self._ending is None:
                        await self._news.wait()
        await self._task_owner.aclose()

    async def __anext__(self) -> list[Any]:
        while not self._ready:
            if self._ending is not None:
                raise self._ending
            self._is_ahead = False
            if not self._asked:
                self._asked = self._wanted()
                self._request.notify()
            await self._news.wait()
        count = 0
        while self._asked and count < len(self._ready):  # more may come in each round of the loop
            count = len(self._ready)
            await asyncio.sleep(0)
        elements, self._ready = self._ready, []
        return elements

    async def _serve(self) -> None:
        ctx, watch = self._ctx, self._ctx.watch()
        try:
            while True:
                if not self._asked:
                    await self._request.wait()
                if not self._closing:
                    await self._read(watch)
                self._asked = 0
                self._news.notify()
        except BaseException as error:
            self._ending = RuntimeError("the task that read the generator was cancelled")
            self._ending = ending_of(error)
        finally:
            self._news.notify()
            await ctx.host.clean_up(self._close)

    async def _read(self, watch: Watch) -> None:
        ctx, host, step = self._ctx, self._ctx.host, self._iterator.__anext__
        drain, room = ctx.resources.drain, ctx.resources.memory.chunk_bytes()
        rounds, turn_ends, sure = host.watch_rounds(), perf_counter() + TURN, ctx.demand()
        with watch:
            for count in range(1, self._asked + 1):
                element = unshared(await step())
                self._ready.append(element)  # to a new list, if the step waited
                if drain.fired or self._closing or perf_counter() > turn_ends:
                    break
                if host.rounds != rounds and count >= sure:  # it waited, so read no further ahead
                    break
                if len(self._ready) == 1:
                    self._is_ahead = True
                    self._news.notify()  # which takes effect as soon as a step waits
                if not count % _WEIGHED_EVERY:
                    room -= _WEIGHED_EVERY * nbytes(element)
                    if room < 0:
                        break

    async def _close(self) -> None:
        try:
            await self._iterator.aclose()
        except Exception as error:
            self._ctx.resources.report(error)
