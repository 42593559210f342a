"""A worker process that is borrowed from the pool, to load a function and call it."""

import threading
from typing import Any, Self

from aiodata._core.processes.child import Child
from aiodata._core.processes.pickling import decode_reply, describe, encode_request
from aiodata._core.processes.pool import POOL
from aiodata._core.processes.server import UNLOAD
from aiodata._core.processes.surroundings import Surroundings
from aiodata.errors import InvalidArgumentError, WorkerError


class WorkerProcess:
    """The loan of a process, from `borrow` until the first `release` or `kill`.

    `load` and `call` block, and are for one thread at a time. Once the loan has ended they raise
    `WorkerError`, while `release` and `kill` do nothing: the process may have a new borrower.
    """

    def __init__(self, child: Child) -> None:
        self._child = child
        self._ended = threading.Lock()  # acquired by whoever ends the loan, and never released

    @classmethod
    def borrow(cls) -> Self:
        """Take an idle process, or else start one, without waiting for it to be ready."""
        return cls(POOL.borrow())

    def load(self, payload: bytes) -> None:
        """Send a callable from `pack`, with the current import path, directory and environment."""
        self._request("load", (Surroundings.capture(), payload))

    def call(self, *args: object) -> Any:
        """Call the loaded callable. Its exception is raised here, with the worker's traceback."""
        return self._request("call", args)

    def release(self) -> None:
        """Drop the callable and return the process to the pool. One in mid-call is killed."""
        if self._ended.acquire(blocking=False):
            if self._child.notify(UNLOAD):
                POOL.give_back(self._child)
            else:
                self._child.kill()

    def kill(self) -> None:
        """Kill and reap the process, from any thread. A call in progress raises `WorkerError`."""
        if self._ended.acquire(blocking=False):
            self._child.kill()

    def _request(self, action: str, args: tuple[object, ...]) -> Any:
        try:
            request = encode_request((action, args))
        except Exception as error:
            raise InvalidArgumentError(
                f"an argument cannot be pickled for a worker process ({describe(error)})"
            ) from error
        with self._child.in_use:  # so that `release` cannot come between the check and the request
            if self._ended.locked():
                raise WorkerError("the worker process has been released or killed")
            reply = self._child.exchange(request)
        try:
            result, failure = decode_reply(reply)
        except Exception as error:
            raise WorkerError(
                f"the result of a worker process cannot be unpickled ({describe(error)})"
            ) from error
        if failure is not None:
            raise failure
        return result
