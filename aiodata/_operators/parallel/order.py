"""The order in which jobs leave a parallel map, and the positions that they leave with."""

import heapq
from collections import Counter, defaultdict, deque
from functools import partial
from itertools import count, islice

from aiodata._core.plan.chunk import Chunk, Position, State, shifted
from aiodata._core.resume.ledger import Ledger
from aiodata._operators.parallel.job import ONE_RESULT, Job


class Order:
    """The order of the input."""

    def __init__(self) -> None:
        self._queue: deque[Job] = deque()

    def add(self, jobs: list[Job]) -> None:
        """Take in the next jobs of the input."""
        self._queue += jobs

    def add_empty(self, job: Job) -> None:
        """Take in the job for an empty chunk, which is finished from the start."""
        if self._queue and self._queue[-1].entry.chunk.only_moves:
            self._queue.pop()
        self._queue.append(job)

    def finish(self, jobs: list[Job]) -> None:
        """Note that each of these jobs has its outcome, and perhaps a `rest`."""

    def keep(self, job: Job, index: int) -> None:
        """Let no position pass this element of the job's entry, which ended the data."""

    def peek(self) -> Job | None:
        """The job that is to leave next, if it is finished."""
        return self._queue[0] if self._queue and self._queue[0].outcome is not None else None

    def pop(self, job: Job) -> Position:
        """Remove what `peek` gave. Returns the position as its elements are passed on."""
        self._queue.popleft()
        if job.rest:
            self._queue.extendleft(reversed(job.rest))
        return shifted(job.entry.chunk.position, job.start)

    def pop_single(self, most: int, last: float) -> tuple[list[Job], Position]:
        """`pop` for the next jobs that have one result, as far as element number `last`."""
        jobs, queue = [], self._queue
        for job in islice(queue, most):
            if job.outcome is not ONE_RESULT or job.number > last:
                break
            jobs.append(job)
            if job.rest:
                break
        for _ in jobs:
            queue.popleft()
        queue.extendleft(reversed(jobs[-1].rest or ()))
        positions = [job.entry.chunk.position for job in jobs]
        return jobs, partial(_after_each, positions, [job.stop for job in jobs])


class FinishOrder(Order):
    """The order in which they finish. The ledger knows which elements are still held."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        self._barriers: deque[Job] = deque()
        self._open: Counter[int] = Counter()  # the jobs that have not left, by `Job.barriers`
        self._added = self._passed = 0  # barriers
        self._early: defaultdict[int, list[Job]] = defaultdict(list)  # finished behind a barrier

    def add(self, jobs: list[Job]) -> None:
        self._hold(jobs, self._added)
        self._ledger.frontier = jobs[-1].entry.state_after(jobs[-1].stop)

    def add_empty(self, job: Job) -> None:
        self._ledger.frontier, job.barriers = job.entry.chunk.end, self._added
        if job.entry.chunk.barrier:
            self._barriers.append(job)
            self._added += 1
        elif self._barriers:
            self._early[job.barriers].append(job)
        else:
            super().add_empty(job)

    def finish(self, jobs: list[Job]) -> None:
        for job in jobs:
            if job.rest:
                self._hold(job.rest, job.barriers)
            (self._early[job.barriers] if job.barriers > self._passed else self._queue).append(job)

    def peek(self) -> Job | None:
        if self._barriers and not self._queue and not self._open[self._passed]:
            return self._barriers[0]
        return super().peek()

    def keep(self, job: Job, index: int) -> None:
        self._ledger.hold(job.entry.state_after(index), [job.entry.number + index])

    def pop(self, job: Job) -> Position:
        if job.entry.chunk.barrier:
            self._barriers.popleft()
            del self._open[self._passed]
            self._passed += 1
            self._queue += self._early.pop(self._passed, ())
            return job.entry.chunk.position
        self._queue.remove(job)
        if job.hold is None:
            return Chunk.at(self._ledger.state()).position
        self._open[job.barriers] -= 1
        return self._ledger.release(job.hold)

    def pop_single(self, most: int, last: float) -> tuple[list[Job], Position]:
        jobs: list[Job] = []
        positions = []
        while len(jobs) < most and (job := self.peek()):
            if job.outcome is not ONE_RESULT or job.number > last:
                break
            jobs.append(job)
            positions.append(self.pop(job))
        return jobs, partial(_after_each, positions, [1] * len(jobs))

    def _hold(self, jobs: list[Job], barriers: int) -> None:
        self._open[barriers] += len(jobs)
        for job in jobs:
            job.barriers = barriers
            numbers = range(job.number, job.entry.number + job.stop)
            before = job.entry.state_after(job.start)
            position = shifted(job.entry.chunk.position, job.start) if len(numbers) > 1 else None
            job.hold = self._ledger.hold(before, numbers, job.origins, position)


class BoundedOrder(FinishOrder):
    """`FinishOrder`, but at most `max_overtakes` later elements leave before an earlier one.

    Whatever overtakes a job also overtakes the oldest one, so only that one needs a count.
    """

    def __init__(self, ledger: Ledger, state: State, max_overtakes: int) -> None:
        super().__init__(ledger)
        self._max_overtakes = max_overtakes
        self._held: list[tuple[int, int, Job]] = []  # a heap, with the oldest job first
        self._serials = count()  # so that a job that did nothing comes before its rest
        self._overtakers = Ledger.passed_early(state)  # a heap of the numbers of elements

    def peek(self) -> Job | None:
        first = super().peek()
        if first is None or first.hold is None:
            return first
        oldest = self._oldest()
        if len(self._overtakers) + first.size <= self._max_overtakes:
            return first
        return oldest if oldest.outcome is not None else None

    def pop(self, job: Job) -> Position:
        position, job.hold = super().pop(job), None
        for number in range(job.number, job.number + job.size):
            heapq.heappush(self._overtakers, number)
        return position

    def _hold(self, jobs: list[Job], barriers: int) -> None:
        super()._hold(jobs, barriers)
        for job in jobs:
            heapq.heappush(self._held, (job.number, next(self._serials), job))

    def _oldest(self) -> Job:
        """The oldest job that has not left. Also forgets the elements that came before it."""
        while self._held[0][-1].hold is None:
            heapq.heappop(self._held)
        number, _, oldest = self._held[0]
        while self._overtakers and self._overtakers[0] < number:
            heapq.heappop(self._overtakers)
        return oldest


def _after_each(positions: list[Position], counts: list[int], k: int) -> State:
    return positions[k - 1](counts[k - 1])
