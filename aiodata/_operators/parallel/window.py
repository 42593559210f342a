"""How many elements a parallel map may hold, by their number and by their size."""

import asyncio
from contextlib import suppress

from aiodata._checks import AUTOTUNE
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk
from aiodata._core.plan.node import is_acknowledged
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import MESSAGES_AHEAD, Streak, chunk_capacity
from aiodata._elements.size import items_nbytes, nbytes, row_nbytes
from aiodata._operators.parallel.dispatcher import Dispatcher
from aiodata._operators.parallel.job import Job
from aiodata._operators.parallel.work_queue import JOBS_PER_WORKER

# Without these, a quick function with large elements would fill the memory limit.
_JOB_BYTES, _BYTES_PER_CPU = 8 << 20, 16 << 20
# While its results leave at this pace, a map on tasks takes in a surplus from the chunk in hand.
# Its own steps would be most of its work, and are then made for many elements at once.
_BRISK_SECONDS, _MOST_SURPLUS = 50e-6, 1024
_FIRST_RESULT_SECONDS = 0.5  # after each such wait for a first result, twice as many calls run


def job_bytes(ctx: Context, width: int) -> int:
    """The bytes of results at which a job stops, so that all open jobs fit the stage's memory."""
    workers = ctx.resources.cpus if width == AUTOTUNE else width
    return min(_JOB_BYTES, ctx.resources.memory.share() // (2 * JOBS_PER_WORKER * workers))


class Window:
    """Counts what has been taken in and not passed on. `capacity` is the map's `buffer_size`."""

    def __init__(self, ctx: Context, dispatcher: Dispatcher, capacity: int | None, keyed: bool):
        self._meter, self._memory = ctx.meter, ctx.resources.memory
        self._dispatcher, self._keyed, self._cpus = dispatcher, keyed, ctx.resources.cpus
        self._job_bytes = job_bytes(ctx, dispatcher.work.width)
        self._assumed_bytes = self._memory.assumed_bytes  # until a result has been seen
        self.capacity = capacity
        self.elements = 0  # a failure that is passing through counts as one
        self._results = self._result_bytes = 0
        self.input_bytes = 0  # of an element
        self.input_messages = int(is_acknowledged(ctx.node.walk()))  # that an element came from
        self.element_bytes = self._memory.last_bytes.get(ctx.meter, 0)  # an input and its result
        self._streak, self._clock = Streak(_MOST_SURPLUS, _BRISK_SECONDS), ctx.host.loop.time
        self._last_left = self._clock()
        self._is_stale = False  # the last `vacancy`
        self.changed = Signal()
        self._memory.join(ctx.meter)

    def note_input(self, chunk: Chunk) -> None:
        self.input_bytes = row_nbytes(chunk.items) or self.input_bytes
        # A list is that of a batch. `chunk.origin` would make all of the lazy origins.
        if chunk.origins and isinstance(origin := chunk.origins[0], list):
            self.input_messages = max(self.input_messages, len(origin))

    def add(self, elements: int) -> None:
        self.elements += elements
        self._meter.in_flight += elements

    def weigh(self, jobs: list[Job]) -> None:
        """Count the results of these jobs."""
        slots, start, stop = jobs[0]
        results = slots.results if stop - start == slots.size else slots.results[start:stop]
        if len(jobs) > 1:
            results = []
            for slots, start, stop in jobs:
                results += slots.results[start:stop]
        total = size = nbytes(results[-1])
        if len(results) > 1:
            total = items_nbytes(results, last=size)
            size = max(size, total // len(results))
        self._count_results(len(results), total)
        size, before = size + self.input_bytes + 1, self.element_bytes
        if size != before:
            self.element_bytes = size if size > before else (size + 7 * before) // 8
            self._memory.last_bytes[self._meter] = self.element_bytes

    def remove(self, elements: int, results: int = 0) -> None:
        self.add(-elements)
        if results:
            self._count_results(-results, -(self._result_bytes * results // self._results))
            before, self._last_left = self._last_left, self._clock()
            self._streak.note(results, self._last_left - before)
        self.reconsider()

    def close(self) -> None:
        self._memory.leave(self._meter)
        self.remove(self.elements, self._results)

    def affordable(self) -> int:
        """How many elements fit in the stage's memory."""
        size = self.element_bytes or self._assumed_bytes or 1
        return self._memory.share(self._meter) // size or 1

    def job_size(self) -> int:
        if self._keyed:
            return 1
        return min(self._dispatcher.job_size, chunk_capacity(self.element_bytes, self._job_bytes))

    def vacancy(self, in_hand: bool) -> tuple[int, int]:
        """How many more jobs there is room for, and how many elements each may have.

        There may be more room for elements `in_hand`, which have been read already.
        """
        width = self._dispatcher.width
        size = min(self.job_size(), chunk_capacity(self.input_bytes, self._job_bytes))
        fitting = _BYTES_PER_CPU * min(width, self._cpus) // (self.element_bytes or 1)
        usual = min(JOBS_PER_WORKER * width * size, max(JOBS_PER_WORKER * width, fitting))
        if self.input_messages:
            few = MESSAGES_AHEAD // self.input_messages
            usual = min(usual, max(JOBS_PER_WORKER * width, few))
        if in_hand and self._streak.ahead > 1 and not self._dispatcher.work.on_threads:
            usual += self._streak.ahead
        most = min(self.capacity or usual, self.affordable())
        if not (self.element_bytes or self._keyed):  # with keys, a job may wait and not run
            most = min(most, width)
        size = max(1, min(size, most // (2 * width)))
        return max(0, most - self.elements) // size if self.elements else max(1, most // size), size

    async def until_vacant(self, in_hand: bool) -> tuple[int, int]:
        # A first call that is slow, or waits for another call, must not hold up the rest for good.
        while not self.element_bytes and self.elements >= self.affordable():
            with suppress(TimeoutError):
                async with asyncio.timeout(_FIRST_RESULT_SECONDS):
                    await self.changed.until(lambda: self.element_bytes or not self.elements)
                    break
            self._assumed_bytes = self._memory.share(self._meter) // (2 * self.affordable())
        while not (vacancy := self.vacancy(in_hand))[0]:
            self._is_stale = False
            await self.changed.until(lambda: self._is_stale)
        return vacancy

    def reconsider(self) -> None:
        self._is_stale = True
        self.changed.notify()

    def _count_results(self, count: int, size: int) -> None:
        self._results += count
        self._result_bytes += size
        self._meter.buffered_bytes += size
