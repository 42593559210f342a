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
    """

    def __init__(self, _buffer: Buffer[T]) -> None:
        self._buffer = _buffer

    async def enqueue(self, element: T) -> None:
        """Add an element, waiting for room. Raises `QueueClosedError` if the queue is closed."""
        if not self._buffer.try_put(element):
            await self._buffer.put((element,))

    async def enqueue_many(self, batch: Any) -> None:
        """Add the rows of a list, an array or a nest of them, which may outnumber the capacity.

        No other call's elements come between them. If this one is cancelled, the rows that were
        already added stay.
        """
        await self._buffer.put(split(batch))

    def enqueue_nowait(self, element: T) -> None:
        """Like `enqueue`, but raises `asyncio.QueueFull` instead of waiting."""
        if not self._buffer.try_put(element):
            raise asyncio.QueueFull

    async def dequeue(self) -> T:
        """Take an element, waiting for one. Raises `OutOfRangeError` once closed and empty."""
        return await self._buffer.take_one()

    async def dequeue_many(self, n: int) -> Any:
        """Take `n` elements, stacked into a batch. The queue grows past its capacity if need be.

        On a closed queue with fewer, raises `OutOfRangeError` and leaves them there. Elements
        that cannot be stacked also stay.
        """
        check_integer("n", n, 1)
        return await self._buffer.take(n, collate, at_least=n)

    async def dequeue_up_to(self, n: int) -> Any:
        """Like `dequeue_many`, but a closed queue gives its last elements as a smaller batch."""
        check_integer("n", n, 1)
        return await self._buffer.take(n, collate, at_least=1)

    def dequeue_nowait(self) -> T:
        """Like `dequeue`, but raises `asyncio.QueueEmpty` instead of waiting.

        It does not overtake a waiting call, so it can raise while `size()` is above zero.
        """
        return self._buffer.take_nowait()

    def close(self, cancel_pending_enqueues: bool = False) -> None:
        """Refuse further elements. Those already in the queue can still be taken.

        Enqueues that are waiting for room go ahead, unless `cancel_pending_enqueues` makes them
        raise `QueueClosedError`.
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
    """A queue of up to `capacity` elements, which leave in the order they came."""

    def __init__(self, capacity: int) -> None:
        check_integer("capacity", capacity, 1)
        super().__init__(Buffer(InOrder(), capacity))


class RandomShuffleQueue(QueueBase[T]):
    """A queue of up to `capacity` elements, which leave in random order.

    Until it is closed it keeps `min_after_dequeue` elements back, so that there is always
    something to mix with. With a `seed`, the same calls in the same order give the same results.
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
