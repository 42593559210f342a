"""The workers of `map(setup=)`, which keep what `setup` gave them from one epoch to the next."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from itertools import count
from typing import Any

from aiodata._checks import require
from aiodata._core.calls.failures import is_end
from aiodata._core.calls.function import Outcome, UserFunction, discard, resolved
from aiodata._core.concurrency.signals import Signal
from aiodata._core.processes import Message, WorkerProcess, decode_request, pack
from aiodata._elements.columns import Items

_AWAITABLE = "with setup=, a function that returns an awaitable must be an async def"


class Worker:
    """A result of `setup`, which one thread at a time calls the function with."""

    function: UserFunction | None = None  # the last that was loaded

    def __init__(self, index: int, setup: Callable[[int], Any]) -> None:
        self.index = index
        self._setup = setup
        self._results: list[Any] = []  # empty until `setup` has run

    def load(self, function: UserFunction) -> None:
        if not self._results:
            self._results.append(_call_setup(self._setup, self.index))
        self.function, self._bound = function, function.bound_to(self._results[0])

    def call(self, items: Items, seconds: float) -> Outcome:
        outcome = self._bound.call_timed(items, seconds)
        discard(outcome.pending)
        require(outcome.pending is None, _AWAITABLE)
        return outcome

    def kill(self) -> None:
        """Stop a call, if that can be done."""


class ProcessWorker(Worker):
    """A `Worker` in a process, which goes back to the pool when the dataset is dropped."""

    _process: WorkerProcess | None = None

    def load(self, function: UserFunction) -> None:
        if self._process is None:
            self._process = WorkerProcess.borrow()
            weakref.finalize(self, self._process.release).atexit = False
            self._process.load(pack(partial(_serve, Worker(self.index, self._setup))))
        self._process.call(pack(function))
        self.function = function

    def call(self, items: Items, seconds: float) -> Outcome:
        assert self._process is not None
        return self._process.call(items, seconds)  # type: ignore[no-any-return]

    def kill(self) -> None:
        if self._process is not None:
            self._process.kill()


class Setup:
    """The user's `setup`, and the workers that it has run in. All runs of the map share them."""

    def __init__(self, function: UserFunction) -> None:
        self.function = function
        self._on_loop: tuple[Any, asyncio.AbstractEventLoop | None] | None = None
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return Setup, (self.function,)

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._workers: dict[int, Worker] = {}
        self._idle: list[Worker] = []
        self._changed = threading.Condition()
        self._starting: set[asyncio.AbstractEventLoop] = set()  # where an async `setup` is running
        self._started = Signal()

    async def result_on_loop(self) -> Any:
        """The one result that all tasks share. That of an async `setup` belongs to its loop."""
        loop = asyncio.get_running_loop()
        await self._started.until(lambda: loop not in self._starting)
        if self._on_loop is None or self._on_loop[1] not in (None, loop):
            self._starting.add(loop)
            try:
                made = _call_setup(self.function.fn, 0)
                result = await resolved(made)
            finally:
                self._starting.remove(loop)
                self._started.notify()
            self._on_loop = result, None if result is made else loop
        return self._on_loop[0]

    def take(self, kind: type[Worker], most: int) -> Worker:
        """An idle worker, or a new one. It blocks while `most` of them are in use."""
        if self._pid != os.getpid():  # after a fork, they are the parent's
            self._reset()
        with self._changed:
            self._changed.wait_for(lambda: self._idle or len(self._workers) < most)
            if self._idle:
                return self._idle.pop()
            index = next(index for index in count() if index not in self._workers)
            self._workers[index] = kind(index, self.function.fn)
            return self._workers[index]

    def give_back(self, worker: Worker) -> None:
        with self._changed:
            self._idle.append(worker)
            self._changed.notify()

    def drop(self, worker: Worker) -> None:
        """Give up a worker that is stuck or broken. A new one gets its index."""
        worker.kill()
        with self._changed:
            del self._workers[worker.index]
            self._changed.notify()


def _call_setup(setup: Callable[[int], Any], index: int) -> Any:
    try:
        return setup(index)
    except Exception as error:
        if is_end(error) or isinstance(error, StopIteration):  # neither may end the data
            raise RuntimeError("setup failed") from error
        raise


def _serve(worker: Worker, *request: Any) -> Outcome | None:
    """In the process: load a pickled function, or call it on `(items, seconds)`."""
    if len(request) == 1:
        worker.load(decode_request(Message(request[0])))
        return None
    return worker.call(*request).portable()
