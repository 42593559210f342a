"""Collecting elements in open groups, one for each key, that close by size, weight or age."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any, ClassVar

import numpy as np

from aiodata._checks import require
from aiodata._core.calls.failures import is_end
from aiodata._core.calls.function import UserFunction
from aiodata._core.concurrency.signals import Signal
from aiodata._core.monitor.meter import Meter
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, joined
from aiodata._core.plan.node import INFINITE, UNKNOWN, Stage, frozen
from aiodata._core.plan.traits import SHARDABLE
from aiodata._core.resume.ledger import Entry, Hold, Ledger
from aiodata._core.runtime.channel import Channel
from aiodata._core.runtime.context import Context
from aiodata._elements.identity import identity
from aiodata._elements.size import items_nbytes
from aiodata._operators.stages.batch import assemble, flusher, may_flush

_LONGEST_REPLAY = 10_000  # elements that a restore may read again with no warning
_SETTLING_ROUNDS = 4  # of the loop, in which an element that is ready gets through the stages


@frozen
class Grouping(Stage):
    """The base of the stages that group. Their states are a ledger's."""

    traits = SHARDABLE._replace(joins=True, passes_barriers=True)
    free: ClassVar[tuple[str, ...]] = ("max_wait",)
    sorts_last_groups: ClassVar[bool] = True  # by key, as tf.data does

    key: UserFunction | None = field(default=None, kw_only=True)
    drop_remainder: bool = field(default=False, kw_only=True)
    weight: UserFunction | None = field(default=None, kw_only=True)
    max_weight: float | None = field(default=None, kw_only=True)
    max_wait: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        self.amend_traits(repeatable=self.max_wait is None)
        if self.key is not None and self.max_wait is None:
            self.refuse_acknowledged(
                "a rare key would hold commits back without bound; use batch(key=, max_wait=)"
            )
        if self.max_wait is None:
            self.refuse_awaited()

    async def capacity(self, key: Any) -> int:
        raise NotImplementedError

    def build(self, key: Any, rows: list[Any]) -> Any:
        raise NotImplementedError

    def copied_bytes(self, rows: list[Any]) -> int:
        return items_nbytes(rows)

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk in _Collector(self, ctx, state).start():
            if chunk.size:
                [(key, rows)] = chunk.items
                build = partial(self.build, key, rows)
                chunk = await assemble(
                    ctx, build, self.copied_bytes(rows), chunk.end, chunk.origin(0)
                )
            yield chunk

    def cardinality(self) -> int:
        return INFINITE if self.input.cardinality() == INFINITE else UNKNOWN


@dataclass(slots=True)
class _Group:
    label: Any  # the key as the user's function gave it
    capacity: int
    hold: Hold
    numbers: list[int]
    origins: list[Origin]
    rows: list[Any] = field(default_factory=list)
    weight: float = 0
    timer: asyncio.TimerHandle | None = None


class _Collector:
    """Gives a chunk of one `(key, rows)` for each group that closes."""

    def __init__(self, node: Grouping, ctx: Context, state: State) -> None:
        self._node, self._ctx = node, ctx
        self._source = ctx.open(node.input, Ledger.input_state(state), rereads=True)
        self._ledger = Ledger(self._source.replay, state)
        self._groups: dict[Any, _Group] = {}
        self._channel: Channel | None = None
        self._expired = False  # a timer has closed a group, which may have filled the channel
        self._changed = Signal()  # a group has opened, or the channel has news

    def start(self) -> Chunks | Channel:
        """With `max_wait` a task reads the input, so that no deadline has to interrupt it."""
        if self._node.max_wait is None:
            return self._ctx.own(self._collect())
        self._channel = self._ctx.own(Channel(self._ctx, 1, self._changed))
        self._ctx.spawn(self._channel.feed(self._collect()))
        if self._node.max_wait == 0:
            return self._ctx.own(self._close_on_demand(self._channel))
        return self._channel

    async def _close_on_demand(self, channel: Channel) -> Chunks:
        """Whenever the consumer asks, close the oldest group once nothing more is arriving."""
        self._source.want(await self._node.capacity(None))
        while True:
            while not channel.ready():
                await self._changed.until(lambda: self._groups or channel.ready())
                frontier = self._ledger.frontier
                for _ in range(_SETTLING_ROUNDS):
                    await asyncio.sleep(0)
                if self._groups and self._ledger.frontier is frontier and not channel.ready():
                    self._expire(next(iter(self._groups)))
            try:
                yield await anext(channel)
            except StopAsyncIteration:
                return

    async def _collect(self) -> Chunks:
        try:
            async for chunk in self._ctx.own(self._fill()):
                yield chunk
            drained = self._source.drained
            if drained and (self._node.drop_remainder or not may_flush(self._ctx, self._source)):
                return
            self._stop_timers()
            flush = flusher(self._ctx) if drained and self._groups else None
            for chunk in map(self._close, self._last_keys()):
                after = flush(chunk.end) if flush else chunk.end
                items = () if self._node.drop_remainder else chunk.items
                yield Chunk.at(after, items).from_origin(chunk.origin(0))
        finally:
            self._stop_timers()
            await self._source.aclose()

    async def _fill(self) -> Chunks:
        node, ledger, groups = self._node, self._ledger, self._groups
        most, by_size = node.max_weight or 0, not (node.key or node.weight)
        async for entry in self._ctx.own(ledger.read(self._source)):
            if not entry.chunk.size:
                ledger.frontier = entry.chunk.end
                while groups and entry.chunk.barrier:
                    yield self._close(next(iter(groups)))
                yield entry.chunk.moved_to(ledger.state())
            start = 0
            while by_size and start < entry.chunk.size:
                only = groups.get(None) or self._open(
                    None, None, await node.capacity(None), entry.state_after(start)
                )
                start = self._add_run(only, entry, start)
                if len(only.rows) >= only.capacity:
                    yield self._close(None)
            if by_size and (filling := groups.get(None)):
                self._source.want(filling.capacity - len(filling.rows))
            for index, element in () if by_size else enumerate(entry.chunk.items):
                try:
                    label = await node.key.call(element) if node.key else None
                    key = identity(label) if node.key else None
                    weight = _checked(await node.weight.call(element)) if node.weight else 0
                    group = groups.get(key)
                    capacity = group.capacity if group else await node.capacity(label)
                except Exception as error:
                    if is_end(error):
                        return
                    ledger.frontier = entry.chunk.state_after(index + 1)
                    number, origin = entry.number + index, entry.chunk.origin(index)
                    place = partial(ledger.place_in_input, number)
                    yield self._ctx.fail(error, number, ledger.state(), origin, place)
                    continue
                full = groups.pop(key) if group and group.weight + weight > most else None
                group = groups.get(key) or self._open(
                    key, label, capacity, entry.state_after(index)
                )
                group.rows.append(element)
                # The origin first, since a commit on another thread compares the two lengths.
                if (origin := entry.chunk.origin(index)) is not None:
                    group.origins.append(origin)
                group.numbers.append(entry.number + index)
                group.weight += weight
                ledger.frontier = partial(entry.chunk.position, index + 1)
                if full:  # only now, since the state after it must say that this element was read
                    yield self._release(full)
                # A timer may have closed the new group meanwhile.
                if key in groups and (len(group.rows) >= capacity or weight > most):
                    yield self._close(key)
            if self._expired and self._channel is not None:
                self._expired = False
                await self._channel.until_room()

    def _add_run(self, group: _Group, entry: Entry, start: int) -> int:
        """With no keys or weights, add as many elements as fit. Returns where they stop."""
        chunk = entry.chunk
        if chunk.size == 1:  # as all are from an async generator
            group.rows += chunk.items
            if chunk.origins:
                group.origins += chunk.origins
            group.numbers.append(entry.number)
            self._ledger.frontier = entry.after
            return 1
        stop = min(chunk.size, start + group.capacity - len(group.rows))
        group.rows += chunk.items[start:stop]
        group.origins += chunk.origins_of(start, stop) or ()
        group.numbers += range(entry.number + start, entry.number + stop)
        self._ledger.frontier = chunk.state_after(stop)
        return stop

    def _open(self, key: Any, label: Any, capacity: int, before: LazyState) -> _Group:
        numbers: list[int] = []
        origins: list[Origin] = []
        hold = self._ledger.hold(before, numbers, origins)
        group = self._groups[key] = _Group(label, capacity, hold, numbers, origins)
        self._source.want(capacity)
        self._changed.notify()
        if self._node.max_wait:
            group.timer = self._ctx.host.loop.call_later(self._node.max_wait, self._expire, key)
        return group

    def _close(self, key: Any) -> Chunk:
        return self._release(self._groups.pop(key))

    def _release(self, group: _Group) -> Chunk:
        if group.timer is not None:
            group.timer.cancel()
        after = partial(self._ledger.release(group.hold), len(group.rows))
        checked = partial(_warn_if_far_behind, self._node, self._ctx.meter, after)
        rows, origins, excluded = group.rows, group.origins, self._ctx.scope.excluded
        if excluded and not self._node.drop_remainder:
            places = map(self._ledger.place_in_input, group.numbers)
            if kept := excluded.remaining(self._source.replay.trail, places, origins):
                rows, origins = [rows[at] for at in kept], [origins[at] for at in kept]
        return Chunk.at(checked, [(group.label, rows)]).from_origin(joined(origins, len(rows)))

    def _expire(self, key: Any) -> None:
        assert self._channel is not None
        self._ctx.mark_diverged()
        self._channel.put(self._close(key))
        self._expired = True

    def _stop_timers(self) -> None:
        for group in self._groups.values():
            if group.timer is not None:
                group.timer.cancel()

    def _last_keys(self) -> list[Any]:
        try:
            return sorted(self._groups) if self._node.sorts_last_groups else list(self._groups)
        except TypeError:  # keys that have no order
            return list(self._groups)


def _warn_if_far_behind(node: Grouping, meter: Meter, lazy: LazyState) -> State:
    state = lazy()
    if isinstance(state, dict) and "far behind" not in meter.warned_of:
        span = state["read"] - state["first"]
        if span > _LONGEST_REPLAY + 100 * len(state["held"]):
            meter.warned_of.add("far behind")
            node.warn(
                f"a restore from this state would read {span} elements again, since a rare key or "
                "bucket has waited that long for its group to fill: make that group smaller, or "
                "filter its elements out"
            )
    return state


def _checked(weight: Any) -> Any:
    if not weight >= 0:
        require(False, f"a weight must be a number that is not below zero, not {weight!r}")
    return weight.item() if isinstance(weight, np.generic) else weight
