"""A queue of jobs, and a bounded number of workers (tasks or threads) that empty it."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Generic, TypeVar

J = TypeVar("J")

JOBS_PER_WORKER = 4  # in a usual window, so that one slow element does not idle the other workers


class WorkQueue(Generic[J]):
    """A worker iterates this for its jobs, so it goes on to the next without a trip to the loop."""

    def __init__(self, start_worker: Callable[[], None]) -> None:
        self._width = 0
        self._start_worker = start_worker
        self._waiting: deque[J] = deque()
        self._running = 0
        self._lock = threading.Lock()

    def submit(self, jobs: list[J], urgent: bool = False, by_worker: bool = False) -> None:
        """A worker that submits jobs is about to take one, so that one needs no other."""
        if urgent:
            self._waiting.extendleft(reversed(jobs))
        else:
            self._waiting.extend(jobs)
        if wanted := len(jobs) - 1 if by_worker else len(jobs):
            self._start(wanted)

    def idle_workers(self) -> int:
        """How many more jobs would begin at once, with none before them."""
        return 0 if self._waiting else max(0, self._width - self._running)

    def is_long(self) -> bool:
        """Whether the jobs that wait and those that run would fill a usual window."""
        return len(self._waiting) + self._width >= JOBS_PER_WORKER * self._width

    def resize(self, width: int) -> None:
        self._width = width
        self._start(len(self._waiting))

    def withdraw(self) -> list[J]:
        """Take back the jobs that have not begun."""
        jobs = []
        with suppress(IndexError):
            while True:
                jobs.append(self._waiting.popleft())
        return jobs

    def __iter__(self) -> Iterator[J]:
        return iter(self.shifts().__next__, None)

    def shifts(self) -> Iterator[J | None]:
        """A worker's jobs. After a `None` it must not go on until it is started again."""
        waiting = self._waiting
        while True:
            try:
                while waiting and self._running <= self._width:
                    yield waiting.popleft()
            except IndexError:  # another thread took the last
                pass
            with self._lock:
                if is_over := not waiting or self._running > self._width:
                    self._running -= 1
            if is_over:
                yield None

    def _start(self, wanted: int) -> None:
        with self._lock:
            count = max(0, min(wanted, self._width - self._running))
            self._running += count
        for _ in range(count):
            self._start_worker()
