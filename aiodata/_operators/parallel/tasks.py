"""Running the jobs of a parallel map on tasks."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from itertools import repeat
from time import perf_counter
from types import CoroutineType

from aiodata._checks import AUTOTUNE
from aiodata._core.calls.failures import StageFailure, unless_cancelled
from aiodata._core.calls.function import Outcome
from aiodata._core.calls.races import ReusedBufferError
from aiodata._core.concurrency.bridge import CALLER, on_caller
from aiodata._core.runtime.context import Context
from aiodata._elements.size import nbytes
from aiodata._elements.snapshot import PLAIN
from aiodata._operators.parallel.job import Job, Work
from aiodata._operators.parallel.keys import KeyQueues
from aiodata._operators.parallel.rank_limit import RankLimit
from aiodata._operators.parallel.work_queue import JOBS_PER_WORKER, WorkQueue
from aiodata.errors import WorkerError

_LONGEST_UNTOLD = 0.005  # seconds
_TIMINGS_KEPT = 8  # of the calls that are told of together, so many stand for all


class Tasks:
    """Empties `queue`, and writes each result into its slot.

    Telling of a job costs more than a quick call does. So `filled` is told once for each round of
    the loop, of the jobs that got results in it and the seconds that the calls took. While the
    queue is long and every round brings results of the usual size, it is told of several at once.
    """

    def __init__(
        self,
        ctx: Context,
        work: Work,
        keys: KeyQueues | None,
        filled: Callable[[list[Job], float], None],
        failed: Callable[[Job, Outcome], None],
    ) -> None:
        self.work = work
        self.queue: WorkQueue[Job] = WorkQueue(self._wake_worker)
        self._ctx, self._keys, self._filled, self._failed = ctx, keys, filled, failed
        self._idle: list[asyncio.Future[None]] = []  # waking a task is cheaper than starting one
        self._rounds, self._in_round = 0, False
        self._untold: list[Job] = []
        self._finished_before = 0  # how many of those finished before this round
        self._tell_by = 0.0
        self._timings: list[float] = []
        self._loop_seconds = 0.0  # of the same calls, by the clock that the tuner goes by

    def _wake_worker(self) -> None:
        while self._idle:
            if not (wake := self._idle.pop()).cancelled():
                wake.set_result(None)
                return
        limit = self.work.limit
        self._ctx.spawn(self._serve_within(limit) if limit else self._serve())

    async def _serve_within(self, limit: RankLimit) -> None:
        """It holds one of the limit's places only while it has jobs."""
        while True:
            async with limit.calls:
                await self._serve(rests=False)
            if _current_task().cancelling():
                return
            await self._next_wake()

    async def _serve(self, rests: bool = True) -> None:
        """All in one coroutine, since every step of a call passes through each that awaits it."""
        work, host, keys, on_trio = self.work, self._ctx.host, self._keys, CALLER.get()
        call, unshared, task = work.function.direct, work.function.guard.unshared, _current_task()
        clock = host.loop.time if work.width == AUTOTUNE else None
        # With retries or a timeout a task only waits for a thread, which has checked the result.
        overlaps = work.width != 1 and not work.on_threads
        with self._ctx.meter.at_work() as activity:
            now, unwaited = self._begin(), 0
            for job in self.queue.shifts():
                if job is None:
                    if not rests:
                        return
                    activity.since = 0.0
                    slots = result = element = failure = key = None  # or they would stay in memory
                    await self._next_wake()
                    now = self._begin()
                    continue
                slots, index, _ = job
                if keys:  # most keys are free, and that case is spared a call
                    try:
                        is_free = keys.turns.setdefault(key := slots.keys[index], job) is job
                    except Exception:  # which `take_turn` reports
                        is_free = False
                    if not (is_free or keys.take_turn(job)):
                        continue
                rounds, failure = self._rounds, None
                began = clock() if clock else 0.0
                activity.since = started = now
                try:
                    result, element = slots.results[index], slots.items[index]
                    if result is None:
                        result = call(element)
                    if type(result) is CoroutineType or hasattr(type(result), "__await__"):
                        result = await (on_caller(result) if on_trio else result)
                    if result is not element and type(result) not in PLAIN:
                        holder, result = [result], None  # a variable that held it would cost a copy
                        result = unshared(holder.pop(), element, started if overlaps else None)
                    slots.results[index] = result
                except BaseException as error:
                    failure = _outcome_of(error)
                if task.cancelling():  # the function swallowed it
                    return
                now = perf_counter()
                self._timings.append(now - started)
                if clock:
                    self._loop_seconds += clock() - began
                if not self._in_round:
                    self._watch_round()
                if failure:
                    self.tell()
                    self._failed(job, failure)
                else:
                    self._untold.append(job)
                    if keys and keys.waiting:
                        keys.pass_turn(slots, index, by_worker=True)
                    elif keys:
                        del keys.turns[key]
                if self._rounds != rounds:
                    continue
                # The call never waited. With a long queue, errors and large results would pile up.
                unwaited += 1
                is_late = now > host.turn_ends
                if is_late or (not unwaited % JOBS_PER_WORKER and self.queue.is_long()):
                    activity.since = 0.0
                    await (host.give_way() if is_late else asyncio.sleep(0))
                    now = self._begin()

    def _next_wake(self) -> asyncio.Future[None]:
        self._idle.append(wake := self._ctx.host.loop.create_future())
        return wake

    def _begin(self) -> float:
        self._watch_round()
        return perf_counter()

    def _watch_round(self) -> None:
        if not self._in_round:
            self._in_round = True
            self._ctx.host.loop.call_soon(self._end_round)

    def _end_round(self) -> None:
        self._rounds, self._in_round = self._rounds + 1, False
        if not self._finished_before:
            self._tell_by = perf_counter() + _LONGEST_UNTOLD
        if self._may_put_off():
            self._finished_before = len(self._untold)
            self._watch_round()
        else:
            self.tell()

    def _may_put_off(self) -> bool:
        if len(self._untold) == self._finished_before or not self.queue.is_long():
            return False
        slots, index, _ = self._untold[-1]
        expected = self._ctx.resources.memory.last_bytes.get(self._ctx.meter, 0)
        with suppress(Exception):  # `filled` weighs it again, and reports that
            return perf_counter() < self._tell_by and nbytes(slots.results[index]) <= 2 * expected
        return False

    def catch_up(self) -> None:
        if not self.queue.is_long():
            self.tell()

    def tell(self) -> None:
        if self._timings or self._untold:
            jobs, timings, seconds = self._untold, self._timings, self._loop_seconds
            self._untold, self._timings, self._loop_seconds = [], [], 0.0
            self._finished_before = 0
            step = len(timings) // _TIMINGS_KEPT or 1
            self._ctx.meter.timings.extend(zip(timings[::step], repeat(step)))
            self._filled(jobs, seconds if self.work.width == AUTOTUNE else sum(timings))


def _current_task() -> asyncio.Task[None]:
    task = asyncio.current_task()
    assert task is not None
    return task


def _outcome_of(error: BaseException) -> Outcome:
    if isinstance(error, StageFailure):
        return Outcome([], error.error, fatal=True)
    fatal = isinstance(error, ReusedBufferError | WorkerError)
    return Outcome([], unless_cancelled(error), fatal=fatal)
