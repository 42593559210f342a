"""Runs the producers that fill queues, for as long as a block lasts."""

import asyncio
from collections import Counter
from collections.abc import AsyncIterable, AsyncIterator
from contextlib import suppress
from types import TracebackType
from typing import Any, NoReturn, Self, TypeVar

from aiodata._checks import require
from aiodata._core.calls.failures import stop_in, unless_cancelled
from aiodata._core.concurrency.interrupt import Interrupt, Watch, complete, interruptible
from aiodata.errors import OutOfRangeError, QueueClosedError
from aiodata.queues._buffer import running_loop
from aiodata.queues._queues import QueueBase

T = TypeVar("T")


class Coordinator:
    """Owns the tasks that feed queues, for as long as an `async with` block lasts.

    Leaving the block stops the producers and waits for their cleanup. An `OutOfRangeError` leaves
    it quietly. If a producer fails, the block is cancelled wherever it is waiting, and the
    unfinished queues end with that error instead of `OutOfRangeError`. The first error, a
    producer's or the block's, is raised as itself.

    Raises:
        RuntimeError: It is entered twice, or after a stop.

    Examples:
        >>> import asyncio
        >>> async def main():
        ...     queue = FIFOQueue(8)
        ...     async with Coordinator() as coord:
        ...         coord.feed(queue, Dataset.range(4))
        ...         while not coord.should_stop():
        ...             print(await queue.dequeue_many(2))
        >>> asyncio.run(main())
        [0 1]
        [2 3]
    """

    def __init__(self) -> None:
        self._block: Watch | None = None
        self._producers: set[asyncio.Task[None]] = set()
        self._producer_counts: Counter[QueueBase[Any]] = Counter()
        self._stop = Interrupt()
        self._error: BaseException | None = None

    def feed(self, queue: QueueBase[T], *datasets: AsyncIterable[T]) -> None:
        """Start tasks that copy elements into a queue.

        Args:
            queue: An aiodata queue. It is closed after its last producer.
            *datasets: Datasets or other async iterables. Each gets a producer of its own.

        Raises:
            RuntimeError: It is called outside the `async with` block.
            QueueClosedError: The queue is closed already.
        """
        if self._block is None:
            raise RuntimeError("feed must be called inside `async with Coordinator()`")
        require(isinstance(queue, QueueBase), f"feed needs an aiodata queue, not {queue!r}")
        require(datasets, "feed needs at least one dataset")
        for dataset in datasets:
            require(
                isinstance(dataset, AsyncIterable),
                f"feed needs datasets or other async iterables, not a {type(dataset).__name__}",
            )
        if self._stop.fired:
            queue._abort(self._error)
            return
        if queue.is_closed():
            raise QueueClosedError("a closed queue cannot be fed")
        self._producer_counts[queue] += len(datasets)
        for dataset in datasets:
            task = asyncio.create_task(self._produce(queue, dataset), name="aiodata-feed")
            self._producers.add(task)
            task.add_done_callback(self._producers.discard)

    def request_stop(self) -> None:
        """Stop the producers and close their queues. The block goes on, and may empty them."""
        if self._stop.fired:
            return
        self._stop.fire()
        for queue in self._producer_counts:
            queue._abort(self._error)

    def should_stop(self) -> bool:
        """Whether a stop was requested, a producer has failed or the block has ended."""
        return self._stop.fired

    async def __aenter__(self) -> Self:
        if self._block is not None or self._stop.fired:
            raise RuntimeError("a Coordinator can be entered only once, and before any stop")
        running_loop()
        self._block = Watch(Interrupt(), recancel=False)
        self._block.__enter__()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        block, self._block = self._block, None
        assert block is not None
        with suppress(StopAsyncIteration):  # a producer failed, and its error is raised below
            block.__exit__(kind, error, traceback)
        self.request_stop()
        quiet = error is None or isinstance(error, OutOfRangeError | asyncio.CancelledError)
        # KeyboardInterrupt and SystemExit are never hidden behind a producer's error.
        if not quiet and (self._error is None or not isinstance(error, Exception)):
            self._error = error
        cancellation = await complete(self._join)
        outcome = cancellation if self._error is None else self._error
        if outcome is not None and outcome is not error:
            _raise_unchanged(outcome)
        return isinstance(error, OutOfRangeError)

    async def _join(self) -> None:
        if self._producers:
            await asyncio.wait(self._producers)

    async def _produce(self, queue: QueueBase[T], dataset: AsyncIterable[T]) -> None:
        iterator: AsyncIterator[T] | None = None

        async def copy() -> None:
            nonlocal iterator
            async for element in (iterator := aiter(dataset)):
                try:
                    await queue.enqueue(element)
                except QueueClosedError:
                    return

        try:
            await interruptible(self._stop, copy, recancel=False)
        except (Exception, asyncio.CancelledError) as error:
            if not isinstance(stop_in(error), StopAsyncIteration):
                self._fail(unless_cancelled(error))
        finally:
            try:
                if iterator is not None and hasattr(iterator, "aclose"):
                    await iterator.aclose()
            except Exception as error:
                self._fail(error)
            self._producer_counts[queue] -= 1
            if not self._producer_counts[queue]:
                del self._producer_counts[queue]
                queue.close()

    def _fail(self, error: BaseException) -> None:
        if self._error is None:
            self._error = error
            self.request_stop()
            if self._block is not None:
                self._block.cancel()


def _raise_unchanged(error: BaseException) -> NoReturn:
    """Raise `error` without making the block's cancellation its context."""
    context = error.__context__
    try:
        raise error
    finally:
        error.__context__ = context
