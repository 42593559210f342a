"""`shuffle`: a buffer whose slots are drawn by index, so that a restore can fill it again."""

import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from aiodata._checks import check_integer
from aiodata._core.plan.chunk import (
    Chunk,
    Chunks,
    LazyState,
    Origins,
    Position,
    State,
    constant,
    shifted,
)
from aiodata._core.plan.holes import Vacancy
from aiodata._core.plan.node import UNKNOWN, Node, Partition, Shards, Stage, frozen, is_indexed
from aiodata._core.plan.seeds import Seed, derive_key, permuted, random_bits
from aiodata._core.plan.traits import (
    REREADABLE,
    SHARDABLE,
)
from aiodata._core.resume.ledger import entries
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import CHUNK_ELEMENTS, spans
from aiodata._elements.columns import Items
from aiodata._elements.row_store import Places, RowStore, grown
from aiodata._elements.size import row_nbytes

_START: State = {"input": None, "first": 0, "count": 0}
_EARLIER = -1  # in a slot whose element came before the place where a restore began
_VACANT = -2  # in a slot whose element has failed since the state was saved


@frozen
class Shuffle(Stage):
    """Its state has the `input` before element number `first`, and the `count` of the output.

    No element in the buffer is older than `first`. A restore reads from there, and drops the
    output up to `count`.
    """

    kind = "shuffle"
    traits = SHARDABLE._replace(keeps_elements=True, permutes=True)

    buffer_size: int
    seed: Seed

    def __post_init__(self) -> None:
        if self.buffer_size != UNKNOWN:
            check_integer("buffer_size", self.buffer_size, 1)

    async def run(self, ctx: Context, state: State) -> Chunks:
        state = state or _START
        size = sys.maxsize if self.buffer_size == UNKNOWN else self.buffer_size
        key = ctx.random_key(self)
        source = ctx.open(self.input, state["input"], rereads=True)
        buffer = _Buffer(size, key, state["first"], constant(source.start))
        buffer.origins = None if ctx.scope.source is None else RowStore()
        delivered, end = state["count"], constant(source.start)

        source.want(min(size, CHUNK_ELEMENTS))
        async for entry in ctx.own(entries(source, source.start)):
            chunk, save = entry.chunk, partial(_save, source.replay, *buffer.oldest())
            delivered, end = source.replay.to_skip(delivered), chunk.end
            count = max(buffer.count, delivered)
            if chunk.length:
                leaving = buffer.exchange(chunk, entry.before, delivered - buffer.count)
                # Each element that leaves was pushed out by one of the chunk's last.
                reached = shifted(chunk.position, chunk.size - len(leaving))
                for output in buffer.chunks(leaving, partial(save, count, reached)):
                    yield output
            elif chunk.failure is not None:
                yield Chunk((), partial(save, count, chunk.position), chunk.failure)
            source.want(min(max(size - buffer.read, ctx.demand()), CHUNK_ELEMENTS))

        stops = source.rereadable
        if source.drained and stops:
            return
        if source.drained:
            ctx.mark_unrepeatable()
        first, held = buffer.count, buffer.filled
        if delivered > first + held:
            raise past_the_end(self)
        save = partial(_save, source.replay, *buffer.oldest(), 0, lambda _: end(), ended=True)
        skip = max(0, delivered - first)
        for start, stop in spans(ctx, skip, held, buffer.row_bytes, stops, ctx.demand):
            leaving = buffer.places(permuted(derive_key(key), held, np.arange(start, stop)))
            position = partial(_last, save, first + held, end, first + stop - len(leaving))
            for output in buffer.chunks(leaving, position):
                yield output

    def cardinality(self) -> int:
        return self.input.cardinality()

    def partitioned(self, part: Partition) -> Node:
        size = self.input.cardinality()
        holds_all = size >= 0 and (self.buffer_size == UNKNOWN or self.buffer_size >= size)
        if part.elastic and holds_all and is_indexed(self.input):
            return _Dealt(self, part.total, part.number, name=self.name, built_at=self.built_at)
        return super().partitioned(part)


@frozen
class _Dealt(Node):
    """One partition of a whole shuffle of an indexed input: its share of the epoch's order."""

    kind = "shuffle"
    traits = REREADABLE._replace(permutes=True)

    shuffle: Shuffle
    total: int
    number: int

    async def run(self, ctx: Context, state: State) -> Chunks:
        key, size = ctx.random_key(self.shuffle), self.shuffle.cardinality()
        plan = self.shuffle.input.picked(
            lambda places: permuted(key, size, places * self.total + self.number),
            self.cardinality(),
        )
        assert plan is not None
        async for chunk in ctx.open(plan, state, ctx.exact_limit):
            yield chunk

    def cardinality(self) -> int:
        return len(range(self.number, self.shuffle.cardinality(), self.total))

    def spec(self) -> Any:
        return self.shuffle.spec()

    @property
    def own_shards(self) -> Shards:
        return self.shuffle.shards | {(self.total, self.number)}


class _Buffer:
    """Element n takes slot n while there are free ones, and then the slot drawn for n."""

    def __init__(self, size: int, key: int, first: int, before: LazyState) -> None:
        self.read = first
        self.row_bytes = 0
        self._size, self._key = size, key
        self._places = np.full(self.filled, _EARLIER, np.intp)  # in the store, by slot
        self._numbers = np.full(self.filled, first, np.intp)
        self._drawn = self._places[:0]  # the slots of the next elements
        self._store = RowStore()
        self.origins: RowStore | None = None  # at the places that the elements have, if traced
        self._vacancy: Vacancy | None = None  # what any vacant slot gives
        self._marks = deque([(first, before)])
        self._next_sweep = size + first

    @property
    def filled(self) -> int:
        return min(self.read, self._size)

    @property
    def count(self) -> int:
        """How many elements have left."""
        return self.read - self.filled

    def oldest(self) -> tuple[int, LazyState]:
        """A number no later than that of any element here, and the state before it."""
        return self._marks[0]

    def exchange(self, chunk: Chunk, before: LazyState, skip: int) -> Places:
        """Put a chunk in. Returns the places of what it pushes out, less the first `skip`."""
        if self.read - self._marks[-1][0] > self._size // 16:
            self._marks.append((self.read, before))
        if isinstance(chunk.failure, Vacancy):
            if self._vacancy is None or chunk.failure.reason:
                self._vacancy = chunk.failure
            places = np.array([_VACANT], np.intp)
        else:
            self.row_bytes = self.row_bytes or row_nbytes(chunk.items)
            places = self._store.put(chunk.items)
            if self.origins is not None:
                same = self.origins.put(chunk.origins or ())
                assert np.array_equal(same, places)
        if free := min(len(places), self._size - self.filled):
            self._fill(places[:free])
        leaving = self._replace(places[free:])
        self._sweep()
        if skip > 0:
            skipped, leaving = leaving[:skip], leaving[skip:]
            self._take(skipped[skipped >= 0])
        return leaving

    def places(self, slots: Places) -> Places:
        return self._places[slots]

    def chunks(self, leaving: Places, position: Position) -> Iterator[Chunk]:
        """Take these elements out of the store. Positions count the `_EARLIER` ones too."""
        if len(known := np.flatnonzero(leaving != _EARLIER)) < len(leaving):
            position, leaving = partial(_among, position, known), leaving[known]
        start = 0
        vacant = np.flatnonzero(leaving == _VACANT).tolist() if self._vacancy else []
        for stop in (*vacant, len(leaving)):
            if start < stop:
                items, origins = self._take(leaving[start:stop])
                yield Chunk(items, shifted(position, start), None, origins)
                del items
            if (start := stop + 1) <= len(leaving):
                yield Chunk.at(partial(position, start), failure=self._vacancy)

    def _take(self, places: Places) -> tuple[Items, Origins]:
        return self._store.take(places), self.origins.take(places) if self.origins else None

    def _fill(self, places: Places) -> None:
        start, self.read = self.read, self.read + len(places)
        if self.read > len(self._places):
            room = min(2 * self.read, self._size)
            self._places, self._numbers = grown(self._places, room), grown(self._numbers, room)
        self._places[start : self.read] = places
        self._numbers[start : self.read] = np.arange(start, self.read)

    def _replace(self, places: Places) -> Places:
        count = len(places)
        if len(self._drawn) < count:
            bits = random_bits(self._key, self.read, max(count, 1024))
            self._drawn = (bits % np.uint64(self._size)).astype(np.intp)
        slots, self._drawn = self._drawn[:count], self._drawn[count:]
        leaving = self._places[slots]
        if count > 1:  # where a slot is drawn again, the element that has just come leaves
            ranked, order = np.divmod(np.sort(slots * count + np.arange(count)), count)
            again = np.flatnonzero(ranked[1:] == ranked[:-1])
            leaving[order[again + 1]] = places[order[again]]
        self._places[slots] = places  # of several for one slot, the last stays
        self._numbers[slots] = np.arange(self.read, self.read + count)
        self.read += count
        return leaving

    def _sweep(self) -> None:
        if self.read >= self._next_sweep:
            self._next_sweep = self.read + self._size // 2
            oldest, marks = self._numbers.min(), self._marks
            while len(marks) > 1 and marks[1][0] <= oldest:
                marks.popleft()


def _among(position: Position, known: Places, k: int) -> State:
    return position(int(known[k - 1]) + 1 if k else 0)


def _save(
    replay: Replay,
    first: int,
    before: LazyState,
    count: int,
    reached: Position,
    k: int,
    ended: bool = False,
) -> State:
    base = before()
    again = replay.again(base, reached(k), ended)
    state = {"input": again, "first": first, "count": count + k}
    return replay.choose(state, {**_START, "input": base}) if count + k else state


def _last(inside: partial[State], total: int, end: LazyState, count: int, k: int) -> State:
    """The position while the buffer empties, after the end of the input."""
    return inside(count + k) if count + k < total else {**_START, "input": end()}
