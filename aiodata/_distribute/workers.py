"""The protocol through which `distribute` gets its workers."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

Exchange = Callable[[Any], Awaitable[Any]]


class Workers(Protocol):
    """Runs jobs elsewhere, for `Dataset.distribute(on=...)`.

    The job, its messages and its replies are opaque, and `pickle` can carry them all.
    """

    def start(
        self, job: Callable[[Any], Any], index: int, /
    ) -> AbstractAsyncContextManager[Exchange]:
        """Put `job` on worker number `index`, and give an async function `exchange(message)`.

        `exchange` returns what the blocking call `job(message)` returns there. All calls go to
        the same copy of `job`, one at a time. If the worker has died it raises `WorkerError`, and
        `start` is called again. Leaving the context frees the worker. One whose last exchange
        was cancelled may be stuck, so it must be ended and not used again.
        """
