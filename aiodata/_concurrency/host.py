"""Where stages run: a loop with the task group that holds their tasks."""

import asyncio
import contextvars
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future
from time import perf_counter
from typing import Any

from aiodata._concurrency.signals import Signal
from aiodata._concurrency.threads import CLOSE_TIMEOUT

if sys.platform == "win32":
    from asyncio import run
else:
    from uvloop import run

TURN = 0.002  # seconds of work on the loop, after which other tasks get a turn


class Host:
    """The group is asyncio's, which cancels once: awaits in users' `finally` blocks complete."""

    def __init__(self, group: asyncio.TaskGroup, background: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self.group = group
        self.background = background  # the loop is our own, so blocking it holds nobody up
        self.shutting_down = False  # the loop's owner has cancelled every task
        self.turn_ends = perf_counter() + TURN
        self.rounds = 0
        self._watching = False
        self._cleaning: dict[asyncio.Task[Any] | None, bool] = {}  # to "is to be cancelled"

    def cancel(self, task: asyncio.Task[Any]) -> None:
        if task in self._cleaning:
            self._cleaning[task] = True
        else:
            task.cancel()

    async def clean_up(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        """Await `cleanup()`. A `cancel` of the running task meanwhile comes after it."""
        task = asyncio.current_task()
        if task is None or task in self._cleaning:
            return await cleanup()
        self._cleaning[task] = False
        try:
            await cleanup()
        finally:
            cancelled = self._cleaning.pop(task)
        if cancelled and task.cancel():
            await asyncio.sleep(0)
        return None

    def watch_rounds(self) -> int:
        """A number that `rounds` will have passed, once the loop has run its other tasks."""
        if not self._watching:
            self._watching = True
            self.loop.call_soon(self._count_round)
        return self.rounds

    def _count_round(self) -> None:
        self.rounds, self._watching = self.rounds + 1, False

    async def give_way(self) -> None:
        self.turn_ends = perf_counter() + TURN
        await give_way()
        self.turn_ends = perf_counter() + TURN


async def give_way() -> None:
    if threading.active_count() > 1:
        # A loop that only polls takes the GIL back before any other thread gets it.
        time.sleep(1e-6)
    await asyncio.sleep(0)


def start_loop_thread(main: Callable[[], Coroutine[Any, Any, None]]) -> threading.Thread:
    """Run `main` on a uvloop of its own, with the caller's context variables."""
    in_context = contextvars.copy_context().run
    thread = threading.Thread(None, in_context, "aiodata-loop", [lambda: run(main())], daemon=True)
    thread.start()
    return thread


class LoopThread:
    """A host on a thread of its own."""

    def __init__(self) -> None:
        self._host: Future[Host] = Future()
        self._host.set_running_or_notify_cancel()
        self._changed = Signal()
        self._closing = False
        self._thread = start_loop_thread(self._serve)

    async def host(self) -> Host:
        return await asyncio.wrap_future(self._host)

    async def aclose(self) -> None:
        self._closing = True
        self._changed.notify()
        deadline = time.monotonic() + CLOSE_TIMEOUT
        while self._thread.is_alive() and time.monotonic() < deadline:
            await asyncio.sleep(0.001)

    async def _serve(self) -> None:
        async with asyncio.TaskGroup() as group:
            self._host.set_result(Host(group, background=True))
            await self._changed.until(lambda: self._closing)
