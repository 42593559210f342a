"""Stages that read one pass after another."""

import math
from dataclasses import replace
from functools import cache, cached_property
from typing import Any

from aiodata._checks import check_integer, require
from aiodata._core.plan.chunk import Chunks, LazyState, State, constant
from aiodata._core.plan.node import (
    INFINITE,
    UNKNOWN,
    Junction,
    Node,
    Partition,
    Stage,
    frozen,
    is_rereadable,
)
from aiodata._core.plan.traits import (
    SELECTS,
    SHARDABLE,
)
from aiodata._core.resume.cursor import states
from aiodata._core.runtime.context import Context
from aiodata._elements.nest import zip_leaves
from aiodata._elements.spec import common_spec
from aiodata._operators.sources.memory import Constant
from aiodata._operators.stages.cache import Cache

_DRAWN_CYCLES = 32  # after which a share that a drawn order may have left empty is surely empty
_MOST_SHARES_COUNTED = 64
_LARGE_CACHE = 1 << 30


@frozen
class Repeat(Stage):
    kind = "repeat"
    traits = SELECTS._replace(shardable=True, repeats_input=True, seeks=True)

    count: int  # or INFINITE

    def __post_init__(self) -> None:
        check_integer("count", self.count, INFINITE)
        self.refuse_acknowledged("it has no start to go back to")
        require(
            is_rereadable(self.input.walk_each_pass()) or self.count in (0, 1),
            "an iterator or a queue can be read only once, so it cannot repeat: "
            "use from_generator with a function that makes the iterator, or cache() it first",
        )

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, lap = (state["input"], state["lap"]) if state else (None, 0)
        last_filled = lap - 1
        while lap != self.count:
            if (plan := self._lap(ctx, lap)) is not None:
                laps, repeats = (*ctx.scope.laps, lap), (*ctx.scope.repeats, (lap, self.count))
                source = ctx.open(plan, position, ctx.exact_limit, laps=laps, repeats=repeats)
                last_filled = last_filled if position is None else lap
                async for chunk in source:
                    last_filled = lap if chunk.size else last_filled
                    yield chunk.restate(_in_lap, lap)
                if source.drained:
                    return
            if lap > last_filled and self._is_empty(ctx, lap - last_filled):
                return
            position, lap = None, lap + 1

    def _lap(self, ctx: Context, lap: int) -> Node | None:
        """The plan of a lap, or `None` if it is known to give nothing."""
        return self.input

    def _is_empty(self, ctx: Context, laps: int) -> bool:
        """Whether to stop after so many empty laps in a row."""
        return self.cardinality() in (0, INFINITE)

    def of(self, input: Node) -> "Repeat":
        """The same repeat, of another input."""
        return Repeat(input, self.count, name=self.name, built_at=self.built_at)

    def cardinality(self) -> int:
        size = self.input.cardinality()
        if size == 0 or self.count == 0:
            return 0
        if self.count == INFINITE:
            return INFINITE
        return size if size < 0 else size * self.count

    def simplified(self) -> Node:
        if isinstance(self.input, Constant) and self.input.count == 1:
            return replace(self.input, count=self.count, name=self.name or self.input.name)
        return self

    def partitioned(self, part: Partition) -> Node:
        if self.count == INFINITE and not part.elastic and self.input.has_fewer_than(part.total):
            return part.of_output(self)  # which reads the few elements, in place of empty laps
        whole, parts = self._dealt_from()
        if self.count in (0, 1):
            return super().partitioned(part)
        return _RepeatedShares(
            *(part.of(self.input), self.count, whole, (*parts, part)),
            name=self.name,
            built_at=self.built_at,
        )

    def _dealt_from(self) -> tuple[Node, tuple[Partition, ...]]:
        return self.input, ()


@frozen
class _RepeatedShares(Repeat):
    """The `repeat` of one partition, which has another share of the `whole` in each lap.

    A partition that kept its share would give the records of a small one more often than the
    others. So it goes through all shares in turn. Its `input` is that of the first lap.
    """

    free = ("whole", "parts")

    whole: Node
    parts: tuple[Partition, ...]  # each of the one before it

    def __post_init__(self) -> None:
        if self.count == INFINITE and self.parts[-1].elastic:
            require(self.whole.cardinality() != 0, f"{self.label()} has no element to repeat")

    def _lap(self, ctx: Context, lap: int) -> Node | None:
        if not self._rotates or ctx.scope.began_in < 3:
            return self.input
        ctx.meter.inputs.pop((0, self.input.kind), None)  # the plans that run are rewritten ones
        if lap == 1 and sum(c.nbytes for c in _caches(self.input)) * self._period > _LARGE_CACHE:
            ctx.warn_once(
                "cache",
                "each lap has another share, so every process will come to cache all of the data "
                "in memory: give cache a filename, or pass it per_shard=True",
            )
        return self._share(lap)

    def _share(self, lap: int) -> Node | None:
        plan = self.whole
        for part in self.parts:
            lap, turn = divmod(lap, part.total)
            index = (part.number + turn * _stride(part.total)) % part.total
            if index >= self._filled_shares:
                return None
            plan = part.of_number(plan, index)
        return plan

    def _is_empty(self, ctx: Context, laps: int) -> bool:
        if self.count != INFINITE:
            return self.whole.cardinality() == 0
        rotates = self._rotates and ctx.scope.began_in >= 3
        if rotates and laps < self._period * (_DRAWN_CYCLES if self._is_drawn else 1):
            return False
        # If it just ended, ranks would be left uneven, and a mix would lose this input's weight.
        require(
            rotates or not self._keeps_share or self.whole.cardinality() == 0,
            f"partition {self.parts[-1].number} has no element in its cache for {self.label()} to "
            "repeat: leave out per_shard, or use fewer partitions",
        )
        require(not self.parts[-1].elastic, f"{self.label()} has no element to repeat")
        return True

    def cardinality(self) -> int:
        return self._size if self._rotates else super().cardinality()

    def _dealt_from(self) -> tuple[Node, tuple[Partition, ...]]:
        return self.whole, self.parts

    @cached_property
    def _size(self) -> int:
        if self.count == INFINITE:
            return INFINITE if self.whole.cardinality() else 0
        if (first := self.input.cardinality()) < 0:
            return first
        if min(self.count, self._period) > _MOST_SHARES_COUNTED:
            return UNKNOWN
        shares = map(self._share, range(min(self.count, self._period)))
        sizes = [share.cardinality() if share else 0 for share in shares]
        cycles, rest = divmod(self.count, self._period)
        return min(sizes) if min(sizes) < 0 else cycles * sum(sizes) + sum(sizes[:rest])

    @cached_property
    def _period(self) -> int:
        """After so many laps, the partition has had every share once."""
        return math.prod(part.total for part in self.parts)

    @cached_property
    def _rotates(self) -> bool:
        size = self.whole.cardinality()
        keeps_count = all(node.cardinality() == size for node in self.whole.walk())
        are_equal = size >= 0 and keeps_count and not size % self._period
        return not (are_equal or self._period == 1 or self._keeps_share)

    @cached_property
    def _keeps_share(self) -> bool:
        """Whether a cache must hold one share alone. An iterator could not fill a second."""
        none_twice = 0 <= self.count <= self._period  # so a cache would never be read
        return any(
            none_twice or node.per_shard or not is_rereadable(node.walk())
            for node in _caches(self.whole)
        )

    @cached_property
    def _is_drawn(self) -> bool:
        return any(node.traits.permutes for node in self.whole.walk())

    @cached_property
    def _filled_shares(self) -> float:
        """A source is dealt by place, so a small one leaves the later shares empty."""
        source, *stages = self.whole.walk()
        size = source.cardinality()
        by_place = all(
            len(node.inputs) == 1 and not (node.traits.opens_datasets or node.traits.repeats_input)
            for node in stages
        )
        return size if by_place and size >= 0 and self.parts[0].elastic else math.inf


def _caches(plan: Node) -> list[Cache]:
    return [node for node in plan.walk() if isinstance(node, Cache)]


@cache
def _stride(total: int) -> int:
    """How many shares a partition moves on in each lap. States depend on it.

    With the golden ratio, any few laps have shares from all over. With a step of one, those that
    pass over the empty shares of a small source would all come to its first record together.
    """
    stride = round(total * (math.sqrt(5) - 1) / 2)
    while math.gcd(stride, total) != 1:
        stride += 1
    return stride


@frozen
class Concatenate(Junction):
    """Its state is a list, of the inputs that have begun. Commits need those that have ended."""

    kind = "concatenate"
    traits = SHARDABLE._replace(passes_demand=True, seeks=True, passes_barriers=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        specs = [branch.spec() for branch in self.branches]
        if None not in specs:
            zip_leaves(lambda *_: None, specs)  # which raises if the structures differ

    async def run(self, ctx: Context, state: State) -> Chunks:
        *saved, position = state or [None]
        ended = [constant(part) for part in saved]
        for branch in self.branches[len(ended) :]:
            source, end = ctx.open(branch, position, ctx.exact_limit), constant(position)
            async for chunk in source:
                yield chunk.restate(_after, tuple(ended))
                end = chunk.end
            if source.drained:
                return
            position = None
            ended.append(end)

    def simplified(self) -> Node:
        first, *rest = self.branches
        if isinstance(first, Concatenate) and first.name is None:
            return replace(self, branches=(*first.branches, *rest))
        return self

    def cardinality(self) -> int:
        return total_cardinality(self)

    def spec(self) -> Any:
        return common_spec([branch.spec() for branch in self.branches])


def total_cardinality(node: Junction) -> int:
    sizes = [branch.cardinality() for branch in node.branches]
    return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)


def _in_lap(lap: int, state: State, _: int) -> State:
    return {"input": state, "lap": lap}


def _after(ended: tuple[LazyState, ...], state: State, _: int) -> State:
    return [*states(ended), state]
