"""The jobs of a parallel map that wait for memory, since results turned out larger than thought."""

import heapq
import math

from aiodata._operators.parallel.job import Job, abandon
from aiodata._operators.parallel.order import Order
from aiodata._operators.parallel.window import Window


class Backlog:
    """Jobs that are in the window, and have not been given to the workers."""

    def __init__(self, window: Window, order: Order) -> None:
        self._window, self._order = window, order
        self._heap: list[tuple[int, int, Job]] = []  # each with its first number and its size
        self.elements = 0

    def add(self, jobs: list[Job]) -> None:
        for job in jobs:
            slots, start, stop = job
            heapq.heappush(self._heap, (slots.number + start, stop - start, job))
            self.elements += stop - start

    def fits(self, more: int = 0) -> bool:
        """Whether the window's other elements, and so many more, fit in memory."""
        return self._window.elements - self.elements + more <= self._window.affordable()

    def exchange(self, jobs: list[Job]) -> list[Job]:
        """Add these, and take all that may start now."""
        if not self._heap and self._order.end == math.inf and self.fits():
            return jobs
        self.add(jobs)
        jobs = []
        while self._heap and self._may_start(*self._heap[0][:2]):
            _, size, job = heapq.heappop(self._heap)
            jobs.append(job)
            self.elements -= size
        return jobs

    def close(self) -> None:
        abandon([job for _, _, job in self._heap])
        self._heap.clear()

    def _may_start(self, number: int, size: int) -> bool:
        if self._order.end < math.inf:  # results beyond it are never passed on to make room
            return number < self._order.end
        # The oldest always starts, since all other results may be waiting for it.
        return self.fits(size) or number <= self._order.oldest()
