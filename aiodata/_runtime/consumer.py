"""The consumer's side of a run: waiting for elements, and telling when they are finished."""

import asyncio
import threading
from collections.abc import Coroutine
from time import perf_counter
from typing import Any, NoReturn, TypeVar

import anyio

from aiodata._checks import require
from aiodata._concurrency.host import TURN, give_way
from aiodata._concurrency.threads import CLOSE_TIMEOUT
from aiodata._monitor.stats import Stats, summarise
from aiodata._runtime.run import Run
from aiodata.errors import InvalidArgumentError

T = TypeVar("T")


class Consumer:
    """After `wait` or `block`, take from the run's outlet with nothing awaited in between."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._turn_ends = 0.0
        self._last_pull: tuple[asyncio.Task[Any] | None, Any] | None = None
        self._started: float | None = None
        self._ended: float | None = None
        self._waited = self._blocked = 0.0
        self._loop_stopped: float | None = None  # since when the loop has not had a turn

    def alone(self, pull: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """`pull`, or one that fails if another task may still be at work on an element.

        The task that counts is the one that asks, since `wait_for` runs the pull in another.
        """
        task = asyncio.current_task()
        if self._last_pull is not None:
            asker, last = self._last_pull
            if last.cr_frame is not None or (asker and asker is not task and not asker.done()):
                pull.close()
                return _refuse_concurrent_pull()
        self._last_pull = task, pull
        return pull

    def has_next(self) -> bool:
        """Finish the last element. True if the next is there, and the loop needs no turn yet."""
        page = self.run.outlet.page
        if self.run.auto_commit:
            self._finish_last()
        return page.taken < page.size and perf_counter() < self._turn_ends

    async def wait(self) -> bool:
        """Wait for an element, after `has_next`. False at the end, and before an error."""
        outlet, asked = self.run.outlet, self._ask()
        self.run.start()
        try:
            if outlet.ready():
                await give_way()
            await outlet.filled.until(outlet.ready)
        finally:
            now = perf_counter()
            self._waited += now - asked
        self._turn_ends = now + TURN
        self._loop_stopped = now
        asyncio.get_running_loop().call_soon(self._loop_turned)
        return outlet.page.taken < outlet.page.size

    def block(self) -> bool:
        """`wait`, for a thread with no loop."""
        outlet = self.run.outlet
        self._finish_last()
        if outlet.page.taken >= outlet.page.size:
            self._start_in_background()
            asked = self._ask()
            outlet.filled.block_until(outlet.ready)
            self._waited += perf_counter() - asked
        return outlet.page.taken < outlet.page.size

    async def aclose(self) -> None:
        self._stop()
        with anyio.CancelScope(shield=True):  # a cancelled scope would cut every wait short
            await self.run.changed.until(lambda: self.run.closed)
        self._join()

    def close(self) -> None:
        self._stop()
        self._start_in_background()
        self.run.changed.block_until(lambda: self.run.closed)
        self._join()

    def stats(self) -> Stats:
        now = self._ended or perf_counter()
        host = self.run.host
        shares_loop = host is not None and not (host.background or self.run.resources.loop_threads)
        elapsed = now - (self._started or now)
        return summarise(self.run.meter, elapsed, self._waited, self._blocked * shares_loop)

    def _finish_last(self) -> None:
        outlet = self.run.outlet
        if outlet.in_hand and not self._ended:
            outlet.in_hand = False
            if self.run.auto_commit:
                outlet.touch()

    def _ask(self) -> float:
        now = perf_counter()
        self._finish_last()
        self._started = self._started or now
        if self._loop_stopped is not None:
            self._blocked += now - self._loop_stopped
            self._loop_stopped = None
        return now

    def _loop_turned(self) -> None:
        self._loop_stopped = None

    def _start_in_background(self) -> None:
        require(
            self.run.closed or not isinstance(self.run.runner, asyncio.Task),
            "this stream runs on an event loop: use async for and aclose() with it",
        )
        self.run.start_in_background()

    def _stop(self) -> None:
        self._ended = self._ended or perf_counter()
        self.run.stop()

    def _join(self) -> None:
        if isinstance(self.run.runner, threading.Thread):
            self.run.runner.join(CLOSE_TIMEOUT)


async def _refuse_concurrent_pull() -> NoReturn:
    raise InvalidArgumentError(
        "tasks that share a stream cannot tell auto_commit what is finished: use "
        "for_each(fn, num_parallel_calls=n), or auto_commit=False with stream.commit"
    )
