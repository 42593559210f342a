"""`shuffle`: a buffer whose slots are drawn by index, so that a restore can fill it again."""

import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import chain, count
from typing import Any

import numpy as np

from aiodata._checks import check_integer
from aiodata._elements.columns import Items
from aiodata._elements.pool import Pool
from aiodata._elements.size import row_nbytes
from aiodata._engine.chunk import Chunk, Chunks, Mark, State, constant
from aiodata._engine.context import Context, Input
from aiodata._engine.ledger import entries
from aiodata._engine.node import UNKNOWN, OneToOne, frozen, rereadable
from aiodata._engine.pace import CHUNK_ELEMENTS, spans
from aiodata._engine.seeds import Seed, derive_key, permuted, random_bits

_START: State = {"input": None, "first": 0, "count": 0}
_VACANT: Any = object()  # in a slot whose element came before the place where a restore began


@frozen
class Shuffle(OneToOne):
    """Its state has the `input` before element number `first`, and the `count` of the output.

    No element in the buffer is older than `first`. A restore reads from there, and drops the
    output up to `count`.
    """

    kind = "shuffle"
    fixed = ("buffer_size", "seed")

    buffer_size: int
    seed: Seed

    def __post_init__(self) -> None:
        if self.buffer_size != UNKNOWN:
            check_integer("buffer_size", self.buffer_size, 1)
        self.refuse_acknowledged()

    async def run(self, ctx: Context, state: State) -> Chunks:
        state = state or _START
        size = sys.maxsize if self.buffer_size == UNKNOWN else self.buffer_size
        key = ctx.random_key(self.seed)
        source = ctx.open(self.input, state["input"])
        buffer = _Buffer(size, key, state["first"], constant(state["input"]))
        delivered, end = state["count"], constant(state["input"])

        def position(count: int) -> partial[State]:
            return partial(_save, source, *buffer.oldest(), max(count, delivered))

        source.want(min(size, CHUNK_ELEMENTS))
        async for entry in ctx.own(entries(source, state["input"])):
            delivered, end = delivered if source.replays else 0, entry.chunk.end
            if entry.chunk.failure is not None:
                yield Chunk((), position(buffer.count), entry.chunk.failure)
            if entry.chunk.size:
                after, skip = position(buffer.count), delivered - buffer.count
                if items := buffer.exchange(entry.chunk.items, entry.before, skip):
                    yield Chunk(items, after)
            source.want(min(max(size - buffer.read, ctx.demand()), CHUNK_ELEMENTS))

        stops = rereadable(self)
        if source.drained and stops:
            return
        if source.drained:
            ctx.diverge()
        first, held = buffer.count, len(buffer.slots)
        last = partial(_last, partial(_save, source, *buffer.oldest(), 0), first + held, end)
        for start, stop in spans(ctx, max(0, delivered - first), held, buffer.row_bytes, stops):
            items = buffer.rows(permuted(derive_key(key), held, start, stop - start).tolist())
            yield Chunk(items, partial(last, first + stop - len(items)))


class _Buffer:
    """Element n takes slot n while there are free ones, and then the slot drawn for n."""

    def __init__(self, size: int, key: int, first: int, before: Mark) -> None:
        self.slots: list[Any] = [_VACANT] * min(first, size)
        self.read = first
        self.row_bytes = 1
        self._size = size
        self._numbers = [first] * len(self.slots)
        self._draws = _draws(key, max(first, size), size)
        self._pool = Pool(_VACANT)
        self._marks = deque([(first, before)])
        self._next_sweep = size + first

    @property
    def count(self) -> int:
        """How many elements have left."""
        return max(0, self.read - self._size)

    def oldest(self) -> tuple[int, Mark]:
        """A number no later than that of any element here, and the state before it."""
        return self._marks[0]

    def exchange(self, items: Items, before: Mark, skip: int) -> Items:
        """Put the items in, and return those that they push out, less the first `skip`."""
        if not self.slots or self.slots[0] is _VACANT:
            self.row_bytes = row_nbytes(items)
        if self.read - self._marks[-1][0] > self._size // 16:
            self._marks.append((self.read, before))
        self.slots, handles = self._pool.put(self.slots, items)
        slots, numbers, read = self.slots, self._numbers, self.read
        free = min(len(handles), self._size - len(slots))
        slots += handles[:free]
        numbers += range(read, read + free)
        leaving = []
        for number, handle, slot in zip(count(read + free), handles[free:], self._draws):
            leaving.append(slots[slot])
            slots[slot], numbers[slot] = handle, number
        self.read += len(handles)
        self._sweep()
        return self._pool.take(leaving, max(0, skip))

    def rows(self, slots: list[int]) -> Items:
        handles = [self.slots[slot] for slot in slots]
        for slot in slots:
            self.slots[slot] = _VACANT
        return self._pool.take(handles, 0)

    def _sweep(self) -> None:
        if self.read >= self._next_sweep:
            self._next_sweep = self.read + self._size // 2
            oldest, marks = min(self._numbers), self._marks
            while len(marks) > 1 and marks[1][0] <= oldest:
                marks.popleft()


def _draws(key: int, start: int, size: int) -> Iterator[int]:
    def block(first: int) -> Any:
        return (random_bits(key, first, 1024) % np.uint64(size)).tolist()

    return chain.from_iterable(map(block, count(start, 1024)))


def _save(source: Input, first: int, before: Mark, count: int, k: int) -> State:
    if source.replays or not count + k:
        return {"input": before(), "first": first, "count": count + k}
    return {"input": before(), "first": 0, "count": 0, "exact": False}


def _last(inside: partial[State], total: int, end: Mark, count: int, k: int) -> State:
    """The position while the buffer empties, after the end of the input."""
    return inside(count + k) if count + k < total else {**_START, "input": end()}
