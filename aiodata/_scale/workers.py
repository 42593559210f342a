"""The protocol through which `distribute` gets its workers."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

Exchange = Callable[[Any], Awaitable[Any]]


class Workers(Protocol):
    """Runs jobs elsewhere, for `Dataset.distribute(on=...)`.

    The job, its messages and its replies are opaque, and `pickle` can carry them all.

    Examples:
        >>> import asyncio, contextlib, copy, functools
        >>> class Threads:
        ...     @contextlib.asynccontextmanager
        ...     async def start(self, job, index):
        ...         yield functools.partial(asyncio.to_thread, copy.deepcopy(job))
        >>> list(Dataset.range(4).distribute(2, on=Threads()))
        [0, 1, 2, 3]
    """

    def start(
        self, job: Callable[[Any], Any], index: int, /
    ) -> AbstractAsyncContextManager[Exchange]:
        """Put a job on a worker, and give an async function `exchange(message)`.

        `exchange` returns what the blocking call `job(message)` returns there. If the worker has
        died it raises `WorkerError`, and `start` is called again. Leaving the context frees the
        worker. One whose last exchange was cancelled may be stuck, so it must be ended and not used
        again.

        Args:
            job: The function to call. All calls go to the same copy of it, one at a time.
            index: The number of the worker, from 0.
        """
