"""Sessions: one run's connection to an acknowledged source, which outlives the stage.

A session is closed after the last commit, so a source can commit on the connection that it reads.
"""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from time import perf_counter
from typing import Any, Generic, Protocol, TypeVar

from aiodata._checks import require
from aiodata._core.calls.failures import Ending, ending_of
from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.calls.reuse import unshared_first
from aiodata._core.concurrency.bridge import iterate_on_caller
from aiodata._core.concurrency.interrupt import RECANCEL
from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.meter import Meter
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.size import nbytes
from aiodata.errors import InvalidArgumentError, StateError

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_WEIGHED_EVERY = 16  # elements

# Elements and their tokens. From a source that can seek, also its position after k of them.
Page = tuple[Sequence[T], Sequence[Any], Callable[[int], Any] | None]


class Session(Generic[T_co]):
    """Its methods run on asyncio. Those after `aclose` are for a source that acks by message."""

    exact = False  # a restore gives just the messages after the position
    prefetches = False  # its messages wait in memory, so it costs nothing to take more than needed
    # It waits for all that it gave to be finished, and gives empty pages meanwhile.
    flushing = False

    async def next_page(self, most: int) -> Page[T_co]:
        """Wait for up to `most` messages, or raise `StopAsyncIteration`. A drain cancels this."""
        raise NotImplementedError

    def backlog(self) -> Page[T_co]:
        """The messages that a drain must still deliver."""
        return (), (), None

    async def aclose(self) -> None:
        raise NotImplementedError

    async def ack(self, tokens: list[Any]) -> None:
        raise NotImplementedError

    async def confirm(self) -> None:
        """Wait until the broker has heard of every `ack`, if those only take note."""

    def blame(self, token: Any, error: Exception) -> None:
        """Hear, before the `ack`, that an element of this message failed and was skipped."""

    async def lag(self) -> int | None:
        return None


class Connectable(Protocol[T_co]):
    """A source of this library that makes its own session, such as `Inbox`."""

    def _open_session(self, position: Any, commits: Meter) -> Session[T_co]:
        """`position` is that of a restored state. `commits` is for those made in the background."""


class Reader(Session[Any]):
    """The pages of a user's `read`, which a task advances on demand and closes in `aclose`.

    `read(token)` is given `first`, and for each retry the last token. `keep` makes what is kept of
    a token.
    """

    def __init__(
        self,
        ctx: Context,
        read: Callable[[Any], AsyncIterator[Any]],
        first: Any,
        retry: Retry | None,
        keep: Callable[[Any], Any] = lambda token: token,
    ) -> None:
        self._host, self._memory = ctx.host, ctx.resources.memory
        self._backoff = Backoff(retry, ctx.meter, final=(StateError, InvalidArgumentError))
        self._read, self._last, self._keep = read, first, keep
        self._elements: list[Any] = []
        self._tokens: list[Any] = []
        self._wanted = 0
        self._ending: Ending | None = None
        self._closing_error: Exception | None = None
        self._asked, self._arrived = Signal(), Signal()
        self._task = ctx.host.group.create_task(self._serve())

    async def next_page(self, most: int) -> Page[Any]:
        self._wanted = most
        self._asked.notify()
        try:
            await self._arrived.until(lambda: self._elements or self._ending)
        finally:
            self._wanted = 0
        if self._ending and not self._elements:
            raise self._ending
        return self.backlog()

    def backlog(self) -> Page[Any]:
        page = self._elements, self._tokens, None
        self._elements, self._tokens = [], []
        return page

    async def aclose(self) -> None:
        while not self._task.done():
            if not (self._host.shutting_down and self._task.cancelling()):
                self._host.cancel(self._task)
            await asyncio.wait([self._task], timeout=RECANCEL)
        error, self._closing_error = self._closing_error, None
        if error is not None:
            raise error

    async def _serve(self) -> None:
        try:
            await self._backoff.call(self._attempt_unless_closing)
        except BaseException as error:
            self._ending = ending_of(error)
            self._arrived.notify()

    async def _attempt_unless_closing(self) -> None:
        try:
            await self._attempt()
        except Exception as error:
            if not self._task.cancelling():
                raise
            self._closing_error = None if type(error) is StopAsyncIteration else error

    async def _attempt(self) -> None:
        await self._asked.until(lambda: self._wanted)
        pairs = open_pairs(self._read(self._last))
        try:
            while not self._task.cancelling():  # `read` may have swallowed the cancellation
                if len(self._elements) >= self._wanted:
                    await self._asked.until(lambda: len(self._elements) < self._wanted)
                elif perf_counter() > self._host.turn_ends:
                    await self._host.give_way()
                    continue
                element, token = unshared_first(checked_pair(await anext(pairs)))
                self._last, self._backoff.failures = self._keep(token), 0
                self._elements.append(element)
                self._tokens.append(self._last)
                if len(self._elements) % _WEIGHED_EVERY == 1:
                    fit = chunk_capacity(nbytes(element), self._memory.chunk_bytes())
                    self._wanted = min(self._wanted, fit)
                    self._arrived.notify()
            raise StopAsyncIteration
        finally:
            if hasattr(pairs, "aclose"):
                await self._host.clean_up(pairs.aclose)


def open_pairs(pairs: Any) -> Any:
    require(hasattr(pairs, "__anext__"), "a source's read() must be an async generator")
    return iterate_on_caller(pairs)


def checked_pair(pair: Any) -> tuple[Any, ...]:
    if type(pair) is not tuple or len(pair) != 2:
        raise InvalidArgumentError(
            f"read() must yield (element, position) or (element, token), not {pair!r:.80}"
        )
    return pair
