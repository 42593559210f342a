"""`distribute`: the input runs on workers, and their outputs are merged."""

from functools import partial
from typing import Literal

from aiodata._checks import AUTOTUNE, check_choice, check_integer, require
from aiodata._concurrency.signals import Signal
from aiodata._distribute.dealer import Dealer
from aiodata._distribute.link import Link
from aiodata._distribute.local import LocalWorkers
from aiodata._distribute.merging import as_ready, in_turn
from aiodata._distribute.messages import Assignment
from aiodata._distribute.sharding import dealt_files, dynamic_shard, static_shard
from aiodata._distribute.workers import Workers
from aiodata._plan.chunk import Chunks, State
from aiodata._plan.node import INFINITE, UNKNOWN, Node, Stage, frozen, is_one_pass, seeds_to_draw
from aiodata._plan.traits import (
    SHARDABLE,
)
from aiodata._runtime.channel import Channel, read_ahead
from aiodata._runtime.context import Context
from aiodata._runtime.run import Options
from aiodata._stages.sharding import check_cuts


@frozen
class Distribute(Stage):
    """Its state has those of the `workers`, and whose `turn` it is or the dealer's `files`."""

    kind = "distribute"
    traits = SHARDABLE._replace(keeps_elements=True)
    free = ("on", "max_restarts")

    num_workers: int
    on: Literal["process"] | Workers
    deterministic: bool
    sharding: str
    max_restarts: int

    def __post_init__(self) -> None:
        check_integer("num_workers", self.num_workers, 1)
        check_integer("max_restarts", self.max_restarts, 0)
        check_choice("deterministic", self.deterministic, True, False)
        check_choice("sharding", self.sharding, "static", "dynamic")
        is_workers = callable(getattr(self.on, "start", None)) and not isinstance(self.on, type)
        require(
            is_workers or self.on == "process",
            f"on must be 'process' or an instance of Workers, not {self.on!r:.80}",
        )
        self.refuse_acknowledged("its workers could not commit what the consumer has finished")
        for node in self.input.walk():
            require(
                not is_one_pass(node),
                f"{node.label()} can be read only once, so workers cannot share it: use "
                "from_generator with a function, or map(..., executor='process')",
            )
        if self.sharding == "dynamic":
            dealt_files(self.input)
        self.amend_traits(repeatable=self.deterministic and self.sharding == "static")

    def checked(self) -> "Distribute":
        if self.sharding == "static":
            check_cuts(self.input, self._shard(0))
        return self

    async def run(self, ctx: Context, state: State) -> Chunks:
        count = ctx.meter.parallelism = int(self.num_workers)
        ctx.meter.inputs.pop((0, self.input.kind), None)  # the plan that runs is a rewritten one
        positions, dealer = state["workers"] if state else [None] * count, None
        if self.sharding == "dynamic":
            dealer = Dealer(ctx, dealt_files(self.input), count)
            positions = await dealer.restore(state)
        arrived = Signal()
        channels = [self._start(ctx, i, positions[i], dealer, arrived) for i in range(count)]
        if self.traits.repeatable:
            chunks = in_turn(ctx, channels, positions, state["turn"] if state else 0)
        else:
            chunks = as_ready(channels, positions, arrived, dealer)
        async for chunk in ctx.own(chunks):
            yield chunk

    def _start(
        self, ctx: Context, index: int, state: State, dealer: Dealer | None, arrived: Signal
    ) -> Channel:
        resources, count, plan = ctx.resources, ctx.meter.parallelism, self._shard(index)
        seeds = {
            seed: resources.seeds[seed] for seed in seeds_to_draw(plan) if seed in resources.seeds
        }
        memory = max(1, resources.memory.share() // (2 * count))
        workers: Workers
        if isinstance(self.on, str):
            workers, cpus = LocalWorkers(resources.threads), max(1, resources.cpus // count)
        else:
            workers, cpus = self.on, None
        link = Link(ctx, workers, index, state, partial(dealer.claim, index) if dealer else None)
        assignment = Assignment(plan, ctx.scope, seeds, Options(memory, cpus))
        return read_ahead(ctx, link.chunks(assignment, self.max_restarts), AUTOTUNE, arrived)

    def _shard(self, index: int) -> Node:
        shard = dynamic_shard if self.sharding == "dynamic" else static_shard
        return shard(self.input, int(self.num_workers), index)

    def cardinality(self) -> int:
        """That of the shards, since each may end in a short batch."""
        if self.sharding == "dynamic":
            return INFINITE if self.input.cardinality() == INFINITE else UNKNOWN
        sizes = [self._shard(index).cardinality() for index in range(self.num_workers)]
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)
