"""Where a run hands its chunks to consumers, and what they have received and finished."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from typing import Any

from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, LazyState, State, constant, shifted
from aiodata._core.runtime.inputs import NOT_NOW, Input
from aiodata._core.runtime.pace import Streak


class CurrentChunk:
    """The chunk that consumers are taking from, and how far they have come."""

    __slots__ = (
        "before",
        "items",
        "next_wanted",
        "origins",
        "position",
        "rows",
        "size",
        "taken",
        "taken_within",
    )

    def __init__(self, chunk: Chunk, before: LazyState) -> None:
        self.items = chunk.items  # the last ones, once `Outlet.read_now` has added to it
        self.rows: Iterator[Any] = iter(chunk.items)
        self.size = chunk.size
        self.taken = 0
        self.position = chunk.position
        self.origins = chunk.origins
        self.before = before if chunk.size else chunk.end
        self.next_wanted = not chunk.size  # a consumer is waiting for the chunk after this one
        self.taken_within = inf  # seconds, if the consumer that waited for it took it in one step

    def state_after(self, count: int) -> LazyState:
        return partial(self.position, count) if count else self.before


class Outlet:
    """The downstream end of a run, which holds one chunk for consumers to take elements from.

    Consumers never drive a generator: they ask, wait, and take only after waking. So a cancelled
    wait loses nothing, and any number of tasks may pull at once, also from another thread.
    """

    def __init__(self, state: State) -> None:
        self.current = CurrentChunk(Chunk.at(constant(state)), constant(state))
        self.current.next_wanted = False
        self._taken_before = 0  # from earlier chunks
        self.lock = threading.Lock()  # for threads that share a stream
        self.in_hand = False  # the consumer is still at work on the last element that it took
        # Set by a consumer that takes further elements before it has finished the earlier ones.
        self.finished_up_to: LazyState | None = None
        # If this is set, an empty chunk waits in `empty` for `take_chunk`, like any other.
        self.gives_empty = False
        self.empty: Chunk | None = None
        self.barriers: list[Barrier] = []  # those that are done after the next commit
        self.ended = False
        self.error: BaseException | None = None
        self.filled = Signal()
        self.commit_due = False
        self.commit_requested = Signal()
        self._asked = Signal()
        self._source: Input | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def taken(self) -> int:
        return self._taken_before + self.current.taken

    def advance(self, chunk: Chunk) -> None:
        """Go on to the next chunk, when all of the current one has been taken."""
        self._taken_before, self.current = self.taken, CurrentChunk(chunk, self.received())

    def received(self) -> LazyState:
        current = self.current
        return current.state_after(current.taken)

    def finished(self) -> LazyState:
        current = self.current
        count = max(0, current.taken - self.in_hand)
        return self.finished_up_to or current.state_after(count)

    def ready(self) -> bool:
        """Whether there is an element to take, or the run has ended. If not, ask for a chunk."""
        current = self.current
        if current.taken < current.size or self.ended or self.empty:
            return True
        current.next_wanted = True
        self._asked.notify()
        return False

    def take(self) -> Any:
        """The next element of the current chunk, which must have one."""
        current = self.current
        element = next(current.rows)
        self.in_hand = True  # first, or a commit on another thread could count it as finished
        current.taken += 1
        return element

    def take_chunk(self) -> Chunk:
        """The rest of the current chunk, for a consumer that sets `finished_up_to`."""
        if empty := self.empty:
            self.empty = None
            self._asked.notify()
            return empty
        current = self.current
        items, taken = current.items, current.taken
        if taken >= len(items):  # it is the one that `read_now` added
            rest = Chunk(items, shifted(current.position, taken))
        else:
            rest = Chunk(items, current.position, None, current.origins).slice(taken, len(items))
        current.taken += rest.size
        return rest

    def read_now(self) -> bool:
        """Add an element to a chunk that has all been taken, if the stages have a shortcut."""
        current, source = self.current, self._source
        if source is None or current.next_wanted or self.ended:
            return False
        if self._loop is not asyncio._get_running_loop():
            return False
        if (element := source.read_now()) is NOT_NOW:
            return False
        current.items = (element,)
        current.rows = iter(current.items)
        current.size += 1
        return not self.ended  # a function on the way may have ended the run

    def raise_error(self) -> None:
        """Raise the error that ended the run, if there is one and it has not been raised yet."""
        error, self.error = self.error, None
        if error is not None:
            raise error

    def request_commit(self) -> None:
        self.commit_due = True
        self.commit_requested.notify()

    def end(self, error: BaseException | None = None) -> None:
        """Deliver nothing more, not even the rest of the current chunk."""
        self.error = self.error or error
        self.current.size, self.ended = 0, True
        self.filled.notify()

    async def pump(self, chunks: Input, demand: Callable[[], int]) -> None:
        """Fetch the next chunk whenever a consumer asks, until the chunks end.

        `demand()` is how many elements the consumer is sure to ask for.
        """
        self._source, self._loop = chunks, asyncio.get_running_loop()
        streak, clock = Streak(), self._loop.time
        while True:
            given = clock()
            await self._asked.until(lambda: self.current.next_wanted and not self.empty)
            # On a busy loop, other tasks take most of the time since it was given.
            streak.note(self.current.size, min(clock() - given, self.current.taken_within))
            count = demand()
            chunks.want(count, streak.ahead if count == 1 else 0)
            chunk = await anext(chunks, None)
            if chunk is None or self.ended:
                return
            self.advance(chunk)
            if chunk.size or self.gives_empty:
                self.empty = None if chunk.size else chunk
                self.filled.notify()
            else:
                if chunk.barrier and self.finished_up_to is None:
                    self.barriers.append(chunk.barrier)
                self.request_commit()
            del chunk
