"""An acknowledged source's messages in one run, from their reading to their acknowledgement."""

import os
import uuid
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, Self

from aiodata._checks import require
from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.concurrency.signals import Signal, call_on
from aiodata._core.monitor.monitor import SourceMeter
from aiodata._core.plan.barrier import Barrier
from aiodata._core.protocols.source import SourceSession
from aiodata._core.resume.checkpointer import part_name
from aiodata._core.resume.commits import Account, Held
from aiodata._core.resume.state import SourcePosition
from aiodata._core.runtime.context import Context
from aiodata._operators.sources.generators import LogSession
from aiodata._operators.sources.lag import LagPoller
from aiodata.errors import StateError

_readers: dict[tuple[int, int], "MessageAccount"] = {}  # by process and by the id of the source
_closed = Signal()


class MessageAccount(Account):
    """It owns the session, which outlives the stage so that the last commit can use it."""

    def __init__(
        self, ctx: Context, meter: SourceMeter, session: SourceSession[Any], retry: Retry | None
    ) -> None:
        super().__init__(meter)
        self.session = session
        self.run = uuid.uuid4().hex  # so that a state of another run acknowledges nothing
        self._commits = ctx.resources.commits
        self.number = self._commits.register(ctx.node, self)
        self._backoff = Backoff(retry, ctx.meter)
        self._pages: deque[Sequence[Any]] = deque()  # the tokens from number `_passed` on
        self._passed = 0
        self._held: dict[int, Any] = {}  # the tokens before that, of unfinished messages
        self._finished: list[Any] = []  # those of an `ack` that has yet to succeed
        self._is_open = True
        if type(session).lag is not SourceSession.lag:
            ctx.own(LagPoller(ctx.host, meter, session.lag))

    @classmethod
    async def open(
        cls,
        ctx: Context,
        meter: SourceMeter,
        source: object,
        open_session: Callable[[], SourceSession[Any]],
        retry: Retry | None,
    ) -> Self:
        """Refuse a second reader of the source, but wait for one that is closing."""
        key = os.getpid(), id(source)
        await _closed.until(lambda: key not in _readers or not _readers[key]._commits.closing)
        require(
            key not in _readers,
            "another run is reading this source, and each would acknowledge messages that the "
            "other never saw: send one run to several sinks with Tee, or make a source for each",
        )
        _readers[key] = account = cls(ctx, meter, open_session(), retry)
        return account

    def part_of(self, partition: str) -> str:
        return part_name(self.number, partition)

    def add(self, tokens: Sequence[Any]) -> None:
        if tokens:
            self._pages.append(tokens)
            self.meter.read += len(tokens)

    def release_after(self, barrier: Barrier, partitions: Sequence[str]) -> None:
        barrier.on_done = partial(call_on, self.loop, self._release, partitions)

    async def confirm(self) -> None:
        await self.session.confirm()

    def blame(self, numbers: Iterable[int] | None, error: Exception) -> None:
        if type(self.session).skipped is SourceSession.skipped:
            return  # which spares the search for the tokens
        tokens = self._held | dict(enumerate(chain.from_iterable(self._pages), self._passed))
        for number in tokens.keys() if numbers is None else tokens.keys() & numbers:
            self.session.skipped(tokens[number], error)

    async def aclose(self) -> None:
        try:
            self._is_open = False
            await self.session.aclose()
        finally:
            for key in [key for key, account in _readers.items() if account is self]:
                del _readers[key]
            _closed.notify()

    def _release(self, partitions: Sequence[str]) -> None:
        if self._is_open:
            self.session.release(partitions)

    async def _acknowledge(self, reached: SourcePosition, held: Held) -> None:
        if reached.run != self.run:
            return
        self._collect(reached.count, held)
        if self._finished and not (self._is_open or isinstance(self.session, LogSession)):
            raise StateError("the stream has closed its source: commit inside `async with`")
        if self._finished:
            await self._backoff.call(lambda: self.session.ack(self._finished.copy()))
            self.meter.finished += len(self._finished)
            self._finished = []

    def _collect(self, count: int, held: Held) -> None:
        """Move the tokens of the first `count` messages to `_finished`, except the held ones."""
        done = [number for number in self._held if number < count and number not in held]
        self._finished += map(self._held.pop, done)
        while self._passed < count:
            tokens = self._pages.popleft()
            if (room := count - self._passed) < len(tokens):
                self._pages.appendleft(tokens[room:])
                tokens = tokens[:room]
            numbered = enumerate(tokens, self._passed)
            if held and (late := held.keys() & range(self._passed, self._passed + len(tokens))):
                self._held |= {number: tokens[number - self._passed] for number in late}
                self._finished += [token for number, token in numbered if number not in late]
            else:
                self._finished += tokens
            self._passed += len(tokens)
