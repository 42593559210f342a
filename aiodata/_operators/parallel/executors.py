"""Where a sync function runs: on this thread, in a worker process or on the user's executor."""

import asyncio
import concurrent.futures as futures
import contextvars
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from time import perf_counter
from typing import Generic, Literal, TypeVar

from aiodata._checks import AUTOTUNE
from aiodata._core.calls.failures import time_limit
from aiodata._core.calls.function import Outcome, UserFunction, discard
from aiodata._core.concurrency.signals import Signal
from aiodata._core.concurrency.threads import CLOSE_TIMEOUT, Threads
from aiodata._core.monitor.meter import Meter
from aiodata._core.processes import WorkerProcess, pack
from aiodata._elements.columns import Items
from aiodata._operators.parallel.setup import ProcessWorker, Setup, Worker
from aiodata._operators.parallel.tuner import MOST_THREADS
from aiodata.errors import WorkerError

ExecutorChoice = Literal["thread", "process"] | futures.Executor | None
W = TypeVar("W")


class Executor:
    """Calls the function on the thread that asks. Its subclasses send the call elsewhere."""

    def __init__(self, function: UserFunction, threads: Threads) -> None:
        self._function = function
        self._threads = threads

    def call_each(self, items: Items, seconds: float) -> Outcome:
        """`UserFunction.call_each`. It blocks, and raises only if the executor itself fails."""
        return self._function.call_timed(items, seconds)

    async def call_one(self, element: object, timeout: float | None, meter: Meter) -> Outcome:
        """`call_each` for one element, from the loop. A timeout is the outcome's error."""
        return await self._on_thread(partial(self.call_each, [element], 0), timeout, meter)

    async def aclose(self) -> None:
        """Stop whatever can be stopped."""

    async def _on_thread(
        self,
        call: Callable[[], Outcome],
        timeout: float | None,
        meter: Meter,
        stop: Callable[[], object] = lambda: None,
    ) -> Outcome:
        """At the timeout it calls `stop`, and leaves the thread to finish."""
        finished: futures.Future[Outcome] = futures.Future()
        activity = meter.activity()

        def run() -> None:
            activity.thread, activity.since = threading.get_ident(), perf_counter()
            finished.set_result(call())

        try:
            async with time_limit(timeout) as limit:
                await self._threads.run(run, role="call")
        except BaseException as error:
            finished.add_done_callback(lambda late: discard(late.result().pending))
            if not (isinstance(error, TimeoutError) and limit.expired()):
                raise
            stop()
            return Outcome([], error)
        finally:
            meter.activities.discard(activity)
        return finished.result()


class _Leasing(Executor, Generic[W]):
    """Each job has a worker to itself."""

    def call_each(self, items: Items, seconds: float) -> Outcome:
        return self._call(self._lease(), items, seconds)

    async def call_one(self, element: object, timeout: float | None, meter: Meter) -> Outcome:
        worker = await self._threads.run(self._lease)  # a start-up is not the call's fault
        call = partial(self._call, worker, [element], 0)
        return await self._on_thread(call, timeout, meter, partial(self._drop, worker))

    def _lease(self) -> W:
        raise NotImplementedError

    def _call(self, worker: W, items: Items, seconds: float) -> Outcome:
        """Call the function, and end the lease."""
        raise NotImplementedError

    def _drop(self, worker: W) -> None:
        """End the lease of a worker that is stuck or broken, if it has not ended."""
        raise NotImplementedError


class _Processes(_Leasing[WorkerProcess]):
    def __init__(self, function: UserFunction, threads: Threads) -> None:
        super().__init__(function, threads)
        self._payload: bytes | None = None
        self._borrowed: list[WorkerProcess] = []
        self._idle: list[WorkerProcess] = []
        self._closed = False

    async def aclose(self) -> None:
        self._closed = True
        while self._borrowed:
            self._borrowed.pop().release()

    def _lease(self) -> WorkerProcess:
        with suppress(IndexError):
            while (worker := self._idle.pop()) not in self._borrowed:
                pass  # it finished just as it timed out
            return worker
        self._borrowed.append(worker := WorkerProcess.borrow())
        if self._closed:
            worker.release()
        self._payload = self._payload or pack(partial(_call_elsewhere, self._function))
        worker.load(self._payload)
        return worker

    def _call(self, worker: WorkerProcess, items: Items, seconds: float) -> Outcome:
        try:
            outcome: Outcome = worker.call(items, seconds)
        except BaseException:
            self._drop(worker)
            raise
        self._idle.append(worker)
        return outcome

    def _drop(self, worker: WorkerProcess) -> None:
        with suppress(ValueError):
            self._borrowed.remove(worker)
        worker.kill()


class _SetUpWorkers(_Leasing[Worker]):
    """The workers of `map(setup=)`, which outlast the run."""

    def __init__(
        self, function: UserFunction, threads: Threads, setup: Setup, kind: type[Worker], most: int
    ) -> None:
        super().__init__(function, threads)
        self._setup, self._take = setup, partial(setup.take, kind, most)
        self._leased: dict[Worker, bool] = {}
        self._returned = Signal()
        self._closed = False

    async def aclose(self) -> None:
        """Let calls finish, so that the next epoch need not run `setup` again."""
        self._closed = True
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await self._returned.until(lambda: not self._leased)
        finally:
            for worker in list(self._leased):
                self._drop(worker)

    def _lease(self) -> Worker:
        self._leased[worker := self._take()] = True
        if self._closed:
            self._end_lease(worker, self._setup.give_back)
            raise WorkerError("the map has been closed")
        try:
            if worker.function is not self._function:
                worker.load(self._function)
        except BaseException:
            self._drop(worker)
            raise
        return worker

    def _call(self, worker: Worker, items: Items, seconds: float) -> Outcome:
        try:
            outcome = worker.call(items, seconds)
        except BaseException:
            self._drop(worker)
            raise
        self._end_lease(worker, self._setup.give_back)
        return outcome

    def _drop(self, worker: Worker) -> None:
        self._end_lease(worker, self._setup.drop)

    def _end_lease(self, worker: Worker, then: Callable[[Worker], None]) -> None:
        if self._leased.pop(worker, False):
            then(worker)
            self._returned.notify()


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


def open_executor(
    choice: ExecutorChoice,
    function: UserFunction,
    threads: Threads,
    setup: Setup | None,
    width: int,
) -> Executor:
    if isinstance(choice, futures.Executor):
        return _UserExecutor(function, threads, choice)
    if setup is None:
        return (_Processes if choice == "process" else Executor)(function, threads)
    kind = ProcessWorker if choice == "process" else Worker
    most = MOST_THREADS if width == AUTOTUNE else width
    return _SetUpWorkers(function, threads, setup, kind, most)


def _call_elsewhere(function: UserFunction, items: Items, seconds: float) -> Outcome:
    return function.call_timed(items, seconds).portable()
