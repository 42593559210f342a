"""Sources that users write as a generator, and the sessions through which a run reads them."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from functools import partial
from itertools import count
from time import perf_counter
from typing import Any, Protocol, TypeVar

from aiodata._checks import require
from aiodata._core.calls.failures import Ending, ending_of
from aiodata._core.calls.function import resolved
from aiodata._core.calls.reuse import unshared_first
from aiodata._core.concurrency.bridge import iterate_on_caller
from aiodata._core.concurrency.interrupt import RECANCEL
from aiodata._core.concurrency.signals import Signal
from aiodata._core.protocols.source import Assigned, Page, SourceSession
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.size import nbytes
from aiodata._elements.snapshot import json_snapshot
from aiodata.errors import InvalidArgumentError

T_co = TypeVar("T_co", covariant=True)
_WEIGHED_EVERY = 16  # elements


class Source(Protocol[T_co]):
    """What `Dataset.from_source` reads.

    With an `async def commit(position)` too, it is an acknowledged source. A restore does not
    count on such a source to give the same elements again, unless it sets `replays = True`.

    Examples:
        >>> class Letters:
        ...     async def read(self, position):
        ...         for index in range(position or 0, 3):
        ...             yield "abc"[index], index + 1
        >>> list(Dataset.from_source(Letters()))
        ['a', 'b', 'c']
    """

    def read(self, position: Any, /) -> AsyncIterator[tuple[T_co, Any]]:
        """Yield `(element, position after it)` for each element. A position is any JSON value.

        Args:
            position: One that was yielded earlier, to go on from there, or `None` at the start.
        """


class GeneratorSession(SourceSession[Any]):
    """The pages of a `Source`. A task advances its generator on demand, and closes it in `aclose`.

    So a page can leave while the generator waits, and a drain does not close the connection that
    the last commit needs.
    """

    def __init__(self, ctx: Context, source: Any) -> None:
        self._source = source
        self._host, self._memory = ctx.host, ctx.resources.memory
        self._is_assigned = False
        self._last: Any = None  # the position from which a retry goes on
        self._elements: list[Any] = []
        self._marks: list[Any] = []  # what the generator gave with each
        self._wanted = 0
        self._ending: Ending | None = None
        self._closing_error: Exception | None = None
        self._asked, self._arrived = Signal(), Signal()
        self._task = ctx.host.group.create_task(self._serve())

    async def read(self, most: int) -> Page[Any] | Assigned:
        if not self._is_assigned:
            self._is_assigned = True
            return Assigned([""])
        self._wanted = most
        self._asked.notify()
        try:
            await self._arrived.until(lambda: self._elements or self._ending)
        finally:
            self._wanted = 0
        if self._ending and not self._elements:
            ending, self._ending = self._ending, None
            raise ending
        return self.backlog()

    async def seek(self, positions: Mapping[str, Any]) -> None:
        self._last = positions[""]

    async def ack(self, tokens: list[Any]) -> None:
        """Nothing is acknowledged without a `commit`."""

    def backlog(self) -> Page[Any]:
        elements, marks, self._elements, self._marks = self._elements, self._marks, [], []
        return self._page(elements, marks)

    async def aclose(self) -> None:
        while not self._task.done():
            if not (self._host.shutting_down and self._task.cancelling()):
                self._host.cancel(self._task)
            await asyncio.wait([self._task], timeout=RECANCEL)
        error, self._closing_error = self._closing_error, None
        if error is not None:
            raise error

    def _keep(self, mark: Any) -> Any:
        """What is kept of the value that came with an element."""
        self._last = json_snapshot(mark)
        return self._last

    def _page(self, elements: list[Any], marks: list[Any]) -> Page[Any]:
        return Page(elements, marks, "", partial(_position_after, marks))

    async def _serve(self) -> None:
        while not self._task.cancelling():
            try:
                await self._asked.until(lambda: self._wanted and not self._ending)
                await self._read_all()
            except BaseException as error:
                if self._task.cancelling() and isinstance(error, Exception):
                    self._closing_error = None if type(error) is StopAsyncIteration else error
                self._ending = ending_of(error)
                self._arrived.notify()

    async def _read_all(self) -> None:
        pairs = self._source.read(json_snapshot(self._last))
        require(hasattr(pairs, "__anext__"), "a source's read() must be an async generator")
        pairs = iterate_on_caller(pairs)
        try:
            while not self._task.cancelling():  # `read` may have swallowed the cancellation
                if len(self._elements) >= self._wanted:
                    await self._asked.until(lambda: len(self._elements) < self._wanted)
                elif perf_counter() > self._host.turn_ends:
                    await self._host.give_way()
                    continue
                element, mark = unshared_first(_checked_pair(await anext(pairs)))
                self._marks.append(self._keep(mark))
                self._elements.append(element)
                if len(self._elements) % _WEIGHED_EVERY == 1:
                    fit = chunk_capacity(nbytes(element), self._memory.chunk_bytes())
                    self._wanted = min(self._wanted, fit)
                    self._arrived.notify()
                del element
        finally:
            if hasattr(pairs, "aclose"):
                await self._host.clean_up(pairs.aclose)


class LogSession(GeneratorSession):
    """A `Source` with a `commit`, which gets the position before its first unfinished message."""

    def __init__(self, ctx: Context, source: Any, checkpointed: bool) -> None:
        super().__init__(ctx, source)
        self._checkpointed = checkpointed
        self._numbers = count()
        self._committed = 0  # how many messages
        self._finished: dict[int, Any] = {}  # the positions of later ones, by number

    async def seek(self, positions: Mapping[str, Any]) -> None:
        await super().seek(positions)
        if self._checkpointed and self._last is not None:  # a kill may have come before its commit
            await resolved(self._source.commit(json_snapshot(self._last)))

    async def ack(self, tokens: list[tuple[int, Any]]) -> None:
        self._finished.update(tokens)
        reached = self._committed
        while reached in self._finished:
            reached += 1
        if reached > self._committed:
            await resolved(self._source.commit(self._finished[reached - 1]))
            for number in range(self._committed, reached):
                del self._finished[number]
            self._committed = reached

    def _page(self, elements: list[Any], marks: list[Any]) -> Page[Any]:
        tokens = [(next(self._numbers), mark) for mark in marks]
        return Page(elements, tokens, "", partial(_position_after, marks))


def _position_after(positions: list[Any], k: int) -> Any:
    return positions[k - 1]


def _checked_pair(pair: Any) -> tuple[Any, ...]:
    if type(pair) is not tuple or len(pair) != 2:
        raise InvalidArgumentError(
            f"read() must yield (element, position) or (element, token), not {pair!r:.80}"
        )
    return pair
