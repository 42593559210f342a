"""Running the calls of one key one at a time."""

from collections import deque
from collections.abc import Callable, Hashable

from aiodata._core.calls.failures import unless_cancelled
from aiodata._core.calls.function import Outcome, UserFunction, resolved
from aiodata._elements.identity import identity
from aiodata._operators.parallel.job import Job, Slots

_OWN_IDENTITY = frozenset({str, int, bytes})
_NO_KEY = object()  # of an element that the key function failed on


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element.

    `start` gets the jobs that have their turn at once, and `resume` those that had to wait.
    """

    def __init__(
        self,
        key: UserFunction,
        start: Callable[[list[Job]], None],
        resume: Callable[[list[Job], bool], None],
        failed: Callable[[Job, Outcome], None],
    ) -> None:
        self._key, self._start, self._resume, self._failed = key.direct, start, resume, failed
        self.in_use: dict[Hashable, deque[Job] | None] = {}  # each with the jobs that wait for it

    async def join(self, slots: Slots, jobs: list[Job]) -> None:
        """Queue the job of each slot behind those of its key."""
        key_of, in_use, keys = self._key, self.in_use, slots.keys
        first: list[Job] = []
        for job, element in zip(jobs, slots.items, strict=True):
            try:
                key = key_of(element)
                if type(key) not in _OWN_IDENTITY:
                    if hasattr(type(key), "__await__"):
                        self._start(first)
                        first = []
                        key = await resolved(key)
                    key = identity(key)
                if key not in in_use:
                    in_use[key] = None
                    first.append(job)
                elif waiting := in_use[key]:
                    waiting.append(job)
                else:
                    in_use[key] = deque([job])
            except BaseException as error:
                keys.append(_NO_KEY)
                self._failed(job, Outcome([], unless_cancelled(error)))
            else:
                keys.append(key)
        self._start(first)

    def pass_turn(self, slots: Slots, index: int) -> None:
        """End the turn of an element."""
        if (key := slots.keys[index]) is not _NO_KEY and (waiting := self.in_use.pop(key)):
            self.hand_on(key, waiting)

    def hand_on(self, key: Hashable, waiting: deque[Job], by_worker: bool = False) -> None:
        """Give the turn to the first that waits for a key which has just left `in_use`."""
        self.in_use[key] = waiting
        self._resume([waiting.popleft()], by_worker)
