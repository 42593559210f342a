"""The jobs of a parallel map that wait for memory, since results turned out larger than thought."""

import heapq
import math

from aiodata._core.calls.function import discard
from aiodata._operators.parallel.job import Job
from aiodata._operators.parallel.window import Window


class Backlog:
    """Jobs that are in the window, and have not been given to the workers."""

    def __init__(self, window: Window) -> None:
        self._window = window
        self._heap: list[tuple[int, int, Job]] = []
        self.elements = 0

    def add(self, jobs: list[Job]) -> None:
        for job in jobs:
            heapq.heappush(self._heap, (job.number, id(job), job))
            self.elements += job.size

    def fits(self, more: int = 0) -> bool:
        """Whether the window's other elements, and so many more, fit in memory."""
        return self._window.elements - self.elements + more <= self._window.affordable()

    def take(self, end: float) -> list[Job]:
        """The jobs that may start now. `end` is the number of the element that ended the data."""
        jobs = []
        while self._heap and self._may_start(self._heap[0][-1], end):
            jobs.append(heapq.heappop(self._heap)[-1])
            self.elements -= jobs[-1].size
        return jobs

    def close(self) -> None:
        while self._heap:
            discard(self._heap.pop()[-1].begun)

    def _may_start(self, job: Job, end: float) -> bool:
        if end < math.inf:  # results beyond it are never passed on to make room
            return job.number < end
        # The oldest always starts, since all other results may be waiting for it.
        return self.fits(job.size) or all(job.number <= j.number for j in self._window.jobs)
