"""Cancelling a block of code, from any thread or a signal handler."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import aclosing, contextmanager
from typing import TypeVar

import anyio

from aiodata._core.concurrency.signals import Loop, TrioLoop, call_on, on_trio

T = TypeVar("T")

RECANCEL = 5.0  # seconds until a task that swallowed its cancellation is cancelled again
INTERRUPTED = "interrupted by aiodata"  # the message of a cancellation that a `Watch` makes


class Interrupt:
    """A thread-safe event that fires once, and then calls each listener on its own loop."""

    def __init__(self) -> None:
        self.fired = False
        self.listeners: dict[Callable[[], object], Loop] = {}

    def fire(self) -> None:
        if not self.fired:
            self.fired = True
            for listener, loop in self.listeners.copy().items():
                call_on(loop, self._tell, listener)

    def _tell(self, listener: Callable[[], object]) -> None:
        if listener in self.listeners:
            listener()

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener` on the running loop, if this fires during the block."""
        self.listeners[listener] = TrioLoop() if on_trio() else asyncio.get_running_loop()
        try:
            yield
        finally:
            del self.listeners[listener]


class Watch:
    """A `with` block that an `Interrupt` cancels. The task that made it may enter it many times.

    Once the interrupt has fired, the block is cancelled or not begun. It then calls `stopped`,
    and raises `StopAsyncIteration`. With `recancel`, a block that goes on is cancelled again.
    """

    def __init__(
        self,
        interrupt: Interrupt,
        stopped: Callable[[], object] = lambda: None,
        recancel: bool = True,
    ) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._interrupt, self._stopped, self._task = interrupt, stopped, task
        self._recancel = recancel
        self._inside = False
        self._cancels = 0
        self._timer: asyncio.TimerHandle | None = None
        interrupt.listeners[self.cancel] = task.get_loop()

    def __enter__(self) -> None:
        if self._interrupt.fired:
            self._stopped()
            raise StopAsyncIteration
        self._inside = True

    def __exit__(self, kind: object, error: object, trace: object) -> None:
        self._inside = False
        if self._cancels:
            if self._timer is not None:
                self._timer.cancel()
            others = min([self._task.uncancel() for _ in range(self._cancels)])
            self._cancels = 0
            if isinstance(error, asyncio.CancelledError) and not others:
                self._stopped()
                raise StopAsyncIteration from None

    async def aclose(self) -> None:
        self._interrupt.listeners.pop(self.cancel, None)

    def cancel(self) -> None:
        """Cancel the block at once, if the task is inside it. Call this on the task's loop."""
        if self._inside:
            self._cancels += self._task.cancel(INTERRUPTED)
            if self._recancel:
                self._timer = self._task.get_loop().call_later(RECANCEL, self.cancel)


async def interruptible(
    interrupt: Interrupt, work: Callable[[], Awaitable[T]], recancel: bool = True
) -> T:
    """Await `work()`, on asyncio or trio. Raises `StopAsyncIteration` if `interrupt` cancels it."""
    if not on_trio():
        async with aclosing(Watch(interrupt, recancel=recancel)) as watch:
            with watch:
                return await work()
    with anyio.CancelScope() as scope, interrupt.calling(scope.cancel):
        if interrupt.fired:
            scope.cancel()
        return await work()
    raise StopAsyncIteration


async def complete(step: Callable[[], Awaitable[object]]) -> asyncio.CancelledError | None:
    """Await `step()`, anew after each cancellation, and return the last cancellation."""
    cancellation = None
    while True:
        try:
            await step()
            return cancellation
        except asyncio.CancelledError as error:
            cancellation = error
