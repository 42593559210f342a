"""Running the calls of one key one at a time."""

from collections import deque
from collections.abc import Hashable

from aiodata._calls.function import UserFunction
from aiodata._elements.identity import identity
from aiodata._parallel.job import Job


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element."""

    def __init__(self, key: UserFunction) -> None:
        self.key = key
        self._waiting: dict[Hashable, deque[Job]] = {}  # for each key that is in use
        self._turns: dict[int, Hashable] = {}  # by the number of the element that has the turn

    def join(self, job: Job, label: object) -> bool:
        """Queue a job behind those of its key. True if there are none, so that it may start."""
        key = identity(label)
        if key in self._waiting:
            self._waiting[key].append(job)
            return False
        self._waiting[key], self._turns[job.number] = deque(), key
        return True

    def pass_turn(self, job: Job) -> list[Job]:
        """End a job's turn. Returns the job that gets it, if one is waiting."""
        if job.number not in self._turns:  # the key function failed
            return []
        key = self._turns.pop(job.number)
        if not self._waiting[key]:
            del self._waiting[key]
            return []
        successor = self._waiting[key].popleft()
        self._turns[successor.number] = key
        return [successor]
