"""`batch_by_length`: each stretch of the input is sorted by length, and cut into batches."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._core.calls.failures import is_end
from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, joined
from aiodata._core.plan.node import INFINITE, UNKNOWN, Node, Stage, frozen, is_live
from aiodata._core.plan.seeds import Seed, scramble
from aiodata._core.plan.traits import SHARDABLE
from aiodata._core.resume.ledger import Hold, Ledger
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.padding import pad
from aiodata._elements.size import row_nbytes
from aiodata._operators.stages.batch import assemble, flusher

_MOST_PADDING = 20  # A batch has no more padding than `max_padded` over this.


class _Held(NamedTuple):
    number: int  # its place in the input
    length: float
    element: Any
    before: LazyState
    origin: Origin | None


@frozen
class BatchByLength(Stage):
    """Its state is a ledger's, which need not say which batch holds which element.

    Stretches begin at multiples of `buffer_size`, and taking a whole batch out of a sorted stretch
    moves no other cut. So a restore gets the same batches from the elements that are still held.
    """

    kind = "batch_by_length"
    traits = SHARDABLE._replace(permutes=True, joins=True, passes_barriers=True)

    length: UserFunction
    max_padded: int
    buffer_size: int
    seed: Seed
    padding_values: Any = None

    def __post_init__(self) -> None:
        check_integer("max_padded", self.max_padded, 1)
        check_integer("buffer_size", self.buffer_size, 1)
        self.refuse_awaited()

    @property
    def steering(self) -> tuple[Node, ...]:
        return self.inputs

    async def run(self, ctx: Context, state: State) -> Chunks:
        source = ctx.open(self.input, Ledger.input_state(state), rereads=True)
        source.want(min(self.buffer_size, CHUNK_ELEMENTS))
        buffer = _Buffer(self, ctx, source, state)
        async for chunk in ctx.own(buffer.fill()):
            yield chunk
        if source.drained and not is_live([*self.walk(), *source.inner_nodes]):
            return  # a restore fills the buffer again
        mark = flusher(ctx) if source.drained else None
        while buffer.holds_any():
            yield await buffer.next_batch(mark)

    def checked(self, length: Any) -> Any:
        length = length.item() if hasattr(length, "item") else length
        if not (isinstance(length, int | float) and length >= 0):
            require(False, f"a length must be a number that is not below zero, not {length!r:.80}")
        if length > self.max_padded:
            require(
                False,
                f"an element of length {length} does not fit max_padded={self.max_padded}: raise "
                "that, or filter long elements out",
            )
        return length

    def cardinality(self) -> int:
        return INFINITE if self.input.cardinality() == INFINITE else UNKNOWN


class _Buffer:
    """The elements of one stretch: first as they come, and then as batches."""

    def __init__(self, node: BatchByLength, ctx: Context, source: Input, state: State) -> None:
        self._node, self._ctx, self._source = node, ctx, source
        self._ledger = Ledger(source.replay, state)
        self._key = ctx.random_key(node)
        self._held: list[_Held] = []
        self._batches: list[tuple[Hold, list[_Held]]] = []  # the next comes last
        self._stop = 0  # the number of the first element after the stretch

    async def fill(self) -> Chunks:
        """The batches of each stretch that ends before the input does."""
        node, ctx, ledger = self._node, self._ctx, self._ledger
        async for entry in ctx.own(ledger.read(self._source)):
            chunk = entry.chunk
            # The state after a batch must not pass a vacancy of the next stretch.
            while entry.number >= self._stop and self.holds_any():
                yield await self.next_batch()
            for index, element in enumerate(chunk.items):
                number, origin = entry.number + index, chunk.origin(index)
                while number >= self._stop and self.holds_any():
                    yield await self.next_batch()
                try:
                    length = node.checked(await node.length.call(element))
                except Exception as error:
                    if is_end(error):
                        return
                    ledger.frontier = chunk.state_after(index + 1)
                    place = partial(ledger.place_in_input, number)
                    yield ctx.fail(error, number, ledger.state(), origin, place)
                    continue
                self._add(_Held(number, length, element, entry.state_after(index), origin))
                ledger.frontier = chunk.state_after(index + 1)
            ledger.frontier = chunk.end
            while (chunk.barrier or entry.number + chunk.length >= self._stop) and self.holds_any():
                yield await self.next_batch()
            if not chunk.size:
                yield chunk.moved_to(ledger.state())

    def holds_any(self) -> bool:
        return bool(self._held or self._batches)

    async def next_batch(self, mark: Callable[[LazyState], LazyState] | None = None) -> Chunk:
        if self._held:
            self._close()
        hold, group = self._batches.pop()
        after: LazyState = partial(self._ledger.release(hold), len(group))
        if excluded := self._ctx.scope.excluded:
            places = map(self._ledger.place_in_input, hold.numbers)
            origins = [held.origin for held in group if held.origin is not None]
            if kept := excluded.remaining(self._source.replay.trail, places, origins):
                group = [group[at] for at in kept]
        rows = [held.element for held in group]
        origin = joined([held.origin for held in group if held.origin is not None], len(rows))
        build = partial(pad, rows, None, self._node.padding_values)
        nbytes = row_nbytes(rows) * len(rows)
        return await assemble(self._ctx, build, nbytes, mark(after) if mark else after, origin)

    def _add(self, held: _Held) -> None:
        if not self._held:
            size = self._node.buffer_size
            self._stop = (held.number // size + 1) * size
            self._numbers: list[int] = []
            self._hold = self._ledger.hold(held.before, self._numbers)
        self._numbers.append(held.number)
        self._held.append(held)

    def _close(self) -> None:
        groups = list(map(sorted, _cut(self._held, self._node.max_padded)))
        draws = scramble(self._key, np.array([group[0].number for group in groups], np.uint64))
        for group in map(groups.__getitem__, draws.argsort().tolist()):
            hold = self._ledger.hold(group[0].before, [held.number for held in group])
            self._batches.append((hold, group))
        self._ledger.release(self._hold)
        self._held = []


def _cut(held: list[_Held], max_padded: int) -> Iterator[list[_Held]]:
    """From the longest down, each batch takes elements for as long as they fit."""
    group: list[_Held] = []
    padding: float = 0
    for one in sorted(held, key=lambda one: -one.length):
        longest = group[0].length if group else one.length
        padding += longest - one.length
        if (len(group) + 1) * longest > max_padded or padding * _MOST_PADDING > max_padded:
            yield group
            group, padding = [], 0
        group.append(one)
    yield group
