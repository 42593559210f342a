"""Waking waiters, from any thread."""

import asyncio
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any


def call_on(loop: asyncio.AbstractEventLoop, callback: Callable[..., object], *args: Any) -> None:
    """Schedule a callback from any thread or signal handler. A closed loop has nobody to tell."""
    with suppress(RuntimeError):
        loop.call_soon_threadsafe(callback, *args)


class Signal:
    """Tells waiters to look at their condition again. A cancelled waiter consumes nothing."""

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
