"""Running the calls of one key one at a time."""

from collections import deque
from collections.abc import Callable, Hashable
from typing import Any

from aiodata._core.calls.failures import unless_cancelled
from aiodata._core.calls.function import Outcome, UserFunction, resolved
from aiodata._elements.identity import identity
from aiodata._operators.parallel.job import Job, Slots

_OWN_IDENTITY = frozenset({str, int, bytes})


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element.

    `start` gets the jobs that have their turn at once, and `resume` those that had to wait.
    """

    def __init__(
        self,
        key: UserFunction,
        start: Callable[[list[Job]], None],
        resume: Callable[[list[Job]], None],
        failed: Callable[[Job, Outcome], None],
    ) -> None:
        self._key, self._start, self._resume, self._failed = key.direct, start, resume, failed
        self._waiting: dict[Hashable, Any] = {}  # for each key in use: a deque of jobs, or None

    async def join(self, jobs: list[Job]) -> None:
        """Queue each job behind those of its key."""
        key_of, waiting = self._key, self._waiting
        first: list[Job] = []
        for job in jobs:
            slots, index, _ = job
            try:
                key = key_of(slots.items[index])
                if type(key) not in _OWN_IDENTITY:
                    if hasattr(type(key), "__await__"):
                        self._start(first)
                        first = []
                        key = await resolved(key)
                    key = identity(key)
                if key in waiting:
                    waiting[key] = waiting[key] or deque()
                    waiting[key].append(job)
                else:
                    waiting[key] = None
                    first.append(job)
                slots.keys[index] = key
            except BaseException as error:
                self._failed(job, Outcome([], unless_cancelled(error)))
        self._start(first)

    def pass_turn(self, slots: Slots, index: int) -> None:
        """End the turn of an element. It has none if the key function failed."""
        if index in slots.keys and (queue := self._waiting.pop(key := slots.keys[index])):
            self._waiting[key] = queue
            self._resume([queue.popleft()])
