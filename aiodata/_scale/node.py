"""`distribute`: the input runs on workers, and their outputs are merged."""

from functools import partial
from typing import Any, Literal

from aiodata._checks import AUTOTUNE, check_choice, check_integer, require
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import (
    INFINITE,
    UNKNOWN,
    Accumulating,
    Node,
    Partition,
    Stage,
    frozen,
    is_one_pass,
)
from aiodata._core.plan.traits import (
    SHARDABLE,
)
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.sharding import check_cuts
from aiodata._scale.dealer import Dealer
from aiodata._scale.link import Link, check_on, placed
from aiodata._scale.merging import as_ready
from aiodata._scale.messages import Bookmark
from aiodata._scale.rounds import in_rounds
from aiodata._scale.sharding import dealt_files, dynamic_shard, static_shard
from aiodata._scale.workers import Workers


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
        check_on(self.on)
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

    @property
    def one_part(self) -> Node | None:
        return self._shard(0) if self.sharding == "static" and self.num_workers > 1 else None

    def settings(self) -> dict[str, Any]:
        """The workers' states depend on where the cut is, which `per_shard` moves."""
        nodes = self.input.walk() if self.sharding == "static" and self.num_workers > 1 else ()
        whole = [n.kind for n in nodes if isinstance(n, Accumulating) and not n.per_shard]
        return {"whole": whole or None}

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
            given = [int(number < (state["turn"] if state else 0)) for number in range(count)]
            chunks = in_rounds(ctx, channels, positions, given, _with_turn)
        else:
            chunks = as_ready(channels, positions, arrived, dealer)
        async for chunk in ctx.own(chunks):
            yield chunk

    def _start(
        self, ctx: Context, index: int, state: State, dealer: Dealer | None, arrived: Signal
    ) -> Channel:
        scope = ctx.scope._replace(excluded=None)  # they are taken out downstream
        workers, assignment = placed(ctx, self.on, [self._shard(index)], scope)
        state = state or {"input": None, "skip": 0}
        places = state["tally"].count if "tally" in state else 0
        bookmark = Bookmark(state["input"], state["skip"], places)
        claim = partial(dealer.claim, index) if dealer else None
        link = Link(ctx, workers, index, [bookmark], claim)
        return read_ahead(ctx, link.chunks(assignment, self.max_restarts), AUTOTUNE, arrived)

    def partitioned(self, part: Partition) -> Node:
        require(
            not part.elastic,
            f"{self.label()} would start workers for every partition of data_parallel: pass "
            "num_workers to data_parallel in its place",
        )
        return super().partitioned(part)

    def _shard(self, index: int) -> Node:
        shard = dynamic_shard if self.sharding == "dynamic" else static_shard
        return shard(self.input, int(self.num_workers), index)

    def cardinality(self) -> int:
        """That of the shards, since each may end in a short batch."""
        if self.sharding == "dynamic":
            return INFINITE if self.input.cardinality() == INFINITE else UNKNOWN
        sizes = [self._shard(index).cardinality() for index in range(self.num_workers)]
        return INFINITE if INFINITE in sizes else UNKNOWN if UNKNOWN in sizes else sum(sizes)


def _with_turn(workers: list[State], turn: int) -> State:
    return {"workers": workers, "turn": turn}
