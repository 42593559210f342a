"""Running the calls of one key one at a time."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from aiodata._checks import awaits
from aiodata._core.calls.failures import unless_cancelled
from aiodata._core.calls.function import Outcome, UserFunction, resolved
from aiodata._elements.identity import OWN_IDENTITY, identity
from aiodata._operators.parallel.job import Job, Slots

_NO_KEY = object()  # of an element whose key failed


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element.

    Jobs must first ask for their turns in the order of the input. A task asks only when it could
    begin the job, and by then most keys are free again. `resume` gets a job that had to wait.
    """

    def __init__(
        self,
        key: UserFunction,
        start: Callable[[list[Job]], None],
        resume: Callable[[list[Job], bool], None],
        failed: Callable[[Job, Outcome], None],
    ) -> None:
        self._key, self._start, self._resume, self._failed = key.direct, start, resume, failed
        self.turns: dict[Hashable, Job] = {}
        self.waiting: defaultdict[Hashable, deque[Job]] = defaultdict(deque)

    async def admit(self, slots: Slots, jobs: list[Job]) -> None:
        """Find the key of each slot, and `start` its job."""
        key_of, keys, started = self._key, slots.keys, 0
        for element in slots.items:
            try:
                if type(key := key_of(element)) not in OWN_IDENTITY:
                    if awaits(type(key)):
                        self._start(jobs[started : len(keys)])
                        started = len(keys)
                        key = await resolved(key)
                    key = identity(key)
            except BaseException as error:
                self._start(jobs[started : len(keys)])
                self._failed(jobs[len(keys)], Outcome([], unless_cancelled(error)))
                key, started = _NO_KEY, len(keys) + 1
            keys.append(key)
        self._start(jobs[started:])

    def take_turn(self, job: Job) -> bool:
        """Whether the job has its key's turn. If not, it now waits here, or has failed."""
        slots, index, _ = job
        try:
            # The holder may be a copy of the job, from before it waited for memory.
            if self.turns.setdefault(key := slots.keys[index], job) == job:
                return True
            self.waiting[key].append(job)
        except Exception as error:  # from the key's own hash or comparison
            slots.keys[index] = _NO_KEY
            self._failed(job, Outcome([], error))
        return False

    def pass_turn(self, slots: Slots, index: int, by_worker: bool = False) -> None:
        """End the turn of an element."""
        if (key := slots.keys[index]) not in self.waiting:
            self.turns.pop(key, None)
            return
        waiting = self.waiting[key]
        self.turns[key] = job = waiting.popleft()
        if not waiting:
            del self.waiting[key]
        self._resume([job], by_worker)
