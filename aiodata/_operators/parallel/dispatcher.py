"""Running the jobs of a parallel map on a fixed or tuned number of tasks or threads."""

from collections.abc import Callable
from functools import partial
from itertools import islice
from time import thread_time

from aiodata._checks import AUTOTUNE
from aiodata._core.calls.function import Outcome, discard
from aiodata._core.concurrency.signals import call_on
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._operators.parallel.executors import Executor
from aiodata._operators.parallel.job import Job, Work, abandon, cut, merged
from aiodata._operators.parallel.keys import KeyQueues
from aiodata._operators.parallel.tasks import Tasks
from aiodata._operators.parallel.tuner import MOST_TASKS, MOST_THREADS, Tuner
from aiodata._operators.parallel.work_queue import WorkQueue

_JOB_SECONDS = 0.04  # of work for each trip to a thread or a process
_GIL_REMEDY = 'its function holds the GIL: pass executor="process"'
_FIRST_TASKS = 8


class _IdleTuners(dict[bool, Tuner]):
    """Those of a stage's closed dispatchers, by `Work.on_threads`."""


class Dispatcher:
    """Tells, on the loop, of each job that was submitted.

    `filled` takes the jobs whose results tasks have put in their slots, and `stopped` any other.

    Each lap of a `repeat` and each dataset of a `flat_map` has a dispatcher of its own. One may be
    too short to finish a trial, so it leaves its tuner to the next.
    """

    def __init__(
        self,
        ctx: Context,
        work: Work,
        keys: KeyQueues | None,
        filled: Callable[[list[Job]], None],
        stopped: Callable[[Job, Outcome], None],
    ) -> None:
        self.width = work.width
        self.job_size = (work.executor and work.function.least_group) or 1
        self._ctx, self.work, self._filled, self._stopped = ctx, work, filled, stopped
        self._closed, self._began_on_threads = False, work.executor is not None
        self._keys = keys
        self._tuner: Tuner | None = None
        self._usual_remedy = ctx.meter.remedy
        self._tasks = Tasks(ctx, work, keys, self._finish_round, self._finish)
        thread_worker = partial(self._thread_worker, work.executor)
        threads = work.limit or ctx.resources.threads
        self._threads: WorkQueue[Job] = WorkQueue(partial(threads.submit, thread_worker))
        self._choose_workers(work)

    def submit(self, jobs: list[Job], urgent: bool = False, by_worker: bool = False) -> None:
        if urgent and self._began_on_threads and not self.work.executor:  # a task takes one element
            jobs = [single for job in jobs for single in cut(*job, 1)]
        queue = self._threads if self.work.executor else self._tasks.queue
        if self._keys and not urgent:  # an urgent job has its turn
            # A thread cannot ask for a turn, and an idle task is not woken only to be refused one.
            wanted, unasked = None if self.work.executor else queue.idle_workers(), iter(jobs)
            jobs = list(islice(filter(self._keys.take_turn, unasked), wanted))
            jobs += unasked
        queue.submit(jobs, urgent, by_worker)

    def catch_up(self) -> None:
        """Tell now of what has finished, if the tasks will soon need more jobs."""
        self._tasks.catch_up()

    def withdraw(self) -> list[Job]:
        """Take back the jobs that have not begun. Each first asks for its turn, while in order."""
        jobs = self._empty_queues()
        return list(filter(self._keys.take_turn, jobs)) if self._keys else jobs

    def close(self) -> None:
        """Start nothing more, and report nothing more."""
        self._closed = True
        if self._tuner:
            self._ctx.site.kept(_IdleTuners)[self.work.on_threads] = self._tuner
        abandon(self._empty_queues())

    def _empty_queues(self) -> list[Job]:
        return self._threads.withdraw() + self._tasks.queue.withdraw()

    def _choose_workers(self, work: Work) -> None:
        self.work = self._tasks.work = work
        if work.width == AUTOTUNE:
            self._tuner = self._take_tuner(work.on_threads)
            self._advise(self._tuner)
        self._resize()

    def _take_tuner(self, on_threads: bool) -> Tuner:
        meter, cpus = self._ctx.meter, self._ctx.resources.cpus
        if tuner := self._ctx.site.kept(_IdleTuners).pop(on_threads, None):
            tuner.restart_round()
            return tuner
        first, ceiling = (cpus, MOST_THREADS) if on_threads else (_FIRST_TASKS, MOST_TASKS)
        return Tuner(max(first, meter.parallelism), ceiling, cpus, thread_time)

    def _advise(self, tuner: Tuner) -> None:
        gil_bound = tuner.holds_gil and self.work.shares_gil
        self._ctx.meter.remedy = _GIL_REMEDY if gil_bound else self._usual_remedy

    def _resize(self) -> None:
        self.width = self._tuner.width if self._tuner else self.work.width
        self._ctx.meter.parallelism = self.width
        self._tasks.queue.resize(self.width)
        self._threads.resize(self.width)

    def _thread_worker(self, executor: Executor | None) -> None:
        assert executor is not None
        for job in self._threads:
            call_on(self._ctx.host.loop, self._finish, job, self._run(job, executor))

    def _run(self, job: Job, executor: Executor) -> Outcome:
        try:
            slots, start, stop = job
            items = slots.items if stop - start == slots.size else slots.items[start:stop]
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
            self._measure(outcome, len(outcome.results), 1)
            self._stopped(job, outcome)
        except Exception as error:  # the loop would only log it, and the job would never leave
            self._ctx.resources.report(error)

    def _finish_round(self, jobs: list[Job], seconds: float) -> None:
        if not self._closed:
            try:
                self._measure(Outcome([], seconds=seconds), len(jobs), len(jobs))
                if jobs:
                    self._filled(merged(jobs))
            except Exception as error:
                self._ctx.resources.report(error)

    def _measure(self, outcome: Outcome, count: int, jobs: int) -> None:
        ctx, tuner = self._ctx, self._tuner
        seconds, cpu_seconds = outcome.seconds, outcome.cpu_seconds
        ctx.meter.busy_seconds += seconds
        ctx.meter.saturated_seconds += max(
            seconds / (self.width * ctx.scope.parallel_copies), cpu_seconds / ctx.resources.cpus
        )
        if count and self.work.executor:
            ctx.meter.time(seconds, count, outcome.slow_calls)
            fitting = int(_JOB_SECONDS * count / max(seconds, 1e-9))
            function = self.work.function
            grown = max(function.group_growth * count, self.job_size)
            self.job_size = max(1, min(fitting, grown, function.largest_group, CHUNK_ELEMENTS))
        if tuner is not None:
            tuner.record(ctx.host.loop.time(), count, seconds, cpu_seconds, jobs)
            if tuner.width != self.width:
                self._resize()
            self._advise(tuner)
