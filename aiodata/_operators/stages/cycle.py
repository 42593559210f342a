"""Whose turn it is, among the open datasets of an `interleave`. The order is tf.data's."""

import sys
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import partial

from aiodata._core.plan.chunk import (
    Chunk,
    Chunks,
    LazyState,
    Origin,
    Origins,
    Position,
    State,
)
from aiodata._core.resume.cursor import Cursor, Cursors
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end
from aiodata._core.runtime.channel import Channel
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.inners import Inner, Inners, Interleaving
from aiodata._operators.stages.short_lists import JoinedLists, PlaceInLists


class Cycle:
    """The state has a ledger's as its `input`, and each `open` dataset's slot, number and state.

    It is the `turn` of one slot, which has given `taken` elements of its block.
    """

    def __init__(self, node: Interleaving, ctx: Context, state: State) -> None:
        self._node, self._ctx, self._state = node, ctx, state
        self._block = node.block_length if node.cycle_length > 1 else sys.maxsize
        self._open: dict[int, tuple[Inner, Cursor]] = {}  # by slot
        self._cursors = Cursors()
        self._going = list(range(node.cycle_length))  # the slots that may have more to give
        self._turn: int = state["turn"] if state else 0
        self._taken: int = state["taken"] if state else 0
        self._outer_ended = False
        self._barrier: Chunk | None = None  # which waits for the open datasets to end

    async def run(self) -> Chunks:
        self._inners = inners = Inners(self._node, self._ctx, self._state)
        restoring = {part["number"]: part["slot"] for part in (self._state or {}).get("open", ())}
        failed: list[Exception] = []
        while restoring and (chunk := await anext(inners.chunks, None)):
            if chunk.failure is not None:
                failed.append(chunk.failure)
                inners.ledger.frontier = chunk.end
                del restoring[min(restoring)]  # they come in order, and this one has failed since
            for inner in chunk.items:
                slot = restoring.pop(inner.number, None)
                if slot is None or inners.outer.replay.diverged:
                    restoring.clear()
                    slot = min(set(self._going) - set(self._open))
                self._place(slot, inner, chunk.end)
        if restoring and inners.outer.drained:
            return
        if restoring and not inners.outer.replay.diverged:
            raise past_the_end(self._node)
        for failure in failed:
            yield self._moved(self._ctx.without_vacancy(failure))
        while self._going or (self._barrier and not self._open):
            if self._barrier and not self._open:
                yield self._pass_barrier(self._barrier)
                continue
            await self._find_turn()
            if self._turn not in self._open:
                chunk = await anext(inners.chunks, None)
                if chunk is None:
                    self._outer_ended = True
                    self._going = [slot for slot in self._going if slot in self._open]
                    yield self._moved()
                    if inners.outer.drained and self._stops_for_drain():
                        return
                elif type(chunk) is JoinedLists:
                    yield chunk.restate(_in_lists, inners.outer.replay)
                elif chunk.size:
                    self._place(self._turn, chunk.items[0], chunk.end)
                elif chunk.barrier:
                    self._barrier, self._going = chunk, sorted(self._open)
                else:
                    inners.ledger.frontier = chunk.end
                    yield self._moved(self._ctx.without_vacancy(chunk.failure))
                continue
            inner, cursor = self._open[self._turn]
            if cursor.available:
                yield self._weave() if self._node.cycle_length > 1 else self._pass_on(inner, cursor)
            elif cursor.left:
                self._taken += cursor.chunk.length
                yield self._moved(cursor.take(1).failure)
            elif await self._refill(inner, cursor):
                if not cursor.left:
                    yield self._moved()
            elif inner.source.drained:
                if self._stops_for_drain():
                    return
                self._retire_slot()
            else:
                self._vacate(inner)
                if inners.finishes or self._outer_ended:  # a commit may be waiting for this
                    yield self._moved()

    def _pass_barrier(self, chunk: Chunk) -> Chunk:
        self._barrier, self._going = None, list(range(self._node.cycle_length))
        self._inners.ledger.frontier = chunk.end
        return chunk.moved_to(self._moved().end)

    async def _find_turn(self) -> None:
        if self._taken >= self._block:
            self._pass_turn()
        if self._node.sloppy:
            await self._inners.arrived.until(lambda: any(map(self._is_ready, self._slots())))
        if (slot := next(self._order())) != self._turn:
            self._turn, self._taken = slot, 0

    def _slots(self) -> Iterator[int]:
        going, first = self._going, bisect_left(self._going, self._turn)
        return map(going.__getitem__, range(first - len(going), first))

    def _order(self) -> Iterator[int]:
        """The slots that can go on, in the order of their turns."""
        return filter(self._is_ready, self._slots()) if self._node.sloppy else self._slots()

    def _is_ready(self, slot: int) -> bool:
        inner, cursor = self._open.get(slot) or (None, None)
        chunks = inner.chunks if inner else self._inners.chunks
        return bool(cursor and cursor.left) or not isinstance(chunks, Channel) or chunks.ready()

    def _pass_turn(self) -> None:
        self._turn, self._taken = (self._turn + 1) % self._node.cycle_length, 0

    def _retire_slot(self) -> None:
        del self._going[bisect_left(self._going, self._turn)]

    def _key(self, slot: int, inner: Inner) -> int:
        """The number of a cursor, from which a state gets both the slot and the dataset back."""
        return inner.number * self._node.cycle_length + slot

    def _place(self, slot: int, inner: Inner, after: LazyState) -> None:
        self._inners.hold(inner, after)
        cursor = self._cursors.add(self._key(slot, inner), inner.chunks, inner.state)
        self._open[slot] = inner, cursor

    def _vacate(self, inner: Inner) -> None:
        self._inners.close(inner)
        inner.source.retire()
        self._cursors.remove(self._key(self._turn, inner))
        del self._open[self._turn]
        if self._outer_ended or self._barrier:
            self._retire_slot()
        self._pass_turn()

    async def _refill(self, inner: Inner, cursor: Cursor) -> bool:
        if inner.chunks is inner.source:
            demand = self._ctx.demand()
            share = max(demand // len(self._going), self._block - self._taken)
            inner.source.want(min(demand, share))
        is_filled = await cursor.refill()
        if self._ctx.scope.source is not None and not inner.has_records:
            cursor.chunk = cursor.chunk.from_origin(inner.origin)
        return is_filled

    def _stops_for_drain(self) -> bool:
        """Going on without an input that a drain cut short would change the order."""
        if self._ctx.replay.repeatable and not self._inners.finishes:
            return True
        self._ctx.mark_unrepeatable()
        return False

    def _pass_on(self, inner: Inner, cursor: Cursor) -> Chunk:
        """`_weave`, where there is one slot."""
        taken_before, chunk = self._taken, cursor.take(cursor.available)
        self._taken += chunk.size
        outer, ledger = self._inners.outer.replay, self._inners.ledger.state()
        chunk = chunk.restate(in_one_slot, outer, ledger, inner.number, taken_before)
        return chunk.from_origin(inner.origin) if self._ctx.scope.source is None else chunk

    def _weave(self) -> Chunk:
        """All the elements whose turn comes before some input has to be read."""
        block = sys.maxsize if len(self._going) == 1 and not self._node.sloppy else self._block
        taken_before = self._taken
        left: dict[int, int] = {}  # by cursor, up to the first that cannot fill its block
        for slot in self._order():
            inner, cursor = self._open.get(slot) or (None, None)
            available = cursor.available if cursor else 0
            left[self._key(slot, inner) if inner else -1] = available
            if available < block - (taken_before if slot == self._turn else 0):
                break
        rounds = 0 if taken_before else min(left.values()) // block
        choices = [key for key in left for _ in range(block)] * rounds if rounds else []
        room = block - taken_before
        for key, available in left.items():
            count = min(available - rounds * block, room)
            choices += [key] * count
            if count < room:
                break
            room = block
        woven = self._cursors.weave(choices)
        position = partial(_after_choices, self._saver(), woven.position, choices, taken_before)
        key, self._taken = _turn_after(choices, taken_before, len(choices))
        self._turn = key % self._node.cycle_length
        origins = self._origins(choices) if self._ctx.scope.source is None else woven.origins
        return Chunk(woven.items, position, None, origins)

    def _origins(self, choices: list[int]) -> Origins:
        """An element has the origin of its dataset."""
        origins: list[Origin] = []
        for key in choices:
            origin = self._open[key % self._node.cycle_length][0].origin
            if origin is None:
                return None
            origins.append(origin)
        return origins

    def _moved(self, failure: Exception | None = None) -> Chunk:
        save, inside, turn, taken = self._saver(), self._cursors.state(), self._turn, self._taken
        return Chunk.at(lambda: save(inside(), turn, taken), (), failure)

    def _saver(self) -> Callable[[dict[int, State], int, int], State]:
        inners = self._inners
        return partial(_save, inners.outer.replay, inners.ledger.state(), self._node.cycle_length)


def _turn_after(choices: list[int], taken_before: int, k: int) -> tuple[int, int]:
    turn, start = choices[k - 1], k - 1
    if choices[:k].count(turn) == k:
        return turn, taken_before + k
    while choices[start - 1] == turn:
        start -= 1
    return turn, k - start


def _after_choices(
    save: Callable[..., State], inside: Position, choices: list[int], taken_before: int, k: int
) -> State:
    return save(inside(k), *_turn_after(choices, taken_before, k))


def in_one_slot(
    outer: Replay, ledger: LazyState, number: int, taken_before: int, inside: State, k: int
) -> State:
    """The state after `k` more elements of the one open dataset, whose own state is `inside`."""
    return _save(outer, ledger, 1, {number: inside}, 0, taken_before + k)


def with_none_open(outer: Replay, ledger: LazyState) -> State:
    return _save(outer, ledger, 1, {}, 0, 0)


def _in_lists(outer: Replay, place: PlaceInLists, _: int) -> State:
    """The state as if the open list were a dataset, whose own state is its index."""
    inside = {place.number: place.taken} if place.taken else {}
    return _save(outer, place.ledger, 1, inside, 0, place.taken)


def _save(
    outer: Replay, ledger: LazyState, slots: int, inside: dict[int, State], turn: int, taken: int
) -> State:
    parts = [{"slot": k % slots, "number": k // slots, "input": part} for k, part in inside.items()]
    state = {"input": ledger(), "open": parts, "turn": turn % slots, "taken": taken}
    return outer.choose(state, {**state, "open": [], "turn": 0, "taken": 0}) if parts else state
