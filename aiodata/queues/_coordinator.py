"""Runs the producers that fill queues, for as long as a block lasts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator
from types import TracebackType
from typing import Any, NoReturn, Self, TypeVar

from aiodata._checks import require
from aiodata.errors import OutOfRangeError, QueueClosedError
from aiodata.queues._queues import QueueBase

T = TypeVar("T")


class Coordinator:
    """Owns the tasks that feed queues:

        async with Coordinator() as coord:
            coord.feed(queue, dataset)
            while not coord.should_stop():
                await train_step(await queue.dequeue_many(32))

    Leaving the block stops the producers and waits for their cleanup. An `OutOfRangeError` leaves
    it quietly. If a producer fails, the block is cancelled wherever it is waiting, and the
    unfinished queues end with that error instead of `OutOfRangeError`. The first error, a
    producer's or the block's, is raised as itself.
    """

    def __init__(self) -> None:
        self._block: asyncio.Task[Any] | None = None
        self._block_cancelled = False
        self._producers: set[asyncio.Task[None]] = set()
        self._cleaning_up: set[asyncio.Task[None]] = set()
        self._producer_counts: Counter[QueueBase[Any]] = Counter()
        self._stopping = False
        self._error: BaseException | None = None

    def feed(self, queue: QueueBase[T], *datasets: AsyncIterable[T]) -> None:
        """Start a producer for each async iterable. The queue is closed after its last producer."""
        if self._block is None:
            raise RuntimeError("feed must be called inside `async with Coordinator()`")
        require(isinstance(queue, QueueBase), f"feed needs an aiodata queue, not {queue!r}")
        require(datasets, "feed needs at least one dataset")
        for dataset in datasets:
            require(
                isinstance(dataset, AsyncIterable),
                f"feed needs datasets or other async iterables, not a {type(dataset).__name__}",
            )
        if self._stopping:
            queue._abort(self._error)
            return
        if queue.is_closed():
            raise QueueClosedError("a closed queue cannot be fed")
        self._producer_counts[queue] += len(datasets)
        for dataset in datasets:
            task = asyncio.create_task(self._produce(queue, dataset), name="aiodata-feed")
            self._producers.add(task)
            task.add_done_callback(self._forget)

    def request_stop(self) -> None:
        """Stop the producers and close their queues. The block goes on, and may empty them."""
        if self._stopping:
            return
        self._stopping = True
        for queue in self._producer_counts:
            queue._abort(self._error)
        for task in self._producers - self._cleaning_up:
            task.cancel()

    def should_stop(self) -> bool:
        """Whether a stop was requested, a producer has failed or the block has ended."""
        return self._stopping

    async def __aenter__(self) -> Self:
        if self._block is not None or self._stopping:
            raise RuntimeError("a Coordinator can be entered only once, and before any stop")
        self._block = asyncio.current_task()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        block, self._block = self._block, None
        if block is not None and self._block_cancelled:
            block.uncancel()
        self.request_stop()
        quiet = error is None or isinstance(error, OutOfRangeError | asyncio.CancelledError)
        # KeyboardInterrupt and SystemExit are never hidden behind a producer's error.
        if not quiet and (self._error is None or not isinstance(error, Exception)):
            self._error = error
        cancellation = await self._join()
        outcome = cancellation if self._error is None else self._error
        if outcome is not None and outcome is not error:
            _raise_unchanged(outcome)
        return isinstance(error, OutOfRangeError)

    async def _join(self) -> asyncio.CancelledError | None:
        """Wait for every producer, and put off until then a cancellation that comes meanwhile."""
        cancellation = None
        while self._producers:
            try:
                await asyncio.wait(self._producers)
            except asyncio.CancelledError as error:
                cancellation = error
        return cancellation

    async def _produce(self, queue: QueueBase[T], dataset: AsyncIterable[T]) -> None:
        task = asyncio.current_task()
        assert task is not None
        iterator = None
        try:
            iterator = aiter(dataset)
            await _copy(iterator, queue)
        except asyncio.CancelledError as error:
            if not task.cancelling():  # it comes from something that the dataset awaited
                failure = RuntimeError("something that a producer waited for was cancelled")
                failure.__cause__ = error
                self._fail(failure, task)
        except Exception as error:
            if not _is_end_of_input(error):
                self._fail(error, task)
        self._cleaning_up.add(task)
        try:
            if iterator is not None and hasattr(iterator, "aclose"):
                await iterator.aclose()
        except Exception as error:
            self._fail(error, task)
        finally:
            self._producer_counts[queue] -= 1
            if not self._producer_counts[queue]:
                del self._producer_counts[queue]
                queue.close()

    def _fail(self, error: Exception, producer: asyncio.Task[None]) -> None:
        if self._error is not None:
            return
        self._error = error
        self._cleaning_up.add(producer)
        self.request_stop()
        if self._block is not None:
            self._block_cancelled = self._block.cancel()

    def _forget(self, task: asyncio.Task[None]) -> None:
        self._producers.discard(task)
        self._cleaning_up.discard(task)


async def _copy(iterator: AsyncIterator[T], queue: QueueBase[T]) -> None:
    async for element in iterator:
        try:
            await queue.enqueue(element)
        except QueueClosedError:
            return


def _is_end_of_input(error: Exception) -> bool:
    """Python turns an `OutOfRangeError` that leaves an async generator into a `RuntimeError`."""
    return type(error) is RuntimeError and isinstance(error.__cause__, StopAsyncIteration)


def _raise_unchanged(error: BaseException) -> NoReturn:
    """Raise `error` without making the block's cancellation its context."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
