"""The consumer's side of a run: waiting for elements, and telling when they are finished."""

import asyncio
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from time import perf_counter
from typing import Any, NoReturn, TypeVar

import anyio.lowlevel

from aiodata._checks import require
from aiodata._core.concurrency.bridge import on_asyncio
from aiodata._core.concurrency.host import TURN, give_way
from aiodata._core.concurrency.signals import TrioLoop, current_coroutine, on_trio
from aiodata._core.concurrency.threads import CLOSE_TIMEOUT
from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.monitor import Pace
from aiodata._core.monitor.stats import Stats
from aiodata._core.runtime.run import Run
from aiodata.errors import InvalidArgumentError

T = TypeVar("T")


class Consumer:
    """After `wait` or `block`, take from the run's outlet with nothing awaited in between."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._turn_ends = 0.0
        self._last_pull: tuple[Any, Any] | None = None  # the task that asked, and its pull
        self._started: float | None = None
        self._ended: float | None = None
        self._waited = self._blocked = 0.0
        self._asked: float | None = None  # since when it has been waiting for an element
        # Its work is timed from one `wait` to the next, which is at most a turn or one element.
        self._activity = Activity()
        self._worker: object = None  # the task or the thread that the activity is of
        self._loop_stopped: float | None = None  # since when the loop has not had a turn
        self._had_to_wait = False  # in the last `wait`, for a chunk
        self._pinged = False  # the background loop has yet to answer `_is_stuck`

    def alone(self, pull: Coroutine[Any, Any, T]) -> Coroutine[Any, Any, T]:
        """`pull`, or one that fails if another task may still be at work on an element.

        The task that counts is the one that asks, since `wait_for` runs the pull in another.
        """
        task = TrioLoop().current_task() if on_trio() else asyncio.current_task()
        if self._last_pull is not None:
            asker, last = self._last_pull
            if last.cr_frame is not None or (asker is not task and _is_running(asker)):
                pull.close()
                return _refuse_concurrent_pull()
        self._last_pull = task, pull
        return pull

    def has_next(self) -> bool:
        """Finish the last element. True if the next is there, and the loop needs no turn yet."""
        outlet = self.run.outlet
        if self.run.auto_commit and outlet.in_hand and not self._ended:
            outlet.in_hand = False
            if not outlet.commit_due:
                outlet.request_commit()
        if perf_counter() >= self._turn_ends:
            return False
        return outlet.current.taken < outlet.current.size or outlet.read_now()

    async def wait(self) -> bool:
        """Wait for an element, after `has_next`. False at the end, and before an error."""
        outlet, loop = self.run.outlet, asyncio._get_running_loop()
        self._start()
        if self._had_to_wait and self._loop_stopped and outlet.current.taken >= outlet.current.size:
            outlet.current.taken_within = perf_counter() - self._loop_stopped
        self._ask()
        try:
            self._had_to_wait = loop is not None and not outlet.ready()
            if loop is None:
                await anyio.lowlevel.checkpoint()
            elif not self._had_to_wait:
                await give_way()
            await outlet.filled.until(outlet.ready)
        finally:
            now = self._answer()
        if loop is not None:
            self._loop_stopped = now
            loop.call_soon(self._loop_turned)
        return self._begin_work(now)

    def block(self) -> bool:
        """`wait`, for a thread with no loop."""
        if self.has_next():
            return True
        outlet = self.run.outlet
        if outlet.current.taken >= outlet.current.size:
            self.run.refuse_if_forked()
            self._refuse_if_async()
            self.run.start_in_background()
        self._ask()
        try:
            outlet.filled.block_until(outlet.ready)
        finally:
            now = self._answer()
        return self._begin_work(now)

    async def on_asyncio(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work()`, which needs asyncio, whichever library the consumer uses."""
        self.run.refuse_if_forked()
        if not on_trio():
            return await work()
        self._start()
        return await on_asyncio(work, self.run.caller)

    async def aclose(self) -> None:
        self._stop()
        timeout = CLOSE_TIMEOUT if isinstance(self.run.runner, threading.Thread) else None
        while not self.run.closed and not self._is_stuck():
            # Shielded, since a cancelled scope around this would cancel every wait.
            with anyio.move_on_after(timeout, shield=True):
                await self.run.changed.until(lambda: self.run.closed)
        self._join()

    def close(self) -> None:
        self._stop()
        self._refuse_if_async()
        while not self.run.closed and not self._is_stuck():
            self.run.changed.block_until(lambda: self.run.closed, CLOSE_TIMEOUT)
        self._join()

    def stats(self) -> Stats:
        now, asked, host = self._ended or perf_counter(), self._asked, self.run.host
        shares_loop = host is not None and not (host.background or self.run.resources.loop_threads)
        waited = self._waited + max(0, now - (asked or now))
        pace = Pace(now - (self._started or now), waited, self._blocked * shares_loop)
        stopped = self._loop_stopped if shares_loop and self._activity.is_caller() else None
        return self.run.monitor.stats(now, pace, stopped)

    def _finish_last(self) -> None:
        outlet = self.run.outlet
        if outlet.in_hand and not self._ended:
            outlet.in_hand = False
            if self.run.auto_commit:
                outlet.request_commit()

    def _ask(self) -> None:
        now = perf_counter()
        self._finish_last()
        self._end_work(now)
        self._started, self._asked = self._started or now, self._asked or now
        if self._loop_stopped is not None:
            self._blocked += now - self._loop_stopped
            self._loop_stopped = None

    def _answer(self) -> float:
        now = perf_counter()
        self._waited += now - (self._asked or now)
        self._asked, self._turn_ends = None, now + TURN
        return now

    def _begin_work(self, now: float) -> bool:
        """Whether there is an element to take."""
        current, meter = self.run.outlet.current, self.run.meter
        if current.taken >= current.size:
            return False
        coroutine = current_coroutine()
        if (worker := (id(coroutine), threading.get_ident())) != self._worker:
            meter.activities.discard(self._activity)
            self._worker, self._activity = worker, meter.activity(coroutine)
        self._activity.since, meter.in_flight = now, 1
        return True

    def _end_work(self, now: float) -> None:
        meter, outlet, since = self.run.meter, self.run.outlet, self._activity.since
        finished = outlet.taken - outlet.in_hand
        if since:
            meter.time(now - since, finished - meter.elements)
            meter.busy_seconds += now - since
            meter.elements, meter.in_flight, self._activity.since = finished, 0, 0.0

    def _loop_turned(self) -> None:
        self._loop_stopped = None

    def _start(self) -> None:
        run = self.run
        if run.runner is not None or run.closed:
            run.refuse_if_forked()
        elif on_trio():
            run.start_in_background(trio := TrioLoop())
            trio.spawn(self._close_before_trio_ends)
        else:
            run.start()

    async def _close_before_trio_ends(self) -> None:
        """Trio cancels this when its main task ends, and stays up for the users' cleanup."""
        try:
            await self.run.changed.until(lambda: self.run.closed)
        except anyio.get_cancelled_exc_class():
            self.run.end_with_loop()
            await self.aclose()
            raise

    def _refuse_if_async(self) -> None:
        require(
            self.run.closed or not (self.run.caller or isinstance(self.run.runner, asyncio.Task)),
            "this stream runs on an event loop: use async for and aclose() with it",
        )

    def _is_stuck(self) -> bool:
        """Whether to stop waiting for the run to close.

        That is only during Ctrl-C, an exit or a cancellation, and only if a function has blocked
        the background loop since this was last asked. Cleanup that is merely slow is waited for.
        """
        if isinstance(sys.exception(), Exception | GeneratorExit | None):
            return False
        stuck, self._pinged = self._pinged, True
        self.run.call_soon(lambda: setattr(self, "_pinged", False))
        return stuck and isinstance(self.run.runner, threading.Thread)

    def _stop(self) -> None:
        self._ended = self._ended or perf_counter()
        self._end_work(self._ended)
        self.run.stop()

    def _join(self) -> None:
        current = self.run.outlet.current
        current.items, current.rows = (), iter(())  # frees the elements that were not taken
        if self.run.closed and isinstance(self.run.runner, threading.Thread):
            self.run.runner.join(CLOSE_TIMEOUT)


def _is_running(task: Any) -> bool:
    if isinstance(task, asyncio.Task):
        return not task.done()
    return task is not None and task.coro.cr_frame is not None


async def _refuse_concurrent_pull() -> NoReturn:
    raise InvalidArgumentError(
        "tasks that share a stream cannot tell auto_commit what is finished: use "
        "for_each(fn, num_parallel_calls=n), or auto_commit=False with stream.commit"
    )
