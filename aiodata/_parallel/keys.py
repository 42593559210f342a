"""Running the calls of one key one at a time."""

from collections import deque
from collections.abc import Hashable

from aiodata._calls.function import UserFunction
from aiodata._elements.identity import identity
from aiodata._parallel.job import Job

_NO_TURN = object()  # for an element whose key function failed


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element."""

    def __init__(self, key: UserFunction) -> None:
        self.key = key
        self._waiting: dict[Hashable, deque[Job] | None] = {}  # for each key that is in use
        self._turns: dict[int, Hashable] = {}  # by the number of the element that has the turn

    def join(self, job: Job, label: object) -> bool:
        """Queue a job behind those of its key. True if there are none, so that it may start."""
        key = identity(label)
        if key not in self._waiting:
            self._waiting[key], self._turns[job.number] = None, key
            return True
        queue = self._waiting[key] = self._waiting[key] or deque()
        queue.append(job)
        return False

    def pass_turn(self, job: Job) -> Job | None:
        """End a job's turn. Returns the job that gets it, if one is waiting."""
        key = self._turns.pop(job.number, _NO_TURN)
        if key is _NO_TURN or not (queue := self._waiting.pop(key)):
            return None
        successor = queue.popleft()
        self._waiting[key], self._turns[successor.number] = queue, key
        return successor
