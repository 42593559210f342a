"""Stages that read one pass after another."""

from dataclasses import replace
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
        while lap != self.count:
            laps, repeats = (*ctx.scope.laps, lap), (*ctx.scope.repeats, (lap, self.count))
            source = ctx.open(self.input, position, ctx.exact_limit, laps=laps, repeats=repeats)
            empty = position is None
            async for chunk in source:
                empty = empty and not chunk.size
                yield chunk.restate(_in_lap, lap)
            if source.drained or (empty and self.cardinality() in (0, INFINITE)):
                return
            position, lap = None, lap + 1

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
        if self.count == INFINITE and part.elastic:
            lap = part.of(self.input)
            return _EndlessPartition(
                lap, INFINITE, part.number, name=self.name, built_at=self.built_at
            )
        if self.count == INFINITE and self.input.has_fewer_than(part.total):
            return part.of_output(self)  # or some partition would be empty, and end
        return super().partitioned(part)


@frozen
class _EndlessPartition(Repeat):
    """The `repeat()` of one partition. If that ended, the ranks would be left uneven."""

    partition: int

    def __post_init__(self) -> None:
        require(self.input.cardinality() != 0, self._complaint())

    async def run(self, ctx: Context, state: State) -> Chunks:
        async for chunk in ctx.own(super().run(ctx, state)):
            yield chunk
        require(ctx.replay.drained, self._complaint())

    def _complaint(self) -> str:
        return (
            f"partition {self.partition} of data_parallel has no element for {self.label()} to "
            "repeat: lower num_partitions, or give it more data or more files"
        )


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
