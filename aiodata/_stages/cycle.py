"""Whose turn it is, among the open datasets of an `interleave`. The order is tf.data's."""

import itertools
import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from aiodata._plan.chunk import Chunk, Chunks, LazyState, Position, State, constant
from aiodata._resume.cursor import weave
from aiodata._runtime.channel import Channel
from aiodata._runtime.context import Context, Input
from aiodata._stages.inners import Inner, Inners

if TYPE_CHECKING:
    from aiodata._stages.interleave import Interleave


class Cycle:
    """The state has a ledger's as its `input`, and each `open` dataset's slot, number and state.

    It is the `turn` of one slot, which has given `taken` elements of its block.
    """

    def __init__(self, node: "Interleave", ctx: Context, state: State) -> None:
        self._node, self._ctx, self._state = node, ctx, state
        self._block = node.block_length if node.cycle_length > 1 else sys.maxsize
        self._open: dict[int, Inner] = {}
        self._turn: int = state["turn"] if state else 0
        self._taken: int = state["taken"] if state else 0
        self._stopped: set[int] = set()  # slots whose datasets a drain cut short
        self._outer_ended = False

    async def run(self) -> Chunks:
        self._inners = Inners(self._node, self._ctx, self._state)
        restoring = {part["number"]: part["slot"] for part in (self._state or {}).get("open", ())}
        while restoring and (chunk := await anext(self._inners.chunks, None)):
            if chunk.failure is not None:
                restoring.clear()
                yield Chunk.at(constant(self._state), failure=chunk.failure)
            for inner in chunk.items:
                slot = restoring.pop(inner.number, None)
                if slot is None or not self._inners.outer.repeatable:
                    restoring.clear()
                    slot = min(set(range(self._node.cycle_length)) - set(self._open))
                self._place(slot, inner, chunk.end)
        if restoring and self._inners.outer.drained:
            return
        while order := await self._order():
            inner = self._open.get(self._turn)
            if inner is None:
                chunk = await anext(self._inners.chunks, None)
                if chunk is None:
                    self._outer_ended = True
                    yield self._moved()
                    if self._inners.outer.drained and self._stops_for_drain():
                        return
                elif chunk.size:
                    self._place(self._turn, chunk.items[0], chunk.end)
                else:
                    self._inners.ledger.frontier = chunk.end
                    yield self._moved(chunk.failure)
            elif inner.cursor.available:
                yield self._weave(order)
            elif inner.cursor.left:
                yield self._moved(inner.cursor.take(1).failure)
            elif await self._refill(inner):
                if not inner.cursor.left:
                    yield self._moved()
            elif inner.source.drained:
                if self._stops_for_drain():
                    return
                self._stopped.add(self._turn)
            else:
                self._vacate(inner)
                if self._inners.finishes or self._outer_ended:  # a commit may be waiting for this
                    yield self._moved()

    async def _order(self) -> list[int]:
        """The slots that can go on, in the order of their turns. The first gets the turn."""
        if self._taken >= self._block:
            self._pass_turn()
        slots = [
            slot
            for slot in itertools.chain(
                range(self._turn, self._node.cycle_length), range(self._turn)
            )
            if slot not in self._stopped and (slot in self._open or not self._outer_ended)
        ]
        if self._node.sloppy and slots:
            await self._inners.arrived.until(lambda: any(map(self._is_ready, slots)))
            slots = list(filter(self._is_ready, slots))
        if slots and slots[0] != self._turn:
            self._turn, self._taken = slots[0], 0
        return slots

    def _is_ready(self, slot: int) -> bool:
        inner = self._open.get(slot)
        channel = inner.channel if inner else self._inners.chunks
        return (
            bool(inner and inner.cursor.left) or not isinstance(channel, Channel) or channel.ready()
        )

    def _pass_turn(self) -> None:
        self._turn, self._taken = (self._turn + 1) % self._node.cycle_length, 0

    def _place(self, slot: int, inner: Inner, after: LazyState) -> None:
        inner.hold = self._inners.ledger.hold(inner.before, [inner.number])
        self._inners.ledger.frontier = after
        self._open[slot] = inner

    def _vacate(self, inner: Inner) -> None:
        assert inner.hold is not None
        self._inners.ledger.release(inner.hold)
        self._inners.close(inner)
        del self._open[self._turn]
        self._pass_turn()

    async def _refill(self, inner: Inner) -> bool:
        if inner.channel is None:
            inner.source.want(min(self._ctx.demand(), self._block - self._taken))
        return await inner.cursor.refill()

    def _stops_for_drain(self) -> bool:
        """Going on without an input that a drain cut short would change the order."""
        if self._ctx.repeatable and not self._inners.finishes:
            return True
        self._ctx.mark_unrepeatable()
        return False

    def _weave(self, order: list[int]) -> Chunk:
        """All the elements whose turn comes before some input has to be read."""
        left = [self._open[slot].cursor.available if slot in self._open else 0 for slot in order]
        block = sys.maxsize if len(order) == 1 and not self._node.sloppy else self._block
        taken_before = self._taken
        rounds = 0 if taken_before else min(left) // block
        choices = [slot for slot in order for _ in range(block)] * rounds if rounds else []
        room = block - taken_before
        for slot, available in zip(order, left, strict=True):
            count = min(available - rounds * block, room)
            choices += [slot] * count
            if count < room:
                break
            room = block
        woven = weave({slot: inner.cursor for slot, inner in self._open.items()}, choices)
        position = partial(_after_choices, self._saver(), woven.position, choices, taken_before)
        self._turn, self._taken = _turn_after(choices, taken_before, len(choices))
        return Chunk(woven.items, position)

    def _moved(self, failure: Exception | None = None) -> Chunk:
        marks = {slot: inner.cursor.mark for slot, inner in self._open.items()}
        save, turn, taken = self._saver(), self._turn, self._taken
        return Chunk.at(
            lambda: save({s: mark() for s, mark in marks.items()}, turn, taken), (), failure
        )

    def _saver(self) -> Callable[[dict[int, State], int, int], State]:
        numbers = {slot: inner.number for slot, inner in self._open.items()}
        return partial(_save, self._inners.outer, self._inners.ledger.state(), numbers)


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


def _save(
    outer: Input, ledger: LazyState, numbers: dict[int, int], states: State, turn: int, taken: int
) -> State:
    if numbers and not outer.repeatable:
        return {"input": ledger(), "open": [], "turn": 0, "taken": 0, "exact": False}
    parts = [{"slot": slot, "number": n, "input": states[slot]} for slot, n in numbers.items()]
    return {"input": ledger(), "open": parts, "turn": turn, "taken": taken}
