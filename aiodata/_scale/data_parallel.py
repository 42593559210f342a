"""`data_parallel`: a rank runs its own partitions of the input, here or on workers."""

from dataclasses import replace
from functools import cached_property
from typing import Any, Literal

from aiodata._checks import check_integer, require
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import INFINITE, UNKNOWN, Junction, Node, Stage, frozen, is_one_pass
from aiodata._core.plan.traits import SELECTS
from aiodata._core.resume import ranks
from aiodata._core.runtime.context import Context
from aiodata._operators.sources.indexed import Indexed
from aiodata._operators.stages.sharding import Shard, elastic_partition
from aiodata._scale.link import check_on
from aiodata._scale.partitions import caught_up, on_workers, run_here
from aiodata._scale.rounds import in_rounds
from aiodata._scale.workers import Workers


@frozen
class DataParallel(Stage):
    """Its state is a list, with an entry for each of the rank's partitions: see `resume/ranks`."""

    kind = ranks.KIND
    traits = SELECTS._replace(ends_partition=True)
    free = ("num_workers", "on")
    has_ranks = True

    world_size: int
    rank: int
    num_partitions: int
    num_workers: int
    on: Literal["process"] | Workers

    def __post_init__(self) -> None:
        check_integer("world_size", self.world_size, 1)
        check_integer("rank", self.rank, 0)
        check_integer("num_partitions", self.num_partitions, 1)
        check_integer("num_workers", self.num_workers, 0)
        check_on(self.on)
        world_size, total = self.world_size, self.num_partitions
        require(self.rank < world_size, f"rank must be below {world_size=}, not {self.rank}")
        require(not total % world_size, f"{world_size=} must divide num_partitions={total}")
        self.refuse_acknowledged("each rank would commit the other ranks' messages")

    def checked(self) -> "DataParallel":
        for node in self.input.walk():
            require(
                not is_one_pass(node),
                f"{node.label()} can be read only once, so partitions cannot share it: use "
                "from_indexable, a reader, or from_generator with a function",
            )
            seed = node.own_seed
            require(
                seed is None or seed.given is not None or node.traits.opens_datasets,
                f"{node.label()} is random and has no seed, so ranks would not agree on its "
                "draws: pass it a seed, the same on every rank",
            )
        # All ranks check one partition, so that they refuse alike.
        last = elastic_partition(self.input, self.num_partitions, self.num_partitions - 1)
        for node in last.walk():
            is_cut = isinstance(node, Shard) and not node.input.inputs and node.num_shards > 1
            if is_cut and not isinstance(source := node.inputs[0], Indexed):
                self.warn(
                    f"every partition runs the whole of {source.label()} and keeps its share, "
                    "which is slow: from_indexable and the readers do each piece of work once"
                )
        return self

    @cached_property
    def partitions(self) -> list[Node]:
        """The plans of this rank's partitions. They are kept, and so are their caches."""
        numbers = ranks.partitions_of(self.rank, self.world_size, self.num_partitions)
        return [elastic_partition(self.input, self.num_partitions, n) for n in numbers]

    @property
    def one_part(self) -> Node | None:
        return self.partitions[0]

    async def run(self, ctx: Context, state: State) -> Chunks:
        require(ctx.scope.inner is None, "data_parallel cannot be part of an inner dataset")
        ctx.meter.inputs.pop((0, self.input.kind), None)  # the plans that run are rewritten ones
        states = state or [ranks.START] * len(self.partitions)
        states = list(states)
        for number, entry in enumerate(states):
            if "was" in entry:
                plan = self._with_lengths(entry["was"].get("lengths")).partitions[number]
                if (caught := await caught_up(ctx, plan, entry, len(states))) is None:
                    return
                states[number] = caught
        if self.num_workers:
            inputs = on_workers(ctx, self.partitions, states, self.on, self.num_workers)
        else:
            inputs = run_here(ctx, self.partitions, states)
        given = [entry["count"] for entry in states]
        async for chunk in ctx.own(in_rounds(ctx, inputs, states, given, lambda parts, _: parts)):
            yield chunk

    def _with_lengths(self, lengths: dict[str, int] | None) -> "DataParallel":
        """This plan with other lengths for `pack`, by the places of its nodes in a fingerprint."""
        if not lengths:
            return self
        nodes = [node for node in self.walk() if not node.optional]
        changed = {nodes[int(place)]: length for place, length in lengths.items()}
        made: dict[Node, Any] = {}
        for node in self.walk():
            fields: dict[str, Any] = {"length": changed[node]} if node in changed else {}
            inputs = tuple(made[upstream] for upstream in node.inputs)
            if inputs != node.inputs:
                fields |= (
                    {"branches": inputs} if isinstance(node, Junction) else {"input": inputs[0]}
                )
            made[node] = replace(node, **fields) if fields else node
        return made[self]  # type: ignore[no-any-return]

    def cardinality(self) -> int:
        sizes = [plan.cardinality() for plan in self.partitions]
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)


def check_downstream_of_ranks(plan: Node) -> None:
    """Refuse a stage whose states `merge_states` could not make into one."""
    for node in plan.walk(stop=lambda node: not node.has_ranks):
        if any(upstream.has_ranks for upstream in node.inputs):
            require(
                node.traits.stateless or node.kind == "take",
                f"{node.label()} cannot follow data_parallel, since its state would hold on one "
                "number of ranks only: move it before data_parallel. Only ordered map, filter, "
                "plain batches, take and prefetch may follow",
            )
