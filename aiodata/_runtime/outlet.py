"""Where a run hands its chunks to consumers, and what they have received and finished."""

from collections.abc import AsyncIterator, Iterator
from functools import partial
from typing import Any

from aiodata._concurrency.signals import Signal
from aiodata._plan.chunk import Chunk, LazyState, State, constant


class Page:
    """The chunk that consumers are taking from."""

    __slots__ = ("before", "position", "rows", "size", "taken")

    def __init__(self, chunk: Chunk, before: LazyState) -> None:
        self.rows: Iterator[Any] = iter(chunk.items)
        self.size = chunk.size
        self.taken = 0
        self.position = chunk.position
        self.before = before if chunk.size else chunk.end

    def state_after(self, count: int) -> LazyState:
        return partial(self.position, count) if count else self.before


class Outlet:
    """Consumers never drive a generator: they ask, wait, and take only after waking.

    So a cancelled wait loses nothing, and any number of tasks may pull at once.
    """

    def __init__(self, state: State) -> None:
        self.page = Page(Chunk.at(constant(state)), constant(state))
        self.in_hand = False  # the last element taken is not finished
        self.held_back: LazyState | None = (
            None  # what is finished, where that is not for us to tell
        )
        self.ended = False
        self.error: BaseException | None = None
        self.filled = Signal()
        self.moved = Signal()  # what is finished may have changed
        self.has_moved = False
        self._asked = Signal()
        self._wanted = False

    def received(self) -> LazyState:
        page = self.page
        return page.state_after(page.taken)

    def finished(self) -> LazyState:
        page = self.page
        return self.held_back or page.state_after(max(0, page.taken - self.in_hand))

    def ready(self) -> bool:
        """Whether there is an element to take or an end to see. If not, ask for more."""
        page = self.page
        if page.taken < page.size or self.ended:
            return True
        self._wanted = True
        self._asked.notify()
        return False

    def take(self) -> Any:
        """The next element of the page, which must have one."""
        page = self.page
        element = next(page.rows)
        page.taken += 1
        self.in_hand = True
        return element

    def raise_error(self) -> None:
        """Raise the error that ended the run, if there is one and nobody has had it."""
        error, self.error = self.error, None
        if error is not None:
            raise error

    def touch(self) -> None:
        self.has_moved = True
        self.moved.notify()

    def end(self, error: BaseException | None = None) -> None:
        """Deliver nothing more, not even the rest of the page."""
        self.page.size, self.page.rows = 0, iter(())
        self.error = self.error or error
        self.ended = True
        self.filled.notify()

    async def pump(self, chunks: AsyncIterator[Chunk]) -> None:
        """Turn the page whenever a consumer asks, until the chunks end."""
        while True:
            await self._asked.until(self._is_wanted)
            chunk = await anext(chunks, None)
            if chunk is None or self.ended:
                return
            self._wanted = not chunk.size
            self.page = Page(chunk, self.received())
            if chunk.size:
                self.filled.notify()
            else:
                self.touch()
            del chunk

    def _is_wanted(self) -> bool:
        return self._wanted and self.page.taken >= self.page.size
