"""Running the jobs of a parallel map on a fixed or tuned number of tasks or threads."""

import asyncio
from collections.abc import Callable
from functools import partial
from time import perf_counter, thread_time
from typing import NamedTuple

from aiodata._calls.failures import StageFailure, unless_cancelled
from aiodata._calls.function import Outcome, UserFunction, discard
from aiodata._calls.history import ReusedBufferError
from aiodata._checks import AUTOTUNE
from aiodata._concurrency.bridge import on_caller
from aiodata._concurrency.signals import call_on
from aiodata._monitor.activity import Activity
from aiodata._parallel.executors import Executor
from aiodata._parallel.job import Job
from aiodata._parallel.rank_limit import RankLimit
from aiodata._parallel.tuner import MOST_TASKS, MOST_THREADS, Tuner
from aiodata._parallel.work_queue import WorkQueue
from aiodata._runtime.context import Context
from aiodata.errors import WorkerError

_JOB_SECONDS = 0.04  # of work for each trip to a thread or a process
_LARGEST_JOB = 1024
_FIRST_TASKS = 8


class Work(NamedTuple):
    """What a parallel map runs, and where."""

    function: UserFunction
    executor: Executor | None  # None for tasks on the loop
    width: int  # how many calls run at once, or AUTOTUNE
    on_threads: bool  # a call occupies a thread, even if a task makes it
    limit: RankLimit | None = None  # on the calls of all partitions together


class Dispatcher:
    """Calls `finished(job, outcome)` on the loop for each job submitted."""

    def __init__(self, ctx: Context, work: Work, finished: Callable[[Job, Outcome], None]) -> None:
        self.width = work.width
        self.job_size = 1
        self._ctx, self.work, self._finished = ctx, work, finished
        self._closed = False
        self._tuner: Tuner | None = None
        task_worker = self._limited_task_worker if work.limit else self._task_worker
        self._tasks: WorkQueue[Job] = WorkQueue(lambda: ctx.spawn(task_worker()))
        thread_worker = partial(self._thread_worker, work.executor)
        threads = work.limit or ctx.resources.threads
        self._threads: WorkQueue[Job] = WorkQueue(partial(threads.submit, thread_worker))
        self._choose_workers(work)

    def submit(self, jobs: list[Job], urgent: bool = False) -> None:
        (self._threads if self.work.executor else self._tasks).submit(jobs, urgent)

    def withdraw(self) -> list[Job]:
        """Take back the jobs that have not begun."""
        return self._threads.withdraw() + self._tasks.withdraw()

    def close(self) -> None:
        """Start nothing more, and report nothing more."""
        self._closed = True
        for job in self.withdraw():
            discard(job.begun)

    def _choose_workers(self, work: Work) -> None:
        self.work, cpus = work, self._ctx.resources.cpus
        if work.width == AUTOTUNE:
            first, ceiling = (cpus, MOST_THREADS) if work.on_threads else (_FIRST_TASKS, MOST_TASKS)
            self._tuner = Tuner(max(first, self._ctx.meter.parallelism), ceiling, cpus, thread_time)
        self._resize()

    def _resize(self) -> None:
        self.width = self._tuner.width if self._tuner else self.work.width
        self._ctx.meter.parallelism = self.width
        self._tasks.resize(self.width)
        self._threads.resize(self.width)

    async def _limited_task_worker(self) -> None:
        assert self.work.limit is not None
        async with self.work.limit.calls:
            await self._task_worker()

    async def _task_worker(self) -> None:
        with self._ctx.meter.at_work() as activity:
            await self._run_on_task(activity)

    async def _run_on_task(self, activity: Activity) -> None:
        host, function, task = self._ctx.host, self.work.function, asyncio.current_task()
        # With retries or a timeout a task only waits for a thread, which has checked the result.
        caller = None if self.work.width == 1 or self.work.on_threads else task
        timings = self._ctx.meter.timings
        for job in self._tasks:
            begun, job.begun = job.begun, None
            started, rounds = host.loop.time(), host.watch_rounds()
            activity.since = perf_counter()
            try:
                element = job.entry.chunk.items[job.start]
                result = begun or function(element)
                if hasattr(type(result), "__await__"):
                    result = await on_caller(result)
                outcome = Outcome([result])
                del result  # the guard counts references
                function.guard.protect(outcome.results, element, caller)
            except StageFailure as failure:
                outcome = Outcome([], failure.error, fatal=True)
            except (ReusedBufferError, WorkerError) as error:
                outcome = Outcome([], error, fatal=True)
            except BaseException as error:
                outcome = Outcome([], unless_cancelled(error))
            if task is not None and task.cancelling():  # the function swallowed it
                return
            outcome.seconds = host.loop.time() - started
            timings.append(((now := perf_counter()) - activity.since, 1))
            activity.since = 0.0
            self._finish(job, outcome)
            if host.rounds == rounds and now > host.turn_ends:  # it never waited
                await host.give_way()

    def _thread_worker(self, executor: Executor | None) -> None:
        assert executor is not None
        for job in self._threads:
            call_on(self._ctx.host.loop, self._finish, job, self._run(job, executor))

    def _run(self, job: Job, executor: Executor) -> Outcome:
        try:
            items = job.entry.chunk.items[job.start : job.stop]
            with self._ctx.meter.at_work():
                outcome = executor.call_each(items, 2 * _JOB_SECONDS)
        except BaseException as error:
            return Outcome([], error, fatal=True)
        if self._closed:
            discard(outcome.pending)
        return outcome

    def _finish(self, job: Job, outcome: Outcome) -> None:
        if self._closed:
            discard(outcome.pending)
            return
        if outcome.pending is not None and self.work.executor:
            # The function is async after all.
            self.job_size = 1
            self._choose_workers(self.work._replace(executor=None, on_threads=False))
        try:
            self._measure(outcome)
            self._finished(job, outcome)
        except Exception as error:  # the loop would only log it, and the job would never leave
            self._ctx.resources.report(error)

    def _measure(self, outcome: Outcome) -> None:
        ctx, count, tuner = self._ctx, len(outcome.results), self._tuner
        ctx.meter.busy_seconds += outcome.seconds
        saturated = outcome.seconds / (self.width * ctx.scope.parallel_copies)
        if outcome.cpu_seconds:
            saturated = max(saturated, outcome.cpu_seconds / ctx.resources.cpus)
        ctx.meter.saturated_seconds += saturated
        if count and self.work.executor:
            ctx.meter.time(outcome.seconds, count, outcome.slow_calls)
            fitting = int(_JOB_SECONDS * count / max(outcome.seconds, 1e-9))
            self.job_size = max(1, min(fitting, max(2 * count, self.job_size), _LARGEST_JOB))
        if tuner is not None:
            tuner.record(ctx.host.loop.time(), count, outcome.seconds, outcome.cpu_seconds)
            if tuner.width != self.width:
                self._resize()
            if tuner.holds_gil:
                ctx.meter.remedy = 'its function holds the GIL: pass executor="process"'
