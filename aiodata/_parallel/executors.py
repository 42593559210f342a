"""Where a sync function runs: on this thread, in a worker process or on the user's executor."""

import concurrent.futures as futures
import contextvars
from functools import partial
from typing import Literal

from aiodata._calls.failures import stop_in, time_limit
from aiodata._calls.function import Outcome, UserFunction, discard
from aiodata._concurrency.threads import Threads
from aiodata._elements.columns import Items
from aiodata._processes import WorkerProcess, pack, portable
from aiodata.errors import InvalidArgumentError

ExecutorChoice = Literal["thread", "process"] | futures.Executor | None


class Executor:
    """Calls the function on the thread that asks. Its subclasses send the call elsewhere."""

    def __init__(self, function: UserFunction, threads: Threads) -> None:
        self._function = function
        self._threads = threads

    def call_each(self, items: Items, seconds: float) -> Outcome:
        """`UserFunction.call_each`. It blocks, and raises only if the executor itself fails."""
        return self._function.call_timed(items, seconds)

    async def call_one(self, element: object, timeout: float | None) -> Outcome:
        """One call, from the loop. A thread that passes the timeout is left to finish."""
        async with time_limit(timeout):
            return await self._threads.run(self.call_each, [element], 0)

    async def aclose(self) -> None:
        """Stop whatever can be stopped."""


class _Processes(Executor):
    def __init__(self, function: UserFunction, threads: Threads) -> None:
        super().__init__(function, threads)
        self._payload: bytes | None = None
        self._borrowed: list[WorkerProcess] = []
        self._idle: list[WorkerProcess] = []
        self._closed = False

    def call_each(self, items: Items, seconds: float) -> Outcome:
        return self._call(self._lease(), items, seconds)

    async def call_one(self, element: object, timeout: float | None) -> Outcome:
        worker = await self._threads.run(self._lease)  # a start-up is not the call's fault
        try:
            async with time_limit(timeout):
                return await self._threads.run(self._call, worker, [element], 0)
        except BaseException:
            self._borrowed.remove(worker)
            worker.kill()
            raise

    async def aclose(self) -> None:
        self._closed = True
        while self._borrowed:
            self._borrowed.pop().release()

    def _lease(self) -> WorkerProcess:
        try:
            return self._idle.pop()
        except IndexError:
            worker = WorkerProcess.borrow()
        self._borrowed.append(worker)
        if self._closed:
            worker.release()
        self._payload = self._payload or pack(partial(_call_elsewhere, self._function))
        worker.load(self._payload)
        return worker

    def _call(self, worker: WorkerProcess, items: Items, seconds: float) -> Outcome:
        outcome: Outcome = worker.call(items, seconds)
        self._idle.append(worker)
        return outcome


class _UserExecutor(Executor):
    """The user's executor, which stays open."""

    def __init__(self, function: UserFunction, threads: Threads, pool: futures.Executor) -> None:
        super().__init__(function, threads)
        self._pool = pool
        self._submitted: set[futures.Future[Outcome]] = set()

    def call_each(self, items: Items, seconds: float) -> Outcome:
        if isinstance(self._pool, futures.ThreadPoolExecutor):
            in_context = contextvars.copy_context().run
            future = self._pool.submit(in_context, self._function.call_timed, items, seconds)
        else:
            future = self._pool.submit(_call_elsewhere, self._function, items, seconds)
        self._submitted.add(future)
        try:
            return future.result()
        finally:
            self._submitted.discard(future)

    async def aclose(self) -> None:
        for future in self._submitted.copy():
            future.cancel()


def open_executor(choice: ExecutorChoice, function: UserFunction, threads: Threads) -> Executor:
    if isinstance(choice, futures.Executor):
        return _UserExecutor(function, threads, choice)
    return (_Processes if choice == "process" else Executor)(function, threads)


def _call_elsewhere(function: UserFunction, items: Items, seconds: float) -> Outcome:
    outcome = function.call_timed(items, seconds)
    if outcome.pending is not None:
        discard(outcome.pending)
        raise InvalidArgumentError("a function that runs in a process cannot return an awaitable")
    if outcome.error is not None:
        outcome.error = portable(stop_in(outcome.error) or outcome.error)
    return outcome
