"""The flow of a parallel map: input is cut into jobs, which run, and leave as chunks."""

import math
from functools import partial

from aiodata._core.calls.failures import Ending, ending_of, is_end, unless_cancelled
from aiodata._core.calls.function import Outcome, UserFunction, resolved
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, Position, joined
from aiodata._core.resume.ledger import Entries, Entry
from aiodata._core.runtime.calls import skip_or_raise
from aiodata._core.runtime.context import Context, Input
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._operators.parallel.backlog import Backlog
from aiodata._operators.parallel.dispatcher import Dispatcher
from aiodata._operators.parallel.job import ONE_RESULT, Job, Work, cut
from aiodata._operators.parallel.keys import KeyQueues
from aiodata._operators.parallel.order import Order
from aiodata._operators.parallel.window import Window


class Scheduler:
    """One task feeds the workers as far as the window allows, and `map` passes their results on."""

    def __init__(
        self, ctx: Context, work: Work, order: Order, capacity: int | None, key: UserFunction | None
    ) -> None:
        self._ctx, self._order = ctx, order
        self._key, self._keys = key and key.direct, KeyQueues()
        self._dispatcher = Dispatcher(ctx, work, self._finish)
        self._window = Window(ctx, self._dispatcher, capacity, keyed=key is not None)
        self._backlog = Backlog(self._window)
        self._end = math.inf  # the number of the element whose call ended the data
        self._ending: Ending | None = None  # what to raise once all results have left
        self._progress = Signal()

    async def map(self, entries: Entries, source: Input, on_error: UserFunction | None) -> Chunks:
        self._ctx.spawn(self._feed(entries, source))
        try:
            while job := await self._next_job():
                if job.outcome is ONE_RESULT:
                    yield self._single_results()
                    continue
                assert job.outcome is not None
                results, error = job.outcome.results, job.outcome.error
                position = self._leave(job)
                if not job.entry.chunk.size:
                    yield job.entry.chunk.moved_to(partial(position, 0))
                elif results:
                    yield Chunk(
                        results, position, None, job.origins and job.origins[: len(results)]
                    )
                if error is not None:
                    if job.outcome.fatal:
                        raise error
                    if not is_end(error):
                        items = job.entry.chunk.items[job.start : job.stop]
                        inputs = Chunk(items, position, None, job.origins)
                        failed = inputs.slice(len(results), job.size)
                        index = job.number + len(results)
                        yield await skip_or_raise(self._ctx, failed, index, error, on_error)
                        self._pass_turns([job])  # only now, since the error might have been final
            if self._ending not in (None, StopAsyncIteration):
                raise self._ending
        finally:
            self._dispatcher.close()
            self._backlog.close()
            self._window.close()

    # Taking in

    async def _feed(self, entries: Entries, source: Input) -> None:
        window = self._window
        try:
            while await self._has_room():
                source.want(math.prod(window.vacancy()))
                entry = await anext(entries)
                if not entry.chunk.size:
                    self._pass_through(entry)
                window.note_input(entry.chunk)
                start = 0
                while start < entry.chunk.size and await self._has_room():
                    count, size = window.vacancy()
                    stop = min(start + count * size, entry.chunk.size)
                    await self._admit(cut(entry, start, stop, size))
                    start = stop
        except BaseException as error:
            ending = ending_of(error)
            self._ending = self._ending or ending
            self._progress.notify()
        finally:
            await source.aclose()  # here, since a user's generator may have to close where it ran

    async def _has_room(self) -> bool:
        """Wait for room. False if a call has ended the data."""
        await self._window.until_vacant()
        return self._end == math.inf

    async def _admit(self, jobs: list[Job]) -> None:
        self._window.add(jobs)
        self._order.add(jobs)
        if self._key is None:
            self._dispatcher.submit(jobs)
            return
        starting: list[Job] = []
        for job in jobs:
            try:
                label = self._key(job.entry.chunk.items[job.start])
                if hasattr(type(label), "__await__"):
                    self._dispatcher.submit(starting)
                    starting = []
                    label = await resolved(label)
                if self._keys.join(job, label):
                    starting.append(job)
            except BaseException as error:
                self._finish([job], Outcome([], unless_cancelled(error)))
        self._dispatcher.submit(starting)

    def _pass_through(self, entry: Entry) -> None:
        job = Job(entry, 0, 0, entry.number, Outcome([]))
        if entry.chunk.failure is not None:
            self._window.add([job])
        self._order.add_empty(job)
        self._progress.notify()

    # Finishing

    def _finish(self, jobs: list[Job], outcome: Outcome) -> None:
        first, results = jobs[0], outcome.results
        if outcome.error is None and len(results) == len(jobs):
            for job, result in zip(jobs, results, strict=True):
                job.outcome, job.result = ONE_RESULT, result
        else:
            first.outcome = outcome
        if results:
            self._window.weigh(jobs, results)
        if len(results) < first.size:
            self._stop_early(first, outcome)
        self._order.finish(jobs)
        if results:
            self._pass_turns(jobs)
            if not self._backlog.fits():
                self._postpone_waiting()
        self._start_backlog()
        self._progress.notify()
        self._window.changed.notify()

    def _stop_early(self, job: Job, outcome: Outcome) -> None:
        """Note an end of the data, and leave the elements that were not tried to new jobs."""
        done, error = job.start + len(outcome.results), outcome.error
        if error is not None and is_end(error):
            self._order.keep(job, done)
            if job.entry.number + done < self._end:
                self._end, self._ending = job.entry.number + done, ending_of(error)
        if (tried := done + (error is not None)) < job.stop:
            rest = cut(job.entry, tried, job.stop, self._window.job_size())
            rest[0].begun, rest[0].key = outcome.pending, job.key
            self._window.split(job, rest)
            self._backlog.add(rest)

    def _pass_turns(self, jobs: list[Job]) -> None:
        if self._key is not None:
            self._backlog.add(self._keys.pass_turns(jobs))

    def _postpone_waiting(self) -> None:
        """Take back the jobs that have not begun, which were admitted at a smaller size."""
        for job in self._dispatcher.withdraw():
            if job.size > 2 * self._window.job_size():
                self._finish([job], Outcome([]))  # which cuts it into smaller jobs
            else:
                self._backlog.add([job])

    def _start_backlog(self) -> None:
        if self._backlog.elements:
            self._dispatcher.submit(self._backlog.take(self._end), urgent=True)

    # Passing on

    async def _next_job(self) -> Job | None:
        while True:
            self._start_backlog()
            await self._progress.until(lambda: self._order.peek() or self._is_over())
            job = self._order.peek()
            if job is None or not self._is_past_end(job):
                return job
            self._leave(job)

    def _single_results(self) -> Chunk:
        """The next job's one result, and those after it if downstream takes several at once."""
        # Each chunk takes rounds of the loop to deliver, and in those every worker may finish.
        wanted, window = self._ctx.demand(), self._window
        if window.capacity is None and wanted > 1:
            wanted = max(wanted, window.elements)
        most = min(wanted, chunk_capacity(window.element_bytes))
        jobs, position = self._order.pop_single(most, self._end)
        window.remove(jobs)
        results = [job.result for job in jobs]
        origins = [known[job.start] for job in jobs if (known := job.entry.chunk.origins)]
        return Chunk(results, position, None, joined(origins, len(results)))

    def _leave(self, job: Job) -> Position:
        self._window.remove([job])
        return self._order.pop(job)

    def _is_past_end(self, job: Job) -> bool:
        return job.number > self._end

    def _is_over(self) -> bool:
        return self._ending is not None and all(map(self._is_past_end, self._window.jobs))
