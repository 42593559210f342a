"""The order in which results leave a parallel map, and the positions that they leave with."""

import heapq
import math
from collections import OrderedDict, deque
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from aiodata._core.plan.chunk import Chunk, LazyState, Position, State, concatenated, shifted
from aiodata._core.resume.ledger import Entry, Hold
from aiodata._operators.parallel.job import Job, Slots

# The state of a stage that holds these elements, and has taken in its input up to a frontier.
Save = Callable[[list[Hold], LazyState], State]


class Order:
    """A finished job has a result for each of its elements, or is one element that failed.

    An empty chunk of the input passes through as a job of no elements.
    """

    end = math.inf  # the number of the element whose call ended the data. It never finishes.

    def add(self, slots: Slots) -> None:
        """Take in the next piece of the input."""
        raise NotImplementedError

    def finish(self, jobs: list[Job]) -> None:
        raise NotImplementedError

    def peek(self) -> Job | None:
        """The finished job that is to leave next."""
        raise NotImplementedError

    def oldest(self) -> float:
        """The number of the first element that has not left."""
        raise NotImplementedError

    def pop(self, job: Job) -> Position:
        """Remove what `peek` gave, or its first part. Returns the position as that leaves."""
        raise NotImplementedError

    def take(self, most: int) -> Chunk:
        """The results that are to leave next: one group, or else up to `most`."""
        pieces: list[Chunk] = []
        while most > 0 and (job := self.peek()):
            slots, start, stop = job
            if start == stop or start in slots.failures or (pieces and slots.grouped):
                break
            stop = stop if slots.grouped else min(stop, start + most)
            most = 0 if slots.grouped else most - (stop - start)
            pieces.append(slots.take(start, stop, self.pop((slots, start, stop))))
        return concatenated(pieces)


class InputOrder(Order):
    def __init__(self) -> None:
        self._queue: deque[Slots] = deque()
        self._filled: dict[Slots, bytearray] = {}  # a 1 for each result
        self._start = 0  # how many have left of the first in the queue

    def add(self, slots: Slots) -> None:
        if self._queue and self._queue[-1].entry.chunk.only_moves and not slots.size:
            del self._filled[self._queue.pop()]
        self._queue.append(slots)
        self._filled[slots] = bytearray(slots.size + 1)

    def finish(self, jobs: list[Job]) -> None:
        for slots, start, stop in jobs:
            if start not in slots.failures:
                self._filled[slots][start:stop] = b"\1" * (stop - start)

    def peek(self) -> Job | None:
        if not self._queue:
            return None
        slots, start = self._queue[0], self._start
        stop = start + 1 if start in slots.failures else self._filled[slots].find(0, start)
        return (slots, start, stop) if stop > start or not slots.size else None

    def oldest(self) -> float:
        return self._queue[0].number + self._start if self._queue else math.inf

    def pop(self, job: Job) -> Position:
        slots, start, self._start = job
        if self._start == slots.size:
            del self._filled[self._queue.popleft()]
            self._start = 0
        return shifted(slots.entry.chunk.position, start)


@dataclass(eq=False, slots=True)
class _Segment:
    """What came between two barriers. Its jobs leave once the first barrier has."""

    finished: OrderedDict[object, Job] = field(default_factory=OrderedDict)  # see `_label`
    held: int = 0  # elements
    barrier: Slots | None = None  # the one after it


@dataclass(eq=False, slots=True)
class _Departures:
    """For each element of an entry, how many had left the map before it, or infinity if held."""

    entry: Entry  # without the elements, since positions keep this
    serials: list[float]
    first_held: int = 0


class FinishOrder(Order):
    """The order in which jobs finish, except that none crosses a barrier."""

    def __init__(self, save: Save, frontier: LazyState) -> None:
        self._save, self._frontier = save, frontier
        self._segments = deque([_Segment()])
        self._open: OrderedDict[Slots, tuple[_Segment, _Departures]] = OrderedDict()
        self._log: list[_Departures] = []  # only appended to, so that positions can share it
        self._left = 0

    def add(self, slots: Slots) -> None:
        segment, self._frontier = self._segments[-1], slots.entry.chunk.end
        if slots.size:
            if len(self._log) > 2 * len(self._open):
                self._log = [departures for _, departures in self._open.values()]
            self._log.append(_Departures(slots.entry.hollow(), [math.inf] * slots.size))
            self._open[slots] = segment, self._log[-1]
            segment.held += slots.size
        elif slots.entry.chunk.barrier:
            segment.barrier = slots
            self._segments.append(_Segment())
        else:
            segment.finished[_label(slots, 0)] = slots, 0, 0

    def finish(self, jobs: list[Job]) -> None:
        for job in jobs:
            slots, start, _ = job
            self._open[slots][0].finished[slots.number + start] = job

    def peek(self) -> Job | None:
        segment = self._segments[0]
        while segment.finished:
            slots, start, _ = job = next(iter(segment.finished.values()))
            if slots.number + start <= self.end:
                return job
            segment.finished.popitem(last=False)
        return (segment.barrier, 0, 0) if segment.barrier and not segment.held else None

    def oldest(self) -> float:
        for slots, (_, departures) in self._open.items():
            return slots.number + departures.first_held
        return math.inf

    def pop(self, job: Job) -> Position:
        (slots, start, stop), segment = job, self._segments[0]
        if slots is segment.barrier:
            self._segments.popleft()
            return slots.entry.chunk.position
        position = partial(
            _after, self._save, self._log, len(self._log), self._frontier, self._left
        )
        _, _, last = segment.finished.pop(_label(slots, start))
        if stop < last:
            segment.finished[slots.number + stop] = slots, stop, last
            segment.finished.move_to_end(slots.number + stop, last=False)
        if slots.size:
            self._depart(slots, start, stop)
        return position

    def _depart(self, slots: Slots, start: int, stop: int) -> None:
        segment, departures = self._open[slots]
        departures.serials[start:stop] = range(self._left, self._left + stop - start)
        segment.held -= stop - start
        self._left += stop - start
        if start == departures.first_held:
            try:
                departures.first_held = departures.serials.index(math.inf, stop)
            except ValueError:
                del self._open[slots]


class BoundedOrder(FinishOrder):
    """`FinishOrder`, but at most `max_overtakes` later elements leave before an earlier one.

    Whatever overtakes an element also overtakes the oldest one, so only that one needs a count.
    `overtakers` are the numbers, in order, of those that did so before a restore.
    """

    def __init__(self, save: Save, frontier: LazyState, max_overtakes: int, overtakers: list[int]):
        super().__init__(save, frontier)
        self._max_overtakes, self._overtakers = max_overtakes, overtakers  # a heap

    def peek(self) -> Job | None:
        job = super().peek()
        if job is None or not job[0].size:
            return job
        (slots, start, stop), oldest = job, self.oldest()
        while self._overtakers and self._overtakers[0] < oldest:
            heapq.heappop(self._overtakers)
        room = self._max_overtakes - len(self._overtakers)
        if room > 0 and slots.number + start != oldest:
            return slots, start, min(stop, start + room)
        return self._segments[0].finished.get(oldest)

    def pop(self, job: Job) -> Position:
        slots, start, stop = job
        for number in range(slots.number + start, slots.number + stop):
            heapq.heappush(self._overtakers, number)
        return super().pop(job)


def _label(slots: Slots, start: int) -> object:
    """A job's first number. Chunks that only move the position share a label, so one is kept."""
    if slots.size:
        return slots.number + start
    return None if slots.entry.chunk.only_moves else slots


def _after(
    save: Save, log: list[_Departures], length: int, frontier: LazyState, left: int, k: int
) -> State:
    """The state once `left + k` elements have left."""
    holds = []
    for departures in log[:length]:
        entry, origins = departures.entry, departures.entry.chunk.origins
        if held := [i for i, serial in enumerate(departures.serials) if serial >= left + k]:
            numbers = [entry.number + index for index in held]
            known = origins and [origins[index] for index in held]
            holds.append(Hold(entry.state_after(held[0]), numbers, known))
    return save(holds, frontier)
