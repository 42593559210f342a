"""The worker processes of this interpreter, kept between runs so that each starts only once."""

import atexit
import os
import threading
import time

from aiodata._core.processes.child import GRACE_SECONDS, Child
from aiodata.errors import WorkerError

_IDLE_SECONDS = 60.0
_SWEEP_SECONDS = 1.0


class ProcessPool:
    """Lends out processes. While there are any, a thread removes those that are dead or long idle.

    A worker never times itself out. The parent decides that, under the lock that `borrow` takes,
    so a process that is about to exit is never lent out.
    """

    def __init__(self) -> None:
        self._reset()

    def _reset(self) -> None:
        self._lock = threading.RLock()  # a finalizer may give a process back at any point
        self._children: set[Child] = set()
        self._idle_since: dict[Child, float] = {}
        self._sweeping = False

    def borrow(self) -> Child:
        with self._lock:
            while self._idle_since:
                child, _ = self._idle_since.popitem()  # the latest, so that spare ones time out
                if child.is_alive():
                    return child
        child = Child()
        with self._lock:
            self._children.add(child)
            if not self._sweeping:
                self._start_sweeping(child)
        return child

    def give_back(self, child: Child) -> None:
        with self._lock:
            self._idle_since[child] = time.monotonic()

    def retire_idle(self, seconds: float = 0.0) -> None:
        """End the processes that have been idle for that long."""
        cutoff = time.monotonic() - seconds
        with self._lock:
            retired = [child for child, since in self._idle_since.copy().items() if since <= cutoff]
            for child in retired:
                del self._idle_since[child]
        for child in retired:
            child.hang_up()
        deadline = time.monotonic() + GRACE_SECONDS
        for child in retired:
            child.stop(deadline - time.monotonic())

    def disown_all(self) -> None:
        """In a fork: start empty, since the processes belong to the parent."""
        for child in self._children:
            child.disown()
        self._reset()

    def _start_sweeping(self, first: Child) -> None:
        try:
            threading.Thread(target=self._sweep, name="aiodata-pool", daemon=True).start()
        except RuntimeError as error:
            first.kill()
            raise WorkerError(f"a worker process could not be started: {error}") from error
        self._sweeping = True

    def _sweep(self) -> None:
        while True:
            time.sleep(_SWEEP_SECONDS)
            self.retire_idle(_IDLE_SECONDS)
            with self._lock:
                dead = {child for child in self._children if not child.is_alive()}
            for child in dead:
                child.kill()  # also wakes a caller whose connection a grandchild holds open
            with self._lock:
                self._children -= dead
                if not self._children:
                    self._sweeping = False
                    return


POOL = ProcessPool()

# Borrowed processes are left to die with the parent: ending them here would make the daemon
# threads that wait on them print errors during the exit.
atexit.register(POOL.retire_idle)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=POOL.disown_all)
