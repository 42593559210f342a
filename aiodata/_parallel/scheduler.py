"""Which elements a parallel map starts, and in what order it passes their results on."""

import asyncio
import heapq
import math
from collections import deque
from collections.abc import Awaitable
from contextlib import suppress
from functools import partial
from typing import Any

from aiodata._calls.failures import Ending, ending_of, is_end
from aiodata._calls.function import Outcome, UserFunction, discard
from aiodata._checks import AUTOTUNE
from aiodata._concurrency.signals import Signal
from aiodata._elements.size import items_nbytes, nbytes, row_nbytes
from aiodata._parallel.dispatcher import Dispatcher, Job, Work
from aiodata._plan.chunk import Chunk, Chunks, Position, State
from aiodata._resume.ledger import Entries, Entry, Ledger
from aiodata._runtime.calls import skip_or_raise
from aiodata._runtime.context import Context, Input
from aiodata._runtime.pace import chunk_capacity

_JOBS_PER_WORKER = 4  # so that one slow element does not idle the other workers
_JOB_BYTES = 16 << 20  # or a quick function with large results would fill the memory limit
_FIRST_RESULT_SECONDS = 0.5  # after each such wait for a first result, twice as many calls run


def job_bytes(ctx: Context, width: int) -> int:
    """The bytes of results at which a job stops, so that all open jobs fit the stage's memory."""
    workers = ctx.resources.cpus if width == AUTOTUNE else width
    return min(_JOB_BYTES, ctx.resources.memory.share() // (2 * _JOBS_PER_WORKER * workers))


class Scheduler:
    """Jobs leave in the order that they came, or with a `ledger` in the order that they finish."""

    def __init__(self, ctx: Context, work: Work, capacity: int | None, ledger: Ledger | None):
        self._ctx, self._capacity, self._ledger = ctx, capacity, ledger
        self._dispatcher = Dispatcher(ctx, work, self._finish)
        self._open: set[Job] = set()  # not yet passed on, less those that only move the position
        self._leaving: deque[Job] = deque()
        self._postponed: list[tuple[int, int, Job]] = []  # a heap of open jobs that await memory
        self._elements = self._postponed_elements = 0
        self._memory, self._job_bytes = ctx.resources.memory, job_bytes(ctx, work.width)
        self._input_bytes = 0
        self._element_bytes = self._memory.last_bytes.get(ctx.meter, 0)  # an input and its result
        self._assumed_bytes = self._memory.assumed_bytes  # until a result has been seen
        self._end = math.inf  # the number of the element whose call ended the data
        self._input_ending: Ending | None = None
        self._room, self._progress = Signal(), Signal()

    async def map(self, entries: Entries, source: Input, on_error: UserFunction | None) -> Chunks:
        self._memory.join(self._ctx.meter)
        self._ctx.spawn(self._feed(entries, source))
        try:
            while job := await self._next_job():
                if job.is_one_result():
                    yield self._with_those_ready(job)
                    continue
                number, chunk, outcome = job.number, self._inputs_of(job), job.outcome
                assert outcome is not None
                if not chunk.size:
                    yield chunk
                start = len(outcome.results)
                if start:
                    yield chunk.slice(0, start).replace(outcome.results)
                if job.fatal is not None:
                    raise job.fatal
                if outcome.error is not None and number + start < self._end:
                    failed, index = chunk.slice(start, start + 1), number + start
                    yield await skip_or_raise(self._ctx, failed, index, outcome.error, on_error)
                elif outcome.error is not None:
                    self._input_ending = ending_of(outcome.error)
            assert self._input_ending is not None
            if self._input_ending is not StopAsyncIteration:
                raise self._input_ending
        finally:
            self._dispatcher.close()
            self._memory.leave(self._ctx.meter)
            while self._postponed:
                discard(self._postponed.pop()[-1].begun)
            for job in list(self._open):
                self._leave(job)

    async def _feed(self, entries: Entries, source: Input) -> None:
        try:
            while True:
                await self._until_room()
                source.want(math.prod(self._vacancy()))
                entry = await anext(entries)
                if not entry.chunk.size:
                    self._pass_through(entry)
                start, self._input_bytes = 0, row_nbytes(entry.chunk.items) or self._input_bytes
                while start < entry.chunk.size:
                    await self._until_room()
                    jobs, size = self._vacancy()
                    stop = min(start + jobs * size, entry.chunk.size)
                    self._admit(entry, start, stop, size)
                    start = stop
        except BaseException as error:
            ending = ending_of(error)
            if self._end == math.inf:
                self._input_ending = ending
            self._progress.notify()
        finally:
            await source.aclose()  # here, since a user's generator may have to close where it ran

    async def _until_room(self) -> None:
        # A first call that is slow, or waits for another call, must not hold up the rest for good.
        while not self._element_bytes and self._elements >= self._affordable():
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_RESULT_SECONDS):
                    await self._room.until(lambda: self._element_bytes or not self._elements)
                    break
            self._assumed_bytes = self._memory.share(self._ctx.meter) // (2 * self._affordable())
        await self._room.until(lambda: self._vacancy()[0] > 0)

    def _affordable(self) -> int:
        """How many elements fit in the stage's memory."""
        size = self._element_bytes or self._assumed_bytes or 1
        return max(1, self._memory.share(self._ctx.meter) // size)

    def _job_size(self) -> int:
        return min(self._dispatcher.job_size, chunk_capacity(self._element_bytes, self._job_bytes))

    def _vacancy(self) -> tuple[int, int]:
        """How many jobs may start now, and how many elements each may have."""
        width = self._dispatcher.width
        size = min(self._job_size(), chunk_capacity(self._input_bytes))
        most = min(self._capacity or _JOBS_PER_WORKER * width * size, self._affordable())
        if not self._element_bytes:
            most = min(most, width)
        size = max(1, min(size, most // (2 * width)))
        # A failure that is passing through takes the place of an element.
        taken = max(self._elements, len(self._open))
        jobs = max(0, most - taken) // size if self._open else max(1, most // size)
        return (0 if self._end < math.inf else jobs), size

    def _admit(self, entry: Entry, start: int, stop: int, size: int) -> None:
        jobs = self._open_jobs(entry, start, stop, size)
        self._count(stop - start)
        if self._ledger is None:
            self._leaving += jobs
        else:
            self._ledger.frontier = entry.state_after(stop)
        self._dispatcher.submit(jobs)

    def _pass_through(self, entry: Entry) -> None:
        if self._leaving and self._leaving[-1] not in self._open:
            self._leaving.pop()  # it only moved the position, and this one moves it further
        job = Job(entry, 0, 0, outcome=Outcome([]))
        if entry.chunk.failure is not None:
            self._open.add(job)
        if self._ledger is not None:
            self._ledger.frontier = entry.chunk.end
        self._leaving.append(job)
        self._progress.notify()

    def _open_jobs(self, entry: Entry, start: int, stop: int, size: int) -> list[Job]:
        jobs = [Job(entry, first, min(first + size, stop)) for first in range(start, stop, size)]
        if self._ledger is not None:
            for job in jobs:
                numbers = range(job.number, entry.number + job.stop)
                job.hold = self._ledger.hold(entry.state_after(job.start), numbers)
        self._open.update(jobs)
        return jobs

    def _finish(self, job: Job, outcome: Outcome) -> None:
        count, failed = len(outcome.results), outcome.error is not None
        if outcome.error is not None and is_end(outcome.error):
            self._end = min(self._end, job.number + count)
            if self._ledger is not None:  # never released, so a restore meets the same end
                self._ledger.hold(job.entry.state_after(job.start + count), [job.number + count])
        if count:
            job.nbytes = items_nbytes(outcome.results)
            latest = nbytes(outcome.results[-1]) if count > 1 else 0
            size = max(job.nbytes // count, latest) + self._input_bytes + 1
            self._element_bytes = max(size, (size + 7 * self._element_bytes) // 8)
            self._memory.last_bytes[self._ctx.meter] = self._element_bytes
            self._ctx.meter.buffered_bytes += job.nbytes
        if job.start + count + failed < job.stop:
            self._postpone_rest(job, job.start + count + failed, outcome.pending)
        job.outcome = outcome
        if self._ledger is not None:
            self._leaving.append(job)
        if count and self._elements - self._postponed_elements > self._affordable():
            for waiting in self._dispatcher.withdraw():  # they were admitted at a smaller size
                if waiting.stop - waiting.start > 2 * self._job_size():
                    self._finish(waiting, Outcome([]))  # which cuts it into smaller jobs
                else:
                    self._postpone(waiting)
        self._start_postponed()
        self._progress.notify()
        self._room.notify()

    def _postpone_rest(self, job: Job, start: int, begun: Awaitable[Any] | None) -> None:
        job.rest = self._open_jobs(job.entry, start, job.stop, self._job_size())
        job.stop, job.rest[0].begun = start, begun
        for later in job.rest:
            self._postpone(later)

    def _postpone(self, job: Job) -> None:
        heapq.heappush(self._postponed, (job.number, id(job), job))
        self._postponed_elements += job.stop - job.start

    def _start_postponed(self) -> None:
        """Start those that fit in memory, and any without which no result could be passed on."""
        jobs = []
        while self._postponed and (job := self._postponed[0][-1]).number < self._end:
            started, size = self._elements - self._postponed_elements, job.stop - job.start
            is_next = bool(self._leaving) and self._leaving[0] is job
            past_end = self._end < math.inf  # results beyond it are never passed on to make room
            if started and started + size > self._affordable() and not (is_next or past_end):
                break
            jobs.append(heapq.heappop(self._postponed)[-1])
            self._postponed_elements -= size
        if jobs:
            self._dispatcher.submit(jobs, urgent=True)

    async def _next_job(self) -> Job | None:
        while True:
            self._start_postponed()
            await self._progress.until(lambda: self._head_is_done() or self._is_over())
            if not self._head_is_done():
                return None
            job = self._leaving.popleft()
            self._leave(job)
            if job.number <= self._end:
                return job

    def _with_those_ready(self, job: Job) -> Chunk:
        """A job's single result, joined by the next ones if downstream takes several at once."""
        # Each chunk takes rounds of the loop to deliver, and in those every worker may finish.
        wanted = self._ctx.demand()
        if self._capacity is None and wanted > 1:
            wanted = max(wanted, self._elements)
        jobs, leaving = [job], self._leaving
        for _ in range(min(wanted, chunk_capacity(self._element_bytes)) - 1):
            if not (leaving and leaving[0].is_one_result() and leaving[0].number <= self._end):
                break
            jobs.append(leaving.popleft())
            self._leave(jobs[-1])
        results = [job.outcome.results[0] for job in jobs if job.outcome]
        if self._ledger is None:
            positions = [job.entry.chunk.position for job in jobs]
            return Chunk(results, partial(_nth, positions, [job.stop for job in jobs]))
        positions = [self._ledger.release(job.hold) for job in jobs if job.hold]
        return Chunk(results, partial(_nth, positions, [1] * len(jobs)))

    def _head_is_done(self) -> bool:
        return bool(self._leaving) and self._leaving[0].outcome is not None

    def _is_over(self) -> bool:
        if self._end < math.inf:
            return all(job.number > self._end for job in self._open)
        return self._input_ending is not None and not self._open

    def _leave(self, job: Job) -> None:
        self._open.discard(job)
        self._count(job.start - job.stop)
        self._ctx.meter.buffered_bytes -= job.nbytes
        if job.rest and self._ledger is None:
            self._leaving.extendleft(reversed(job.rest))
        self._room.notify()

    def _count(self, elements: int) -> None:
        self._elements += elements
        self._ctx.meter.in_flight += elements

    def _inputs_of(self, job: Job) -> Chunk:
        """A job's elements, with the positions that its results have."""
        chunk = job.entry.chunk.slice(job.start, job.stop)
        if job.rest and not chunk.size:
            chunk = Chunk.at(job.entry.state_after(job.start))
        if self._ledger is None:
            return chunk
        if job.hold is None:
            return Chunk.at(self._ledger.state(), failure=chunk.failure)
        return Chunk(chunk.items, self._ledger.release(job.hold))


def _nth(positions: list[Position], counts: list[int], k: int) -> State:
    return positions[k - 1](counts[k - 1])
