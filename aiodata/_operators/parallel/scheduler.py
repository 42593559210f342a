"""The flow of a parallel map: input is cut into jobs, which run, and leave as chunks."""

import math
from collections.abc import AsyncIterator
from functools import partial

from aiodata._core.calls.failures import Ending, ending_of, is_end
from aiodata._core.calls.function import Outcome, UserFunction
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk
from aiodata._core.resume.ledger import Entries, Entry
from aiodata._core.runtime.calls import skip_or_raise
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.columns import Columns
from aiodata._operators.parallel.backlog import Backlog
from aiodata._operators.parallel.dispatcher import Dispatcher
from aiodata._operators.parallel.job import Job, Slots, Work, cut
from aiodata._operators.parallel.keys import KeyQueues
from aiodata._operators.parallel.order import Order
from aiodata._operators.parallel.window import Window


class Scheduler(AsyncIterator[Chunk]):
    """After `start`, a task feeds the workers as far as the window allows. Iterate for results."""

    def __init__(
        self,
        ctx: Context,
        work: Work,
        order: Order,
        capacity: int | None,
        key: UserFunction | None,
        on_error: UserFunction | None = None,
    ) -> None:
        self._ctx, self._order, self._on_error = ctx, order, on_error
        self._keys = KeyQueues(key, self._submit, self._resume, self._stopped) if key else None
        self._dispatcher = Dispatcher(ctx, work, self._keys, self._filled, self._stopped)
        self._window = Window(ctx, self._dispatcher, capacity, keyed=key is not None)
        self._backlog = Backlog(self._window, order)
        self._ending: Ending | None = None  # what to raise once all results have left
        self._progress = Signal()

    def start(self, entries: Entries, source: Input) -> None:
        self._ctx.spawn(self._feed(entries, source))

    def close(self) -> None:
        self._dispatcher.close()
        self._backlog.close()
        self._window.close()

    # Taking in

    async def _feed(self, entries: Entries, source: Input) -> None:
        window = self._window
        try:
            while room := await self._room():
                source.want(math.prod(room))
                entry = await anext(entries)
                if not entry.chunk.size:
                    self._add(Slots(entry))
                    self._progress.notify()
                window.note_input(entry.chunk)
                start = 0
                while start < entry.chunk.size and (room := await self._room(in_hand=True)):
                    stop = min(start + math.prod(room), entry.chunk.size)
                    await self._admit(entry, start, stop, room[1])
                    start = stop
                del entry
        except BaseException as error:
            ending = ending_of(error)
            self._ending = self._ending or ending
            self._progress.notify()
        finally:
            await source.aclose()  # here, since a user's generator may have to close where it ran

    async def _room(self, in_hand: bool = False) -> tuple[int, int] | None:
        """Wait for the window's next `vacancy`. None if a call has ended the data."""
        vacancy = await self._window.until_vacant(in_hand)
        return vacancy if self._order.end == math.inf else None

    async def _admit(self, entry: Entry, start: int, stop: int, size: int) -> None:
        step, jobs = size if size > 1 else stop - start, []
        for first in range(start, stop, step):
            self._add(slots := Slots(entry.slice(first, min(first + step, stop)), size > 1))
            # A lazy page is slow to index. Columns stay, so that each call gets a row of its own.
            if not (self._dispatcher.work.executor or type(slots.items) is Columns):
                slots.items = list(slots.items)
            jobs += cut(slots, 0, slots.size, size)
        if self._keys:  # whose jobs have one element each, and so share their slots
            await self._keys.admit(slots, jobs)
        else:
            self._submit(jobs)

    def _add(self, slots: Slots) -> None:
        self._window.add(slots.entry.chunk.places)
        self._order.add(slots)

    def _submit(self, jobs: list[Job]) -> None:
        self._dispatcher.submit(jobs)

    # Finishing

    def _filled(self, jobs: list[Job]) -> None:
        """These jobs have all their results."""
        self._window.weigh(jobs)
        self._order.finish(jobs)
        if not self._backlog.fits():
            self._postpone_waiting()
        self._resume([])
        self._progress.notify()
        self._window.reconsider()  # last, so that the feeder runs just after the results have left

    def _stopped(self, job: Job, outcome: Outcome) -> None:
        """Take what came of a job, and leave the elements that were not tried to new ones."""
        (slots, start, stop), error = job, outcome.error
        done = start + len(outcome.results)
        if outcome.results:
            slots.fill(start, outcome.results)
            if len(outcome.results) == slots.size:
                slots.drop_inputs()
            self._filled([(slots, start, done)])
            if self._keys:
                self._keys.pass_turn(slots, start)
        if error is None:
            if outcome.pending is not None:
                slots.results[done] = outcome.pending
        elif outcome.fatal or not is_end(error):
            slots.failures[done] = Outcome([], error, fatal=outcome.fatal)
            self._order.finish([(slots, done, done + 1)])
        elif slots.number + done < self._order.end:
            self._order.end, self._ending = slots.number + done, ending_of(error)
            self._postpone_waiting()
        self._resume(cut(slots, done + (error is not None), stop, self._window.job_size()))
        self._progress.notify()

    def _postpone_waiting(self) -> None:
        """Take back the jobs that have not begun, which may have been cut at a larger size."""
        for job in self._dispatcher.withdraw():
            self._backlog.add(cut(*job, self._window.job_size()))

    def _resume(self, jobs: list[Job], by_worker: bool = False) -> None:
        """Start these jobs and others of the backlog, as far as memory allows."""
        if (jobs or self._backlog.elements) and (starting := self._backlog.exchange(jobs)):
            self._dispatcher.submit(starting, urgent=True, by_worker=by_worker)

    # Passing on

    async def __anext__(self) -> Chunk:
        order, window = self._order, self._window
        self._dispatcher.catch_up()  # the sooner results leave, the fewer workers run out of jobs
        self._resume([])
        await self._progress.until(lambda: order.peek() or self._is_over())
        if (job := order.peek()) is None:
            assert self._ending is not None
            raise self._ending
        slots, start, stop = job
        if start in slots.failures:
            return await self._skip(job)
        if start == stop:
            window.remove(slots.entry.chunk.places)
            return slots.entry.chunk.moved_to(partial(order.pop(job), 0))
        # Each chunk takes rounds of the loop to deliver, and in those every worker may finish.
        wanted = self._ctx.demand(likely=True)
        if window.capacity is None and wanted > 1:
            wanted = max(wanted, window.elements)
        chunk = order.take(min(wanted, chunk_capacity(window.element_bytes)))
        window.remove(chunk.size, results=chunk.size)
        return chunk

    async def _skip(self, job: Job) -> Chunk:
        slots, index, stop = job
        outcome = slots.failures.pop(index)
        assert outcome.error is not None
        if outcome.fatal:
            raise outcome.error
        origins = slots.entry.chunk.origins_of(index, stop)
        failed = Chunk(slots.items[index:stop], self._order.pop(job), None, origins)
        self._window.remove(1)
        number = slots.number + index
        skipped = await skip_or_raise(self._ctx, failed, number, outcome.error, self._on_error)
        if self._keys:  # only now, since the error might have been final
            self._keys.pass_turn(slots, index)
        return skipped

    def _is_over(self) -> bool:
        return self._ending is not None and self._order.oldest() >= self._order.end
