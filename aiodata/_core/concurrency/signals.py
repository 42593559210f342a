"""Waking tasks of asyncio or trio, and threads, from any thread."""

import asyncio
import sys
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import anyio

# Seconds. A Ctrl-C that comes just before a thread blocks is handled only once it wakes.
_LONGEST_BLOCK = 1.0


class TrioLoop:
    """The running trio loop, with the method by which other threads reach an asyncio loop."""

    def __init__(self) -> None:
        from trio import lowlevel

        self.call_soon_threadsafe = lowlevel.current_trio_token().run_sync_soon
        self.spawn = lowlevel.spawn_system_task  # a plain `async for` has no nursery to offer
        self.current_task = lowlevel.current_task


Loop = asyncio.AbstractEventLoop | TrioLoop


def on_trio() -> bool:
    """For async code to ask: whether it runs under trio, and not under asyncio."""
    return asyncio._get_running_loop() is None


def current_coroutine() -> Any:
    """That of the running task, of asyncio or trio. `None` on a thread with no loop."""
    if (loop := asyncio._get_running_loop()) is not None:
        return (task := asyncio.current_task(loop)) and task.get_coro()
    with suppress(KeyError, RuntimeError):
        return sys.modules["trio"].lowlevel.current_task().coro


def call_on(loop: Loop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule a callback from any thread or signal handler. A closed loop ignores it."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


class Signal:
    """A condition variable with no lock: `notify` makes every waiter test its condition again."""

    def __init__(self) -> None:
        self._waiters: deque[Callable[[], object]] = deque()

    def notify(self) -> None:
        if not self._waiters:
            return
        for _ in range(len(self._waiters)):
            try:
                wake = self._waiters.popleft()
            except IndexError:  # another thread woke the rest
                return
            wake()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if (loop := asyncio._get_running_loop()) is None:
                await self._wait_on_trio(condition)
                continue
            future = loop.create_future()
            wake = partial(_wake, future, threading.get_ident())
            self._waiters.append(wake)
            try:
                if not condition():  # another thread may have notified before the append
                    await future
            finally:
                if future.cancelled() or not future.done():
                    self._forget(wake)

    def block_until(self, condition: Callable[[], object], timeout: float = -1) -> None:
        """`until` for a thread with no loop. Gives up after `timeout` seconds with no `notify`."""
        seconds = _LONGEST_BLOCK if timeout < 0 else timeout
        while not condition():
            lock = threading.Lock()
            lock.acquire()
            self._waiters.append(lock.release)
            while not condition() and not lock.acquire(timeout=seconds):
                if timeout >= 0:
                    return

    async def _wait_on_trio(self, condition: Callable[[], object]) -> None:
        event = anyio.Event()
        wake = partial(call_on, TrioLoop(), event.set)
        self._waiters.append(wake)
        try:
            if not condition():
                await event.wait()
        finally:
            self._forget(wake)

    def _forget(self, wake: Callable[[], object]) -> None:
        with suppress(ValueError, IndexError):
            self._waiters.remove(wake)


def _wake(future: asyncio.Future[None], thread: int) -> None:
    if threading.get_ident() != thread:
        call_on(future.get_loop(), _wake, future, thread)
    elif not future.done() and not future.get_loop().is_closed():
        future.set_result(None)
