"""`shard`, which keeps every nth element, and `auto_shard`, which moves that cut upstream."""

from collections.abc import Sequence
from itertools import chain
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_choice, check_integer, require
from aiodata._core.plan.chance import placed_by_chance, places_by_chance
from aiodata._core.plan.chunk import Chunks, Origin, State, resume_count
from aiodata._core.plan.node import (
    Node,
    Partition,
    Shards,
    frozen,
    is_acknowledged,
    is_indexed,
    per_shard_advice,
)
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import Items, concatenate
from aiodata._operators.stages.batch import Batch
from aiodata._operators.stages.slicing import Selection, keep_places
from aiodata.errors import InvalidArgumentError


@frozen
class Shard(Selection):
    kind = "shard"
    traits = Selection.traits._replace(goes_by_place=False)  # unless it has `own_shards`
    free = ("seeds_shared", "may_overlap")

    num_shards: int
    index: int
    remainder: Literal["keep", "drop", "pad"] = "keep"
    seeds_shared: bool = False  # all shards run with the same drawn seeds
    may_overlap: bool = False

    def __post_init__(self) -> None:
        check_shard(self.num_shards, self.index)
        check_choice("remainder", self.remainder, "keep", "drop", "pad")

    def input_places(self, places: NDArray[np.int64]) -> NDArray[np.int64]:
        rounds = places * self.num_shards
        sizes: NDArray[np.int64] = np.minimum(self.num_shards, self.input.cardinality() - rounds)
        return rounds + self.index % sizes

    def select(self, ctx: Context, state: State) -> Chunks:
        if self.remainder == "keep":
            return self._every_nth(ctx, state)
        drops = self.remainder == "drop"
        return _Rounds(self.input, self.num_shards, drops, self.index).run(ctx, state)

    async def _every_nth(self, ctx: Context, state: State) -> Chunks:
        position, seen = resume_count(state)
        limit = ctx.exact_limit and ctx.exact_limit * self.num_shards
        async for chunk in ctx.open(self.input, position, limit):
            ours = range((self.index - seen) % self.num_shards, chunk.places, self.num_shards)
            yield keep_places(chunk, seen, ours)
            seen += chunk.places

    def cardinality(self) -> int:
        first = {"keep": self.index, "drop": self.num_shards - 1, "pad": 0}[self.remainder]
        return self.cardinality_through(lambda count: len(range(first, count, self.num_shards)))

    @property
    def own_shards(self) -> Shards:
        return frozenset([(self.num_shards, self.index)] if self.num_shards > 1 else [])

    def check_upstream(self, node: Node) -> None:
        if places_by_chance(node):
            self.refuse_overlap(node)

    def refuse_overlap(self, node: Node) -> None:
        """Raise unless a node that places elements by chance does so alike for every shard."""
        if self.num_shards == 1 or self.may_overlap:
            return
        if not node.traits.repeatable or (seed := node.own_seed) is None:
            cause = f"the output of {node.label()} may differ between runs"
            remedy = "shard before it, or move take, enumerate, scan and the like after the cut"
        elif seed.given is None and not self.seeds_shared:
            cause = f"{node.label()} has no seed"
            remedy = "give it one, the same on every rank, or shard before it"
        else:
            return
        raise InvalidArgumentError(
            f"{cause}, so the shards of different processes would overlap and leave elements "
            f"out: {remedy}. If that does no harm, pass may_overlap=True to shard or auto_shard"
        )


@frozen
class _Rounds(Batch):
    """One element from each round of `batch_size`. A short last round is dropped, or reused."""

    copies = False

    index: int

    def one(self, pieces: list[Items]) -> object:
        rows = list(chain.from_iterable(pieces))
        return rows[self.index % len(rows)]

    def several(self, pieces: list[Items], count: int) -> Items:
        return concatenate(pieces)[self.index :: self.batch_size]

    def origin_of(self, rows: Sequence[Origin]) -> Origin:
        return rows[self.index % len(rows)]

    def keeps_remainder(self, drained: bool) -> bool:
        return not self.drop_remainder and not drained


def check_shard(num_shards: int, index: int) -> None:
    check_integer("num_shards", num_shards, 1)
    check_integer("index", index, 0)
    require(index < num_shards, f"index must be below num_shards={num_shards}, not {index}")


def checked(shard: Shard) -> Shard:
    """Refuse a shard that would lose messages, or that may overlap with others."""
    require(
        not is_acknowledged(shard.walk()),
        "a shard of an acknowledged source would commit the other shards' messages",
    )
    for node, _ in placed_by_chance(shard.input):
        shard.refuse_overlap(node)
    return shard


def auto_shard(
    plan: Node,
    count: int,
    index: int,
    name: str | None = None,
    seeds_shared: bool = False,
    may_overlap: bool = False,
) -> Node:
    """The plan for one of `count` shards, which is cut as near to the sources as it can be."""

    def cut(node: Node) -> Node:
        return Shard(
            node, count, index, "keep", seeds_shared, may_overlap, name=name or "auto_shard"
        )

    def upstream(node: Node, number: int) -> Node:
        return auto_shard(node, count, number, name, seeds_shared, may_overlap)

    return (
        plan.partitioned(Partition(count, index, upstream, cut, seeds_shared))
        if count > 1
        else plan
    )


def elastic_partition(plan: Node, count: int, index: int) -> Node:
    """`auto_shard` for `data_parallel`. It refuses a cut that repeats work, or might overlap."""

    def cut(node: Node) -> Node:
        require(
            not node.inputs or is_indexed(node),
            f"{node.label()} needs all of its input, so it cannot be upstream of data_parallel: "
            "every partition would have to run all that comes before it. Apply take, skip and "
            "shard straight to an indexed source, zip maps of one dataset, mix with "
            f"sample_from_datasets, or prepare the data beforehand{per_shard_advice(node)}",
        )
        require(
            node.traits.repeatable and not (node.traits.permutes and node.own_seed is None),
            f"the order of {node.label()} may differ between processes, so the partitions of "
            "data_parallel would overlap: give it a fixed order",
        )
        return Shard(node, count, index, name="partition", built_at=node.built_at)

    def upstream(node: Node, number: int) -> Node:
        return elastic_partition(node, count, number)

    return plan.partitioned(Partition(count, index, upstream, cut, True, elastic=True))


def check_cuts(plan: Node, sharded: Node) -> Node:
    """`checked`, for each shard that `auto_shard` has added to a plan."""
    before = set(plan.walk())
    for node in sharded.walk():
        if isinstance(node, Shard) and node not in before:
            checked(node)
    return sharded
