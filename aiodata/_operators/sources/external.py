"""The stage that reads every source of `from_source`: pages, barriers and positions."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import repeat
from time import perf_counter
from typing import Any

from aiodata._checks import require
from aiodata._core.calls.retry import Backoff, Retry, check_retry
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, constant
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.protocols.source import (
    Assigned,
    Page,
    PartitionedSource,
    Revoked,
    SourceContext,
    SourceSession,
)
from aiodata._core.resume.state import Inexact, SourcePosition
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import MESSAGES_AHEAD, QUICK_MESSAGES_AHEAD, Streak, next_size
from aiodata._operators.sources.account import MessageAccount
from aiodata._operators.sources.generators import GeneratorSession, LogSession
from aiodata._operators.sources.inbox import Inbox
from aiodata._operators.sources.messages import MessageSession, MessageSource
from aiodata.errors import DataLossError, InvalidArgumentError, StateError

Event = Page[Any] | Assigned | Revoked
_NOT_RETRIED = DataLossError, InvalidArgumentError, StateError


@frozen
class FromSource(Node):
    """Its state is a `SourcePosition`, with a position for each partition."""

    kind = "from_source"
    free = ("source", "retry")

    source: Any
    retry: Retry | None = None

    def __post_init__(self) -> None:
        check_retry(self.retry)
        source = self.source
        if isinstance(source, MessageSource):
            MessageSession.check(source)
        elif not isinstance(source, PartitionedSource):
            require(
                callable(getattr(source, "read", None)),
                f"a source needs a method read(position), which {source!r:.80} lacks",
            )
        acknowledged = not self._has_positions or hasattr(source, "commit")
        traits = Traits(
            repeatable=self._has_positions and bool(getattr(source, "replays", not acknowledged)),
            rereadable=True,
            waits=not self._has_positions,
            acknowledged=acknowledged,
            awaited=isinstance(source, Inbox),
            rebalances=isinstance(source, PartitionedSource) and source.rebalances,
        )
        self.amend_traits(**traits._asdict())

    def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "it is waiting for input, or else its read() is slow"
        return _Reading(self, ctx).chunks(state)

    def abandon(self) -> None:
        if isinstance(self.source, Inbox):
            self.source._abandon()

    @property
    def source_name(self) -> str:
        is_named = isinstance(self.source, PartitionedSource)
        return self.source.name if is_named else type(self.source).__name__

    @property
    def seeks(self) -> bool:
        return self._has_positions or getattr(self.source, "seeks", False)

    def session(self, ctx: Context, context: SourceContext) -> SourceSession[Any]:
        if isinstance(self.source, PartitionedSource):
            return self.source.open(context)
        if isinstance(self.source, MessageSource):
            return MessageSession(ctx, self.source)
        if self.traits.acknowledged:
            return LogSession(ctx, self.source, context.checkpointed)
        return GeneratorSession(ctx, self.source)

    def positions_in(self, saved: SourcePosition) -> Mapping[str, Any]:
        """By partition. Formats 1 and 2 had one position, which for Kafka listed the offsets."""
        if saved.run is not None:
            return saved.value  # type: ignore[no-any-return]
        if self._has_positions:
            return {"": saved.value}
        offsets = saved.value.get("seek") if isinstance(saved.value, dict) else None
        return {f"kafka/{topic}/{number}": offset for topic, number, offset in offsets or ()}

    @property
    def _has_positions(self) -> bool:
        """Whether it is a `Source`, whose generator gives a position with each element."""
        return not isinstance(self.source, PartitionedSource | MessageSource)


class _Reading:
    """One opening of a source."""

    def __init__(self, node: FromSource, ctx: Context) -> None:
        self._node, self._ctx = node, ctx
        self._checkpointer = ctx.resources.checkpointer if node.traits.acknowledged else None
        self._changed = self._checkpointer.requested if self._checkpointer else Signal()
        self._due = self._checkpointer.due[node] if self._checkpointer else deque[Barrier]()
        self._backoff = Backoff(node.retry, ctx.meter, _NOT_RETRIED)
        self._account: MessageAccount | None = None
        self._pending: asyncio.Task[Event] | None = None  # a read that a barrier has interrupted
        self._positions: dict[str, LazyState] = {}  # by partition; positions share it, so copy it
        self._count = 0

    async def chunks(self, state: State) -> Chunks:
        node, ctx = self._node, self._ctx
        saved = node.positions_in(state) if state else {}
        session = await self._open()
        if self._account is None and state:
            self._count = state.count
        if self._checkpointer is None:
            self._positions = {name: constant(value) for name, value in saved.items()}
        watch, size = ctx.watch(live=node.traits.acknowledged), 1
        streak = Streak(QUICK_MESSAGES_AHEAD if session.buffered else 1)
        while True:
            while self._due:
                yield self._chunk(barrier=self._due.popleft())
            most = min(size, (ctx.limit or size) if session.buffered else ctx.demand(likely=True))
            try:
                with watch:
                    event = await self._next_event(session, most)
            except StopAsyncIteration:
                break
            if isinstance(event, Page):
                yielded = perf_counter()
                yield self._chunk(event)
                streak.note(len(event.elements), perf_counter() - yielded)
                size = min(next_size(ctx, len(event.elements) or 1, yielded), MESSAGES_AHEAD)
                size = max(size, streak.ahead)
            elif event is not None:
                async for chunk in ctx.own(moving := self._move(session, event, saved)):
                    yield chunk
                ctx.disown(moving)
            del event
        for last in (await self._stop_reading(), session.backlog()):
            if isinstance(last, Page) and last.elements:
                yield self._chunk(last)
        if self._checkpointer and ctx.replay.drained:
            self._checkpointer.request()  # at which the stages save what they cannot finish
        while self._due:
            yield self._chunk(barrier=self._due.popleft())
        if self._account and not ctx.replay.drained:
            self._account.meter.lags = {"": 0}  # nobody asks for it again, and `idle` waits for 0
        if self._checkpointer:
            del self._checkpointer.due[node]  # or barriers would pile up while other sources go on

    async def aclose(self) -> None:
        await self._stop_reading()

    async def _stop_reading(self) -> object:
        """Returns what the pending read gave, if it was too late to cancel it."""
        pending, self._pending = self._pending, None
        if pending is None:
            return None
        pending.cancel()
        [result] = await asyncio.gather(pending, return_exceptions=True)
        return result

    async def _open(self) -> SourceSession[Any]:
        node, ctx = self._node, self._ctx
        meter = ctx.source_meter()
        open_session = partial(
            node.session, ctx, SourceContext(bool(self._checkpointer), meter.at_work)
        )
        if not node.traits.acknowledged:
            return ctx.own(open_session())
        self._account = await MessageAccount.open(ctx, meter, node.source, open_session, node.retry)
        ctx.own(self)
        if self._checkpointer:
            ctx.mark_unrepeatable()  # a checkpoint lies between messages, and reads nothing again
        return self._account.session

    async def _next_event(self, session: SourceSession[Any], most: int) -> Event | None:
        """`None` if a barrier falls due first. The read goes on, since a cancel may lose it."""
        if self._checkpointer is None:
            return await self._read(session, most)
        if self._pending is None:
            self._pending = asyncio.create_task(self._read(session, most))
            self._pending.add_done_callback(lambda _: self._changed.notify())
        pending = self._pending
        await self._changed.until(lambda: pending.done() or self._due)
        if not pending.done():
            return None
        self._pending = None
        return pending.result()

    async def _read(self, session: SourceSession[Any], most: int) -> Event:
        return await self._backoff.call(partial(session.read, most))

    async def _move(
        self, session: SourceSession[Any], event: Assigned | Revoked, saved: Mapping[str, Any]
    ) -> Chunks:
        """Take partitions on or give them up, at a barrier."""
        account, checkpointer, names = self._account, self._checkpointer, event.partitions
        if account is None:
            await session.seek({name: saved.get(name) for name in names})
            return
        parts = list(map(account.part_of, names))
        assigned, revoked = (parts, []) if isinstance(event, Assigned) else ([], parts)
        if checkpointer:
            barrier = checkpointer.request(assigned, revoked, self._node)
        else:
            self._due.append(barrier := Barrier(False, assigned, revoked, self._node))
        if revoked:
            account.release_after(barrier, names)
        while self._due:
            yield self._chunk(barrier=self._due.popleft())
        if checkpointer and revoked:
            self._positions = {n: at for n, at in self._positions.items() if n not in names}
        elif checkpointer:
            await barrier.wait()
            saved = {name: checkpointer.position(self._node, name) for name in names}
            self._positions = self._positions | {n: constant(at) for n, at in saved.items()}
        if isinstance(event, Assigned):
            await session.seek({name: saved.get(name) for name in names})

    def _chunk(self, page: Page[Any] | None = None, barrier: Barrier | None = None) -> Chunk:
        account, page = self._account, page or _NO_PAGE
        size, first, origins = len(page.elements), self._count, None
        if size != len(page.tokens):
            require(False, f"a page has {size} elements and {len(page.tokens)} tokens")
        start = SourcePosition(None, first, None, "")
        if account is not None:
            start = SourcePosition(account.number, first, None, account.run)
            account.add(page.tokens)
            part, numbers = account.part_of(page.partition), range(first, first + size)
            keys = None if page.keys is None else tuple(page.keys)
            origins = _PageOrigins(account.number, numbers, part, keys)
        exact = self._node.seeks or self._checkpointer is not None
        position = partial(_save, start, exact, self._positions, page.partition, page.position)
        self._count += size
        if page.position is not None:
            self._positions = self._positions | {page.partition: partial(page.position, size)}
        return Chunk(page.elements, position, None, origins, barrier)


_NO_PAGE: Page[Any] = Page((), ())


@dataclass(slots=True)
class _PageOrigins(Sequence[Origin]):
    """The origins of a page's messages, made on demand, since most are never looked at."""

    source: int
    numbers: range
    part: str
    keys: Sequence[Any] | None

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        numbers, keys = self.numbers[index], self.keys and self.keys[index]
        if type(index) is slice:
            return _PageOrigins(self.source, numbers, self.part, keys)
        origin = self.source, numbers, self.part
        return origin if self.keys is None else (*origin, keys)

    def __iter__(self) -> Iterator[Origin]:
        keys = [] if self.keys is None else [self.keys]
        return zip(repeat(self.source), self.numbers, repeat(self.part), *keys)


def _save(
    start: SourcePosition,
    exact: bool,
    before: Mapping[str, LazyState],
    partition: str,
    position: Callable[[int], Any] | None,
    k: int,
) -> State:
    latest = dict(before)
    if position is not None:
        latest[partition] = partial(position, k)
    values = {name: lazy() for name, lazy in latest.items()}
    state = SourcePosition(start.source, start.count + k, values, start.run)
    return state if exact else Inexact(state)
