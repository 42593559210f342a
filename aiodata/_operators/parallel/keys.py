"""Running the calls of one key one at a time."""

from collections import deque
from collections.abc import Hashable

from aiodata._elements.identity import identity
from aiodata._operators.parallel.job import NO_KEY, Job


class KeyQueues:
    """One job of each key has the turn, and later ones wait in order. Each job is one element."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, deque[Job] | None] = {}  # for each key that is in use

    def join(self, job: Job, label: object) -> bool:
        """Queue a job behind those of its key. True if there are none, so that it may start."""
        key = identity(label)
        is_first, job.key = key not in self._waiting, key
        if is_first:
            self._waiting[key] = None
        else:
            queue = self._waiting[key] = self._waiting[key] or deque()
            queue.append(job)
        return is_first

    def pass_turns(self, jobs: list[Job]) -> list[Job]:
        """End the turns of these jobs. Returns the waiting jobs that get them."""
        successors = []
        for job in jobs:
            if job.key is not NO_KEY and (queue := self._waiting.pop(job.key)):
                successors.append(queue.popleft())
                self._waiting[job.key] = queue
        return successors
