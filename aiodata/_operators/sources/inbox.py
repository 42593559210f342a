"""`Inbox`: a source whose senders wait until their elements are finished."""

import asyncio
import threading
from collections import deque
from dataclasses import dataclass, field
from typing import TypeVar

from aiodata._checks import check_integer, require
from aiodata._core.concurrency.signals import Signal
from aiodata._core.protocols.source import (
    Assigned,
    Page,
    PartitionedSource,
    SourceContext,
    SourceSession,
)
from aiodata.errors import QueueClosedError

T = TypeVar("T")


@dataclass(eq=False, slots=True)
class _Receipt:
    done: bool = False
    error: Exception | None = None
    changed: Signal = field(default_factory=Signal)

    def finish(self) -> None:
        self.done = True
        self.changed.notify()

    def give_up(self) -> None:
        self.error = self.error or QueueClosedError("the run ended before the element was finished")
        self.finish()


class Inbox(PartitionedSource[T]):
    """A source for request handlers, which answer only once their element is stored.

    One run reads it, through `Dataset.from_source`, and closes it by ending. Batches of it need
    `max_wait`.

    Args:
        capacity: How many elements it holds that the pipeline has not read.

    Examples:
        >>> import asyncio
        >>> async def serve(stored):
        ...     inbox = ad.Inbox(1000)
        ...     batches = Dataset.from_source(inbox).batch(500, max_wait=0, collate=list)
        ...     storing = asyncio.create_task(batches.for_each(stored.extend))
        ...     await inbox.submit("event")  # in a handler
        ...     print(stored)
        ...     inbox.close()
        ...     await storing
        >>> asyncio.run(serve([]))
        ['event']
    """

    def __init__(self, capacity: int) -> None:
        check_integer("capacity", capacity, 1)
        self._capacity = capacity
        self._unread: deque[tuple[T, _Receipt]] = deque()
        self._closed = self._connected = False
        self._lock = threading.Lock()  # the run may be on another thread than the senders
        self._arrived, self._room = Signal(), Signal()

    async def submit(self, element: T, *, wait: bool = True) -> None:
        """Return once all that came from `element` is finished or filtered out.

        Once the element is in, cancelling this withdraws nothing.

        Args:
            element: Any object.
            wait: Whether to wait for room in a full inbox.

        Raises:
            asyncio.QueueFull: If the inbox is full, and `wait` is false.
            QueueClosedError: If the inbox is closed, or the run fails or ends before the element
                is finished. It may then have been stored or not.
            Exception: The element's own error, if `on_error` or `ignore_errors` took it.
        """
        receipt = _Receipt()
        while not self._offer(element, receipt):
            if not wait:
                raise asyncio.QueueFull
            await self._room.until(lambda: self._closed or len(self._unread) < self._capacity)
        await receipt.changed.until(lambda: receipt.done)
        if receipt.error is not None:
            raise receipt.error

    def size(self) -> int:
        """How many elements the pipeline has not read."""
        return len(self._unread)

    def close(self) -> None:
        """Accept nothing more. The source ends after the elements that it holds."""
        with self._lock:
            self._closed = True
        self._arrived.notify()
        self._room.notify()

    def _offer(self, element: T, receipt: _Receipt) -> bool:
        with self._lock:
            if self._closed:
                raise QueueClosedError("the inbox is closed")
            if len(self._unread) >= self._capacity:
                return False
            self._unread.append((element, receipt))
        self._arrived.notify()
        return True

    def open(self, context: SourceContext) -> SourceSession[T]:
        """Make the one run's session. `Dataset.from_source` calls this.

        Args:
            context: Facts about the run.
        """
        require(not self._connected, "an Inbox serves one run: make a new one for each")
        self._connected = True
        return _InboxSession(self)

    def _abandon(self) -> None:
        """A run has ended. Unless another is reading, nobody will take the unread elements."""
        if not self._connected:
            self._connected = True
            self.close()
            while self._unread:
                self._unread.popleft()[1].give_up()


class _InboxSession(SourceSession[T]):
    def __init__(self, inbox: Inbox[T]) -> None:
        self._inbox, self._is_assigned = inbox, False
        self._unfinished: set[_Receipt] = set()

    async def read(self, most: int) -> Page[T] | Assigned:
        if not self._is_assigned:
            self._is_assigned = True
            return Assigned([""])
        inbox = self._inbox
        await inbox._arrived.until(lambda: inbox._unread or inbox._closed)
        if not inbox._unread:
            raise StopAsyncIteration
        return self._take(min(most, inbox.size()))

    def backlog(self) -> Page[T]:
        self._inbox.close()
        return self._take(self._inbox.size())

    async def ack(self, tokens: list[_Receipt]) -> None:
        self._unfinished.difference_update(tokens)
        for receipt in tokens:
            receipt.finish()

    def skipped(self, token: _Receipt, error: Exception) -> None:
        if token in self._unfinished:
            token.error = token.error or error

    async def lag(self) -> int:
        return self._inbox.size()

    async def aclose(self) -> None:
        self.backlog()
        while self._unfinished:
            self._unfinished.pop().give_up()

    def _take(self, count: int) -> Page[T]:
        pairs = [self._inbox._unread.popleft() for _ in range(count)]
        receipts = [receipt for _, receipt in pairs]
        self._unfinished.update(receipts)
        self._inbox._room.notify()
        return Page([element for element, _ in pairs], receipts)
