"""A queue of jobs, and a bounded number of workers (tasks or threads) that empty it."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

J = TypeVar("J")


class WorkQueue(Generic[J]):
    """A worker iterates this for its jobs, so it goes on to the next without a trip to the loop."""

    def __init__(self, start_worker: Callable[[], None]) -> None:
        self._width = 0
        self._start_worker = start_worker
        self._waiting: deque[J] = deque()
        self._running = 0
        self._lock = threading.Lock()

    def submit(self, jobs: list[J], urgent: bool = False) -> None:
        if urgent:
            self._waiting.extendleft(reversed(jobs))
        else:
            self._waiting.extend(jobs)
        self._start(len(jobs))

    def resize(self, width: int) -> None:
        self._width = width
        self._start(len(self._waiting))

    def withdraw(self) -> list[J]:
        """Take back the jobs that have not begun."""
        with self._lock:
            jobs = list(self._waiting)
            self._waiting.clear()
        return jobs

    def __iter__(self) -> "WorkQueue[J]":
        return self

    def __next__(self) -> J:
        with self._lock:
            if self._waiting and self._running <= self._width:
                return self._waiting.popleft()
            self._running -= 1
        raise StopIteration

    def _start(self, wanted: int) -> None:
        with self._lock:
            count = max(0, min(wanted, self._width - self._running))
            self._running += count
        for _ in range(count):
            self._start_worker()
