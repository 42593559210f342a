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

from aiodata._core.concurrency.signals import Signal
from aiodata._core.concurrency.threads import CLOSE_TIMEOUT

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

TURN = 0.002  # seconds of work on the loop, after which other tasks get a turn


class Host:
    """An event loop, and the task group that holds a run's tasks on it.

    The group is asyncio's, which cancels once, so awaits in users' `finally` blocks complete.
    """

    def __init__(self, group: asyncio.TaskGroup, background: bool) -> None:
        self.loop = asyncio.get_running_loop()
        self.group = group
        self.background = background  # the loop is the run's own, so a function may block it
        self.shutting_down = False  # the loop's owner has cancelled every task
        self.turn_ends = perf_counter() + TURN
        self.rounds = 0
        self._watching = False
        # The tasks that are in `clean_up`, and whether each is to be cancelled after it.
        self._cleaning: dict[asyncio.Task[Any] | None, bool] = {}

    def cancel(self, task: asyncio.Task[Any]) -> None:
        if task in self._cleaning:
            self._cleaning[task] = True
        else:
            task.cancel()

    async def clean_up(self, cleanup: Callable[[], Awaitable[None]]) -> None:
        """Await `cleanup()`. A `cancel` of this task meanwhile takes effect afterwards."""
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
        """Return `rounds`, which goes up as soon as the loop has run its other tasks."""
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
    """Let the loop's other tasks run, and other threads too."""
    if threading.active_count() > 1:
        # A loop that only polls takes the GIL back before any other thread gets it.
        time.sleep(1e-6)
    await asyncio.sleep(0)


def start_loop_thread(main: Callable[[], Coroutine[Any, Any, None]]) -> threading.Thread:
    """Run `main` on a uvloop of its own, with the caller's context variables."""
    loop = new_event_loop()  # here, so that running out of descriptors is the caller's error

    def serve() -> None:
        if sniffio := sys.modules.get("sniffio"):  # or anyio would take this loop for the caller's
            sniffio.current_async_library_cvar.set(None)
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.run(main())

    in_context = contextvars.copy_context().run
    thread = threading.Thread(None, in_context, "aiodata-loop", [serve], daemon=True)
    try:
        thread.start()
    except RuntimeError:
        loop.close()
        raise
    return thread


class LoopThread:
    """A `Host` on a thread of its own."""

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
