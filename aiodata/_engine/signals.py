"""Waking and interrupting waiters, from any thread."""

import asyncio
import threading
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar

T = TypeVar("T")

RECANCEL = 5.0  # seconds, for a task whose code swallowed its cancellation


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule a callback from any thread or signal handler. A closed loop has nobody to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


class Signal:
    """Tells waiters to look at their condition again. A cancelled waiter consumes nothing."""

    def __init__(self) -> None:
        self._waiters: deque[Callable[[], object]] = deque()

    def notify(self) -> None:
        for _ in range(len(self._waiters)):
            try:
                wake = self._waiters.popleft()
            except IndexError:  # another thread woke the rest
                return
            wake()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            future = asyncio.get_running_loop().create_future()
            wake = partial(_wake, future, threading.get_ident())
            self._waiters.append(wake)
            try:
                if not condition():  # another thread may have notified before the append
                    await future
            finally:
                if future.cancelled() or not future.done():
                    self._forget(wake)

    def block_until(self, condition: Callable[[], object], timeout: float = -1) -> None:
        """`until` for a thread with no loop. Gives up after `timeout` seconds without news."""
        while not condition():
            lock = threading.Lock()
            lock.acquire()
            self._waiters.append(lock.release)
            if not condition() and not lock.acquire(timeout=timeout):
                return

    def _forget(self, wake: Callable[[], object]) -> None:
        with suppress(ValueError, IndexError):
            self._waiters.remove(wake)


def _wake(future: asyncio.Future[None], thread: int) -> None:
    if threading.get_ident() != thread:
        call_on(future.get_loop(), _wake, future, thread)
    elif not future.done() and not future.get_loop().is_closed():
        future.set_result(None)


class Interrupt:
    """A switch that goes on once, and cuts short the waits that are listening."""

    def __init__(self) -> None:
        self.fired = False
        self.listeners: dict[Callable[[], object], asyncio.AbstractEventLoop] = {}

    def fire(self) -> None:
        if not self.fired:
            self.fired = True
            for listener, loop in self.listeners.copy().items():
                call_on(loop, self._tell, listener)

    @contextmanager
    def calling(self, listener: Callable[[], object]) -> Iterator[None]:
        """Call `listener` on the running loop, if the switch goes on during the block."""
        self.listeners[listener] = asyncio.get_running_loop()
        try:
            yield
        finally:
            del self.listeners[listener]

    async def race(self, start: Callable[[], Awaitable[T]]) -> T:
        """Await `start()`, unless the switch is on or goes on: then raise `Interrupted`."""
        task = asyncio.current_task()
        assert task is not None
        earlier, ours = task.cancelling(), 0

        def interrupt() -> None:
            nonlocal ours
            ours += task.cancel()
            task.get_loop().call_later(RECANCEL, self._tell, interrupt)

        self.listeners[interrupt] = task.get_loop()
        try:
            if self.fired:
                raise Interrupted
            return await start()
        except asyncio.CancelledError:
            if ours and task.cancelling() == earlier + ours:
                raise Interrupted from None
            raise
        finally:
            del self.listeners[interrupt]
            while ours:
                ours -= 1
                task.uncancel()

    def _tell(self, listener: Callable[[], object]) -> None:
        if listener in self.listeners:
            listener()


class Interrupted(Exception):
    """An `Interrupt` cut a wait short."""
