"""Stages that go by an element's place."""

from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_integer
from aiodata._core.plan.chunk import Chunk, Chunks, State, resume_count
from aiodata._core.plan.node import INFINITE, Node, Partition, Places, Stage, frozen
from aiodata._core.plan.traits import MAPS, SELECTS
from aiodata._core.runtime.context import Context
from aiodata._elements.spec import SCALAR_INT

_LARGEST_PLACE = 2**62
_cuts: WeakKeyDictionary[Node, set[str]] = WeakKeyDictionary()  # the kinds made of each order


@frozen
class Selection(Stage):
    """Keeps the elements at some places. Of an indexed source, the others are never made."""

    traits = SELECTS._replace(seeks=True, keeps_state=True)

    def input_places(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        """Where the output's elements at `places` are in the input."""
        raise NotImplementedError

    def select(self, ctx: Context, state: State) -> Chunks:
        """`run`, by reading all of the input."""
        raise NotImplementedError

    def picked(self, places: Places, count: int) -> Node | None:
        if not 0 <= self.input.cardinality() < _LARGEST_PLACE:
            return None
        return self.input.picked(lambda numbers: self.input_places(places(numbers)), count)

    def run(self, ctx: Context, state: State) -> Chunks:
        # A state of format 1 is always one of `select`.
        may_pick = state is None or (isinstance(state, dict) and "picked" in state)
        plan = self.picked(lambda numbers: numbers, self.cardinality()) if may_pick else None
        return self._pick(ctx, plan, state and state["picked"]) if plan else self.select(ctx, state)

    async def _pick(self, ctx: Context, plan: Node, state: State) -> Chunks:
        async for chunk in ctx.open_rewritten(plan, state, ctx.exact_limit):
            yield chunk.restate(_picked)


@frozen
class Take(Selection):
    kind = "take"

    count: int

    def __post_init__(self) -> None:
        check_integer("count", self.count, -1)

    def input_places(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        return places

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, taken = resume_count(state)
        limits = [ctx.exact_limit, None if self.count < 0 else max(0, self.count - taken)]
        limit = min((limit for limit in limits if limit is not None), default=None)
        async for chunk in ctx.open(self.input, position, limit):
            yield chunk.counted(taken + chunk.length - chunk.size)
            taken += chunk.length

    def cardinality(self) -> int:
        size = self.input.cardinality()
        if self.count < 0:
            return size
        return self.count if size == INFINITE or not self.count else min(size, self.count)

    def partitioned(self, part: Partition) -> Node:
        if self.count < 0 or self.input.cardinality() != INFINITE:
            return part.of_output(self)
        share = len(range(part.number, self.count, part.total))
        return replace(self, input=part.of(self.input), count=share)

    def has_fewer_than(self, count: int) -> bool:
        return 0 <= self.count < count or super().has_fewer_than(count)


@frozen
class Skip(Selection):
    kind = "skip"

    count: int

    def __post_init__(self) -> None:
        check_integer("count", self.count, -1)

    def input_places(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        return places + self.count

    async def select(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        limit = ctx.exact_limit and ctx.exact_limit + max(0, self.count - seen)
        async for chunk in ctx.open(self.input, position, limit if self.count >= 0 else 0):
            start = max(0, self.count - seen)
            seen += chunk.length
            counted = chunk.counted(seen - chunk.size)
            if start < chunk.length:
                yield counted.slice(start, chunk.size)
            else:
                yield Chunk.at(counted.end) if chunk.length else counted

    def cardinality(self) -> int:
        return 0 if self.count < 0 else self.cardinality_through(lambda n: max(0, n - self.count))


@frozen
class Enumerate(Stage):
    kind = "enumerate"
    traits = MAPS._replace(shardable=False, seeks=True, keeps_state=True)

    start: int

    def __post_init__(self) -> None:
        check_integer("start", self.start)

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        async for chunk in ctx.open(self.input, position, ctx.exact_limit):
            pairs = list(enumerate(chunk.items, self.start + seen))
            yield chunk.replace(pairs).counted(seen + chunk.places - chunk.size)
            seen += chunk.places

    def spec(self) -> Any:
        spec = self.input.spec()
        return None if spec is None else (SCALAR_INT, spec)


def checked_cut(cut: Take | Skip) -> Node:
    """Warn once both a `take` and a `skip` are made of an order that changes between passes."""
    upstream = list(cut.input.walk_each_pass())
    changing = [node for node in upstream if _changes_order(node)]
    if changing and cut.count > 0 and cut.input.cardinality() != INFINITE:
        # Stages in between may differ, as when only the training set is augmented.
        order = [node for node in upstream if node in changing or isinstance(node, Selection)][-1]
        kinds = _cuts.setdefault(order, set())
        kinds.add(cut.kind)
        if len(kinds) > 1:
            cut.warn(
                f"{changing[-1].label()} gives another order in each pass, so sets that take and "
                "skip cut from it overlap: make them with split, before it or with key="
            )
    return cut


def _changes_order(node: Node) -> bool:
    seed = node.own_seed
    return bool(node.traits.permutes and seed and seed.each_epoch) or not node.traits.repeatable


def _picked(state: State, _: int) -> State:
    return {"picked": state}
