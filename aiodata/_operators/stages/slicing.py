"""Stages that go by an element's place."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_integer
from aiodata._core.plan.chance import draws_each_epoch, placed_by_chance, places_by_chance
from aiodata._core.plan.chunk import Chunk, Chunks, State, resume_count
from aiodata._core.plan.node import INFINITE, Node, Partition, Places, Stage, frozen, is_live
from aiodata._core.plan.traits import MAPS, SELECTS
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import NOT_NOW
from aiodata._elements.spec import SCALAR_INT
from aiodata.errors import InvalidArgumentError

_LARGEST_PLACE = 2**62
_Route = tuple[tuple[str, int], ...]  # the kind and count of each `take` and `skip` on the way
_routes: WeakKeyDictionary[Node, set[_Route]] = WeakKeyDictionary()  # all that lead from a node


@frozen
class Selection(Stage):
    """Keeps the elements at some places. Of an indexed source, the others are never made."""

    traits = SELECTS._replace(seeks=True, goes_by_place=True, keeps_state=True)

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
class Cut(Selection):
    """`take` or `skip`. One of each makes two sets, which are disjoint only in a fixed order."""

    free = ("may_overlap",)

    count: int
    may_overlap: bool = False

    def __post_init__(self) -> None:
        check_integer("count", self.count, -1)

    def checked(self) -> Node:
        for node, cached in placed_by_chance(self.input):
            # A cache is filled in the order of epoch 0, by whichever pass first gets to its end.
            if not node.traits.repeatable or (draws_each_epoch(node) and not cached):
                self._refuse_second_set(node, cause=node)
        for node in self._openers():
            self._refuse_second_set(node, cause=None)
        return self

    def check_upstream(self, node: Node) -> None:
        if places_by_chance(node) and (not node.traits.repeatable or draws_each_epoch(node)):
            for opener in self._openers():
                self._refuse_second_set(opener, cause=node)

    def _openers(self) -> list[Node]:
        return [node for node in self.input.walk_each_pass() if node.traits.opens_datasets]

    def _refuse_second_set(self, order: Node, cause: Node | None) -> None:
        """Note what this cuts from `order`. `cause` changes that order, if one is known yet."""
        is_set = self.count > 0 and self.input.cardinality() != INFINITE
        if self.may_overlap or not is_set or is_live(self.walk()):
            return
        cuts = (node for node in self.walk() if isinstance(node, Cut) and order in node.walk())
        route = tuple((cut.kind, cut.count) for cut in cuts)
        others = _routes.setdefault(order, set())
        if cause and any(_make_two_sets(route, other) for other in list(others)):
            raise InvalidArgumentError(
                f"{cause.label()} gives another order in each pass, so the sets that take and skip "
                "cut from it would overlap: make them with split, before it or with key=. If that "
                f"does no harm, pass may_overlap=True to {self.label()}"
            )
        others.add(route)


@frozen
class Take(Cut):
    kind = "take"
    traits = Cut.traits._replace(goes_by_place=False, may_forget=True)  # it only ends the data

    def input_places(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        return places

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, taken = resume_count(state)
        limits = [ctx.exact_limit, None if self.count < 0 else max(0, self.count - taken)]
        limit = min((limit for limit in limits if limit is not None), default=None)
        source = ctx.open(self.input, position, limit)

        def read_now() -> Any:
            nonlocal taken
            if (element := source.read_now()) is not NOT_NOW:
                taken += 1
            return element

        ctx.read_now = read_now
        async for chunk in source:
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
class Skip(Cut):
    kind = "skip"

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


def _make_two_sets(one: _Route, other: _Route) -> bool:
    """Whether the routes part, and there is both a `take` and a `skip` from there on."""
    for place, (step, other_step) in enumerate(zip(one, other, strict=False)):
        if step != other_step:
            return len({kind for kind, _ in (*one[place:], *other[place:])}) > 1
    return False


def keep_places(chunk: Chunk, seen: int, places: Sequence[int]) -> Chunk:
    """What a chunk has at these places, where a failed element has one too. `seen` came before."""
    if chunk.failure is None:
        return chunk.counted(seen).select(places)
    return Chunk.at(chunk.counted(seen + 1).end, failure=chunk.failure if places else None)


def _picked(state: State, _: int) -> State:
    return {"picked": state}
