"""The queues: first in, first out, and shuffled."""

import asyncio
from typing import Any, Generic, Self, TypeVar

from aiodata._checks import check_integer, require
from aiodata._elements.collate import collate, split
from aiodata.queues._buffer import Buffer
from aiodata.queues._stores import InOrder, Shuffled

T = TypeVar("T")


class QueueBase(Generic[T]):
    """What `FIFOQueue` and `RandomShuffleQueue` have in common.

    Waiting calls are served in the order they were made. A cancelled `dequeue` of any kind takes
    nothing, and a cancelled `enqueue` adds nothing. `async for` dequeues until the queue is
    closed and empty.

    Examples:
        >>> import asyncio
        >>> async def main(queue: QueueBase):
        ...     await queue.enqueue_many(["a", "b"])
        ...     queue.close()
        ...     return [element async for element in queue]
        >>> asyncio.run(main(FIFOQueue(8)))
        ['a', 'b']
    """

    def __init__(self, _buffer: Buffer[T]) -> None:
        self._buffer = _buffer

    async def enqueue(self, element: T) -> None:
        """Add an element, waiting for room.

        Args:
            element: Any object.

        Raises:
            QueueClosedError: The queue is closed.
        """
        if not self._buffer.try_put(element):
            await self._buffer.put((element,))

    async def enqueue_many(self, batch: Any) -> None:
        """Add several elements, waiting for room.

        No other call's elements come between them. If this one is cancelled, the rows that were
        already added stay.

        Args:
            batch: A list, an array or a nest of them. Each row is an element, and they may
                outnumber the capacity.

        Raises:
            QueueClosedError: The queue is closed.
        """
        await self._buffer.put(split(batch))

    def enqueue_nowait(self, element: T) -> None:
        """Add an element without waiting.

        Args:
            element: Any object.

        Raises:
            asyncio.QueueFull: `enqueue` would have to wait.
            QueueClosedError: The queue is closed.
        """
        if not self._buffer.try_put(element):
            raise asyncio.QueueFull

    async def dequeue(self) -> T:
        """Take an element, waiting for one.

        Raises:
            OutOfRangeError: The queue is closed and empty.
        """
        return await self._buffer.take_one()

    async def dequeue_many(self, n: int) -> Any:
        """Wait for `n` elements, and take them stacked into a batch.

        Args:
            n: The size of the batch. The queue grows past its capacity if need be.

        Raises:
            OutOfRangeError: The queue is closed, and has fewer. They stay in it.
            InvalidArgumentError: The elements cannot be stacked. They also stay.
        """
        check_integer("n", n, 1)
        return await self._buffer.take(n, collate, at_least=n)

    async def dequeue_up_to(self, n: int) -> Any:
        """Like `dequeue_many`, but a closed queue gives its last elements as a smaller batch.

        Args:
            n: The most elements in the batch.

        Raises:
            OutOfRangeError: The queue is closed and empty.
        """
        check_integer("n", n, 1)
        return await self._buffer.take(n, collate, at_least=1)

    def dequeue_nowait(self) -> T:
        """Take an element without waiting.

        Raises:
            asyncio.QueueEmpty: `dequeue` would have to wait. This call does not overtake a waiting
                one, so it can raise while `size()` is above zero.
            OutOfRangeError: The queue is closed and empty.
        """
        return self._buffer.take_nowait()

    def close(self, cancel_pending_enqueues: bool = False) -> None:
        """Refuse further elements. Those already in the queue can still be taken.

        Args:
            cancel_pending_enqueues: Make the enqueues that are waiting for room raise
                `QueueClosedError`. By default they go ahead.
        """
        self._buffer.close(cancel_pending_enqueues)

    def is_closed(self) -> bool:
        """Whether `close` has been called."""
        return self._buffer.closed

    def size(self) -> int:
        """The number of elements in the queue."""
        return len(self._buffer)

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        return await self._buffer.take_one()

    def _abort(self, failure: BaseException | None) -> None:
        """Close at once, and end with `failure`, if any, in place of `OutOfRangeError`."""
        self._buffer.close(True, failure)


class FIFOQueue(QueueBase[T]):
    """A queue whose elements leave in the order they came. Its methods are `QueueBase`'s.

    Args:
        capacity: The most elements that it holds.

    Examples:
        >>> queue = FIFOQueue(8)
        >>> queue.enqueue_nowait("a")
        >>> queue.enqueue_nowait("b")
        >>> queue.dequeue_nowait(), queue.size()
        ('a', 1)
    """

    def __init__(self, capacity: int) -> None:
        check_integer("capacity", capacity, 1)
        super().__init__(Buffer(InOrder(), capacity))


class RandomShuffleQueue(QueueBase[T]):
    """A queue whose elements leave in random order. Its methods are `QueueBase`'s.

    Args:
        capacity: The most elements that it holds.
        min_after_dequeue: How many it keeps back until it is closed, so that there is always
            something to mix with. It must be below `capacity`.
        seed: With one, the same calls in the same order give the same results.

    Examples:
        >>> import asyncio
        >>> queue = RandomShuffleQueue(8, min_after_dequeue=2, seed=1)
        >>> asyncio.run(queue.enqueue_many([0, 1, 2, 3, 4]))
        >>> asyncio.run(queue.dequeue_many(3))
        array([1, 0, 4])
    """

    def __init__(self, capacity: int, min_after_dequeue: int, seed: int | None = None) -> None:
        check_integer("capacity", capacity, 1)
        check_integer("min_after_dequeue", min_after_dequeue, 0)
        require(
            min_after_dequeue < capacity,
            f"min_after_dequeue ({min_after_dequeue}) must be less than capacity ({capacity})",
        )
        if seed is not None:
            check_integer("seed", seed)
            seed = int(seed)
        super().__init__(Buffer(Shuffled(seed), capacity, reserve=min_after_dequeue))
