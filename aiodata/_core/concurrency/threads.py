"""A run's threads. They are daemons, so that a stuck function cannot hold up the exit."""

import asyncio
import contextvars
import threading
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal, TypeVar

from aiodata._core.concurrency.signals import Signal, call_on

T = TypeVar("T")
Role = Literal["call", "batch", "other"]

CLOSE_TIMEOUT = 1.0  # seconds that closing waits for code on a thread, which cannot be cancelled


class WorkerThread:
    """One thread, which runs what it is given in order."""

    def __init__(self, exited: Signal, role: Role) -> None:
        self.running, self.role = True, role
        self._exited = exited
        self._jobs: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="aiodata-worker", daemon=True)
        self.thread.start()

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(partial(contextvars.copy_context().run, job))

    def run(self, fn: Callable[..., T], *args: Any) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        self.submit(partial(_fulfil, future, fn, args))
        return future

    def stop(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # or an idle thread would keep its last elements alive
        self.running = False
        self._exited.notify()


class Threads:
    """A pool that grows on demand. Each stage bounds its own demand.

    A thread keeps the role that it was started for. The C allocator holds on to freed memory for
    each thread, so if they took turns, every thread would come to hold as much as a batch needs.

    A thread that cannot start is also given to `report`, which ends the run. Raising alone could
    leave work queued for ever, or pass for the failure of one element and be skipped.
    """

    def __init__(self, report: Callable[[BaseException], None] = lambda error: None) -> None:
        self._report = report
        self._workers: list[WorkerThread] = []
        self._idle: dict[Role, list[WorkerThread]] = defaultdict(list)
        # For each pool of shared workers, the count of each one's users.
        self._pools: dict[str, dict[WorkerThread, int]] = defaultdict(dict)
        self._exited = Signal()
        self._close_timeout = CLOSE_TIMEOUT

    def lease(self, role: Role = "other") -> WorkerThread:
        with suppress(IndexError):
            return self._idle[role].pop()
        try:
            worker = WorkerThread(self._exited, role)
        except RuntimeError as error:
            self._report(error)
            raise
        self._workers.append(worker)
        return worker

    def shared(self, pool: str, most: int) -> WorkerThread:
        """A worker that others use too, once the pool has `most` and all are in use."""
        users = self._pools[pool]
        if all(users.values()) and len(users) < most:
            users[self.lease()] = 0
        worker = min(users, key=users.__getitem__)
        users[worker] += 1
        return worker

    def release(self, worker: WorkerThread, is_idle: bool = False) -> None:
        """Take a worker back: at once if it `is_idle`, or else when it has done all its jobs."""
        if users := next((users for users in self._pools.values() if worker in users), None):
            users[worker] -= 1
        elif is_idle:
            self._idle[worker.role].append(worker)
        else:
            worker.submit(partial(self._idle[worker.role].append, worker))

    def submit(self, job: Callable[[], object], role: Role = "call") -> None:
        worker = self.lease(role)
        worker.submit(job)
        self.release(worker)

    def run(self, fn: Callable[..., T], *args: Any, role: Role = "other") -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        self.submit(partial(_fulfil, future, fn, args), role)
        return future

    async def wait_for(self, work: asyncio.Future[Any]) -> None:
        """Wait for work on a thread while closing. Work that is stuck is waited for only once."""
        try:
            await asyncio.wait([work], timeout=self._close_timeout)
        finally:
            if work.cancel():
                self._close_timeout = 0
        if not work.cancelled():
            work.result()

    async def aclose(self) -> None:
        if not self._workers:
            return
        for worker in self._workers:
            worker.stop()
        with suppress(TimeoutError):
            async with asyncio.timeout(self._close_timeout or 0.05):
                await self._exited.until(lambda: not any(w.running for w in self._workers))
        for worker in self._workers:
            if not worker.running:
                worker.thread.join()


def _fulfil(future: asyncio.Future[T], fn: Callable[..., T], args: tuple[Any, ...]) -> None:
    try:
        settle = partial(future.set_result, fn(*args))
    except StopIteration as stop:  # which a future refuses to carry
        error = RuntimeError("a thread raised StopIteration")
        error.__cause__ = stop
        settle = partial(future.set_exception, error)
    except BaseException as error:
        settle = partial(future.set_exception, error)
    call_on(future.get_loop(), lambda: future.done() or settle())
