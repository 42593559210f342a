"""Serving a caller on trio: the engine stays on a background asyncio loop, and users' async code
is sent to the caller's thread. On asyncio, everything here hands its argument back.
"""

import asyncio
import contextvars
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

import anyio

from aiodata._core.concurrency.host import start_loop_thread
from aiodata._core.concurrency.interrupt import INTERRUPTED, Interrupt, interruptible
from aiodata._core.concurrency.signals import Signal, TrioLoop

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Coroutine[Any, Any, Any]])

# Set in the tasks and threads of a run that is consumed on trio.
CALLER = contextvars.ContextVar[TrioLoop | None]("aiodata caller", default=None)

_ENGINE_CODE: set[object] = set()


def engine_side(function: F) -> F:
    """Mark an async function of the engine that stands in for a user's, but needs asyncio."""
    _ENGINE_CODE.add(function.__code__)
    return function


def on_caller(awaitable: Awaitable[T]) -> Awaitable[T]:
    """What the engine awaits in place of an awaitable that a user's function returned."""
    if CALLER.get() is None or getattr(awaitable, "cr_code", None) in _ENGINE_CODE:
        return awaitable
    return _RemoteTask(lambda: awaitable, _start_on_trio).result()


def iterate_on_caller(iterator: Any) -> Any:
    """What the engine reads in place of a user's async iterator."""
    return iterator if CALLER.get() is None else _Relay(iterator, _start_on_trio)


def iterate_on_engine(iterator: Any) -> Any:
    """What a user's code reads in place of an async iterator of the engine."""
    if CALLER.get() is None:
        return iterator
    return _Relay(iterator, lambda task: asyncio.create_task(task.run()))


async def on_asyncio(work: Callable[[], Awaitable[T]], caller: TrioLoop | None) -> T:
    """From trio, await `work()` on an asyncio loop that lasts for this one call."""
    context = contextvars.copy_context()
    context.run(CALLER.set, caller)
    task = _RemoteTask(work, lambda task: context.run(start_loop_thread, task.run))
    return await task.result()  # type: ignore[no-any-return]


class _RemoteTask:
    """Work that runs under one library, and is waited for under the other."""

    def __init__(self, work: Callable[[], Awaitable[Any]], start: Callable[[Any], object]) -> None:
        self.done = False
        self.changed = Signal()
        self.cancelled = Interrupt()
        self._work = work
        self._value: Any = None
        self._error: BaseException | None = None
        self._runner = start(self)  # asyncio keeps no strong reference to a task

    async def run(self) -> None:
        try:
            # Only `cancelled` stops it, so that cleanup can finish while trio shuts down.
            with anyio.CancelScope(shield=True):
                self._value = await interruptible(self.cancelled, self._work)
        except BaseException as error:
            if isinstance(error, RuntimeError) and "no running event loop" in str(error):
                error.add_note("this stream is read on trio, where asyncio's objects do not work")
            self.finish(error)
        else:
            self.finish(None)

    def finish(self, error: BaseException | None) -> None:
        self._error, self.done = error, True
        self.changed.notify()

    async def result(self) -> Any:
        """Wait for the work. Cancelling this cancels the work, and waits for its cleanup."""
        try:
            await self.changed.until(lambda: self.done)
        except anyio.get_cancelled_exc_class():
            self.cancelled.fire()
            with suppress(Exception):  # which must not take the place of the cancellation
                await self.join()
            raise
        self.raise_error()
        value, self._value = self._value, None  # or it would look like a reused buffer
        return value

    async def join(self) -> None:
        """Wait for the work even in a cancelled scope, and raise its error, if it has one."""
        with anyio.CancelScope(shield=True):
            await self.changed.until(lambda: self.done)
        with suppress(StopAsyncIteration):  # which is how `interruptible` reports a cancellation
            self.raise_error()

    def raise_error(self) -> None:
        error, self._error = self._error, None
        if error is not None:
            raise error


def _start_on_trio(task: _RemoteTask) -> None:
    caller, context = CALLER.get(), contextvars.copy_context()
    assert caller is not None
    context.run(CALLER.set, None)

    def spawn() -> None:
        try:
            caller.spawn(task.run, context=context)
        except RuntimeError as error:  # trio has shut down
            task.finish(error)

    caller.call_soon_threadsafe(spawn)


class _Relay:
    """An async iterator that is advanced on demand, and closed, by one `_RemoteTask`.

    It must be one task, since a generator may keep a cancel scope open across a `yield`.
    """

    def __init__(self, iterator: Any, start: Callable[[_RemoteTask], object]) -> None:
        self._ready: deque[Any] = deque()
        self._taken = self._made = self._wanted = 0
        self._closing = False
        self._asked = Signal()
        self._task = _RemoteTask(partial(self._serve, iterator), start)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        self._wanted = self._taken + 1
        self._asked.notify()
        try:
            await self._task.changed.until(lambda: self._ready or self._task.done)
        except asyncio.CancelledError as cancellation:
            await self.aclose()
            # A drain must not lose an element that was on its way between the threads.
            if not self._ready or cancellation.args != (INTERRUPTED,):
                raise
        if not self._ready:
            self._task.raise_error()
            raise StopAsyncIteration
        self._taken += 1
        return self._ready.popleft()

    async def aclose(self) -> None:
        self._closing = True
        self._asked.notify()
        if self._made < self._wanted:
            self._task.cancelled.fire()
        await self._task.join()

    async def _serve(self, iterator: Any) -> None:
        try:
            while True:
                with anyio.CancelScope(shield=True):  # from the generator's own scopes
                    await self._asked.until(lambda: self._made < self._wanted or self._closing)
                if self._closing:
                    return
                element = await anext(iterator)
                self._made += 1
                self._ready.append(element)
                del element
                self._task.changed.notify()
        finally:
            if hasattr(iterator, "aclose"):
                await iterator.aclose()
