"""One measured run of one contestant."""

import gc
import os
import time
from collections.abc import AsyncIterable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()


@dataclass(frozen=True)
class Job:
    """An amount of work, and how to tell that it was done."""

    size: int
    digest: Callable[[Any], tuple[int, int]]  # a batch's element count and checksum
    checksum: Callable[[int], int]  # what the checksums of that many elements add up to
    step: int = 1  # the size stays a multiple of this, such as a file's length
    case: str = ""  # the name of this point of a sweep
    params: dict[str, int] = field(default_factory=dict)
    from_first: bool = False  # the clock starts at the first batch, which then does not count


class Trial:
    """What a contestant is handed: its size, a clock to start, and a place for its batches.

    A contestant does its imports, calls `start`, and only then builds its pipeline. The clock
    stops at the last batch.
    """

    def __init__(self, job: Job, scale: float) -> None:
        self.job = job
        self.size = max(1, round(job.size * scale / job.step)) * job.step
        self.count = 0
        self.checksum = 0
        self._untimed = 0  # elements
        self.figure: float | None = None  # set by a contestant that measures anything but a rate

    def start(self) -> None:
        gc.collect()  # or a fork's first collection would copy its parent's pages on the clock
        time.sleep(0.15)  # numpy's BLAS threads spin for a while after it is imported
        self.started = self._stopped = time.perf_counter()

    def add(self, batch: Any) -> None:
        count, checksum = self.job.digest(batch)
        self._stopped = time.perf_counter()
        if self.job.from_first and not self.count and count < self.size:
            self.started, self._untimed = self._stopped, count
        self.count += count
        self.checksum += checksum

    def consume(self, batches: Iterable[Any]) -> None:
        for batch in batches:
            self.add(batch)

    async def aconsume(self, batches: AsyncIterable[Any]) -> None:
        async for batch in batches:
            self.add(batch)

    def result(self, tolerance: float) -> float:
        """The figure that was set, or else elements a second. Raises if the work was wrong."""
        expected = self.job.checksum(self.size)
        if self.count != self.size:
            raise AssertionError(f"got {self.count} elements, expected {self.size}")
        if abs(self.checksum - expected) > tolerance * abs(expected):
            raise AssertionError(f"got the checksum {self.checksum}, expected {expected}")
        if self.figure is not None:
            return self.figure
        return (self.size - self._untimed) / (self._stopped - self.started)
