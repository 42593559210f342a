"""A first-in, first-out holding area, bounded in items and in bytes."""

import math
from typing import Generic, NamedTuple, TypeVar

from aiodata._checks import check_integer, require
from aiodata._elements.size import nbytes
from aiodata.queues._buffer import Buffer
from aiodata.queues._stores import InOrder

T = TypeVar("T")


class _Staged(NamedTuple, Generic[T]):
    item: T
    size: int


class StagingArea(Generic[T]):
    """A first-in, first-out buffer with a limit on its items and on their bytes.

    Waiting calls are served in the order they were made, and a cancelled one changes nothing.

    Args:
        capacity: The most items that it holds, or 0 for no limit.
        memory_limit: The most bytes that it holds, or 0 for no limit.

    Examples:
        >>> import asyncio
        >>> async def main():
        ...     area = StagingArea(capacity=2)
        ...     await area.put("batch")
        ...     return await area.peek(0), await area.get(), area.size()
        >>> asyncio.run(main())
        ('batch', 'batch', 0)
    """

    def __init__(self, capacity: int = 0, memory_limit: int = 0) -> None:
        check_integer("capacity", capacity, 0)
        check_integer("memory_limit", memory_limit, 0)
        self._capacity = capacity or math.inf
        self._memory_limit = memory_limit
        self._store: InOrder[_Staged[T]] = InOrder()
        self._buffer = Buffer(
            self._store, self._capacity, max_weight=memory_limit, weigh=lambda staged: staged.size
        )

    async def put(self, item: T) -> None:
        """Add an item, waiting for room.

        Args:
            item: Any object.

        Raises:
            InvalidArgumentError: The item alone is larger than `memory_limit`.
        """
        size = nbytes(item) if self._memory_limit else 0
        require(
            size <= self._memory_limit,
            f"an item of {size} bytes is above the memory limit of {self._memory_limit}",
        )
        await self._buffer.put([_Staged(item, size)])

    async def get(self) -> T:
        """Take the oldest item, waiting for one."""
        return (await self._buffer.take_one()).item

    async def peek(self, index: int) -> T:
        """Return an item without taking it, waiting until it is there.

        Args:
            index: Its place, counted from 0 for the oldest.

        Raises:
            InvalidArgumentError: `index` is not below the capacity.
        """
        check_integer("index", index, 0)
        require(index < self._capacity, f"index {index} is past the capacity of {self._capacity}")
        await self._buffer.wait_for_size(index + 1)
        return self._store[index].item

    def size(self) -> int:
        """The number of items held."""
        return len(self._buffer)

    def clear(self) -> None:
        """Drop every item held. Puts that were waiting for room go ahead."""
        self._buffer.clear()
