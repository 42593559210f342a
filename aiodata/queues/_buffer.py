"""The bounded buffer behind every queue: limits, waiting in line, and closing."""

import asyncio
import contextlib
import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from aiodata.errors import AiodataError, OutOfRangeError, QueueClosedError
from aiodata.queues._stores import Store

T = TypeVar("T")
R = TypeVar("R")


def running_loop() -> asyncio.AbstractEventLoop:
    if (loop := asyncio._get_running_loop()) is None:
        raise AiodataError("aiodata.queues needs asyncio: on trio, use an anyio memory stream")
    return loop


class _Waiter:
    """A call that waits for its turn. `wanted` is the number of elements it is waiting for."""

    def __init__(self, wanted: int) -> None:
        self.wanted = wanted
        self._woken: asyncio.Future[None] | None = None

    async def sleep(self) -> None:
        self._woken = running_loop().create_future()
        await self._woken

    def wake(self) -> None:
        if self._woken is not None and not self._woken.done():
            self._woken.set_result(None)


class Buffer(Generic[T]):
    """Puts wait in one line and takes in another, and only the first call in a line may act.

    Nothing is handed to a sleeping call: it wakes, looks again, and moves its elements with no
    await in between. So a cancellation, whenever it lands, finds no element in transit.

    `reserve` elements are kept back until the input ends. `weigh` gives an element's share of
    `max_weight`, and must give the same on the way out as on the way in.
    """

    def __init__(
        self,
        store: Store[T],
        capacity: float,
        *,
        reserve: int = 0,
        max_weight: float = math.inf,
        weigh: Callable[[T], int] | None = None,
    ) -> None:
        self._store = store
        self._capacity = capacity
        self._reserve = reserve
        self._max_weight = max_weight
        self._weigh = weigh
        self._weight = 0
        self._putters: deque[_Waiter] = deque()
        self._takers: deque[_Waiter] = deque()
        self._watchers: deque[_Waiter] = deque()
        self._puts_cancelled = False
        self._failure: BaseException | None = None
        self.closed = False

    def __len__(self) -> int:
        return len(self._store)

    async def put(self, elements: Iterable[T]) -> None:
        """Add the elements as room allows, with no other putter's in between."""
        self._check_open()
        with self._waiting_in(self._putters) as waiter:
            for element in elements:
                while self._putters[0] is not waiter or not self._has_room(element):
                    await waiter.sleep()
                    if self._puts_cancelled:
                        raise QueueClosedError("the queue was closed during a wait for room")
                self._add(element)

    def try_put(self, element: T) -> bool:
        """Add an element, unless that would need a wait."""
        self._check_open()
        if self._putters or not self._has_room(element):
            return False
        self._add(element)
        return True

    async def take(self, count: int, finish: Callable[[list[T]], R], *, at_least: int) -> R:
        """Remove `count` elements, or down to `at_least` at the end, and return `finish` of them.

        If `finish` raises, they stay.
        """
        with self._waiting_in(self._takers, count) as waiter:
            self._wake()  # a take of more than the capacity raises the limit for puts
            while self._takers[0] is not waiter or not self._can_answer(count):
                await waiter.sleep()
            self._check_supply(at_least)
            return self._remove(min(count, len(self)), finish)

    async def take_one(self) -> T:
        if self._takers or len(self._store) <= self._reserve:
            return await self.take(1, _first, at_least=1)
        return self._remove_one()

    def take_nowait(self) -> T:
        if self._takers or len(self._store) <= self._reserve:
            self._check_supply(1)
            if self._takers or not self._input_ended():
                raise asyncio.QueueEmpty
        return self._remove_one()

    async def wait_for_size(self, size: int) -> None:
        """Wait until that many elements are held, without holding up any taker."""
        with self._waiting_in(self._watchers) as waiter:
            while len(self) < size:
                await waiter.sleep()

    def clear(self) -> None:
        self._remove(len(self), len)

    def close(self, cancel_puts: bool, failure: BaseException | None = None) -> None:
        """Refuse new puts. Takers that then find too little get `failure`, if there is one."""
        self.closed = True
        if self._failure is None:
            self._failure = failure
        if cancel_puts:
            self._puts_cancelled = True
            for waiter in self._putters:
                waiter.wake()
        self._wake()

    def _input_ended(self) -> bool:
        return self.closed and (self._puts_cancelled or not self._putters)

    def _can_answer(self, count: int) -> bool:
        return len(self) >= count + self._reserve or self._input_ended()

    def _has_room(self, element: T) -> bool:
        # The limit stretches to what the first taker wants, or it could wait for ever.
        size = len(self._store)
        if size >= self._capacity and not (
            self._takers and size < self._takers[0].wanted + self._reserve
        ):
            return False
        return self._weigh is None or self._weight + self._weigh(element) <= self._max_weight

    def _check_open(self) -> None:
        if self.closed:
            raise QueueClosedError("the queue is closed")

    def _check_supply(self, count: int) -> None:
        if self._input_ended() and len(self) < count:
            if self._failure is not None:
                raise self._failure
            raise OutOfRangeError(
                f"the queue is closed and has too few elements (wanted {count}, has {len(self)})"
            )

    def _add(self, element: T) -> None:
        self._store.append(element)
        if self._weigh is not None:
            self._weight += self._weigh(element)
        self._wake()

    def _remove_one(self) -> T:
        element = self._store.take()
        if self._weigh is not None:
            self._weight -= self._weigh(element)
        self._wake()
        return element

    def _remove(self, count: int, finish: Callable[[list[T]], R]) -> R:
        elements = [self._store.take() for _ in range(count)]
        try:
            result = finish(elements)
        except BaseException:
            self._store.put_back(elements)
            raise
        if self._weigh is not None:
            self._weight -= sum(map(self._weigh, elements))
        self._wake()
        return result

    @contextlib.contextmanager
    def _waiting_in(self, line: deque[_Waiter], wanted: int = 0) -> Iterator[_Waiter]:
        waiter = _Waiter(wanted)
        line.append(waiter)
        try:
            yield waiter
        finally:
            line.remove(waiter)
            self._wake()

    def _wake(self) -> None:
        if self._putters:
            self._putters[0].wake()
        if self._takers:
            self._takers[0].wake()
        for waiter in self._watchers:
            waiter.wake()


def _first(elements: list[T]) -> T:
    return elements[0]
