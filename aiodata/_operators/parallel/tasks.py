"""Running the jobs of a parallel map on tasks.

Each job makes one call. One that was cut for a thread, before the function turned out to be async,
leaves its other elements to new jobs.
"""

import asyncio
from time import perf_counter

from aiodata._core.calls.failures import StageFailure, unless_cancelled
from aiodata._core.calls.function import Outcome
from aiodata._core.calls.races import ReusedBufferError
from aiodata._core.concurrency.bridge import on_caller
from aiodata._core.monitor.activity import Activity
from aiodata._core.runtime.context import Context
from aiodata._operators.parallel.job import Job, OnFinished, Work
from aiodata._operators.parallel.work_queue import WorkQueue
from aiodata.errors import WorkerError


class Tasks:
    """Empties `queue`, and tells `finished` how the jobs went.

    Telling costs more than a quick call does. So the first call that ends in a round of the
    loop is told at once, and the others together, after that round. An unfinished job goes alone.
    """

    def __init__(self, ctx: Context, work: Work, finished: OnFinished) -> None:
        self.work = work
        self.queue: WorkQueue[Job] = WorkQueue(self._wake_worker)
        self._ctx, self._finished = ctx, finished
        self._idle: list[asyncio.Future[None]] = []  # waking a task is cheaper than starting one
        self._has_told = False  # in this round of the loop
        self._untold: list[Job] = []
        self._outcome = Outcome([])  # of all the untold jobs

    def _wake_worker(self) -> None:
        while self._idle:
            if not (wake := self._idle.pop()).cancelled():
                wake.set_result(None)
                return
        self._ctx.spawn(self._serve())

    async def _serve(self) -> None:
        task = asyncio.current_task()
        assert task is not None
        with self._ctx.meter.at_work() as activity:
            while True:
                activity.since = 0.0
                if self.work.limit is None:
                    await self._call_each(task, activity)
                else:
                    async with self.work.limit.calls:
                        await self._call_each(task, activity)
                if task.cancelling():
                    return
                self._idle.append(wake := self._ctx.host.loop.create_future())
                await wake

    async def _call_each(self, task: asyncio.Task[None], activity: Activity) -> None:
        work, host = self.work, self._ctx.host
        timings = self._ctx.meter.timings
        call, unshared, clock = work.function.direct, work.function.guard.unshared, host.loop.time
        # With retries or a timeout a task only waits for a thread, which has checked the result.
        overlaps = work.width != 1 and not work.on_threads
        for job in self.queue:
            begun, job.begun = job.begun, None
            started, rounds = clock(), host.watch_rounds()
            activity.since = perf_counter()
            try:
                element = job.entry.chunk.items[job.start]
                results = [begun or call(element)]
                if hasattr(type(results[0]), "__await__"):
                    results[0] = await on_caller(results[0])
                began = activity.since if overlaps else None
                outcome = Outcome([unshared(results.pop(), element, began)])
            except StageFailure as failure:
                outcome = Outcome([], failure.error, fatal=True)
            except (ReusedBufferError, WorkerError) as error:
                outcome = Outcome([], error, fatal=True)
            except BaseException as error:
                outcome = Outcome([], unless_cancelled(error))
            if task.cancelling():  # the function swallowed it
                return
            outcome.seconds = clock() - started
            now = perf_counter()
            timings.append((now - activity.since, 1))
            activity.since = 0.0
            if self._has_told and len(outcome.results) == job.size:
                self._untold.append(job)
                self._outcome.results += outcome.results
                self._outcome.seconds += outcome.seconds
            else:
                self._tell(job, outcome)
            if host.rounds == rounds and now > host.turn_ends:  # it never waited
                await host.give_way()

    def _tell(self, job: Job, outcome: Outcome) -> None:
        if not self._has_told:
            self._has_told = True
            self._ctx.host.loop.call_soon(self._end_round)
        self._tell_untold()
        self._finished([job], outcome)

    def _end_round(self) -> None:
        self._has_told = False
        self._tell_untold()

    def _tell_untold(self) -> None:
        if self._untold:
            jobs, self._untold = self._untold, []
            outcome, self._outcome = self._outcome, Outcome([])
            self._finished(jobs, outcome)
