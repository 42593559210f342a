"""`zip`: one element from each input."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import Any

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Chunks, Position, State
from aiodata._core.plan.node import (
    INFINITE,
    UNKNOWN,
    Junction,
    Node,
    Partition,
    Stage,
    frozen,
    is_repeatable,
)
from aiodata._core.plan.traits import REPEATABLE
from aiodata._core.resume.cursor import Cursor, states
from aiodata._core.resume.state import Deferred, Inexact, is_exact
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import Columns, Items
from aiodata._elements.nest import map_leaves
from aiodata._operators.stages.dealing import DealFiles
from aiodata._operators.stages.format_1 import Revised, cut_each_input


@frozen
class Zip(Junction):
    kind = "zip"
    traits = REPEATABLE._replace(
        seeks=True, goes_by_place=True, passes_barriers=True, lockstep=True
    )
    shares_queues = False

    structure: Any  # a nest of the branches' numbers

    async def run(self, ctx: Context, state: State) -> Chunks:
        positions = state if isinstance(state, list) else [None] * len(self.branches)
        save: Callable[[list[State]], State]
        save = _save if sum(b.cardinality() != INFINITE for b in self.branches) > 1 else list
        cursors = [
            Cursor(ctx.open(branch, position, ctx.exact_limit, paired=True), position)
            for branch, position in zip(self.branches, positions, strict=True)
        ]

        def moved(failure: Exception | None = None) -> Chunk:
            parts = [cursor.state for cursor in cursors]
            return Chunk.at(lambda: save(states(parts)), failure=failure)

        while True:
            for cursor in cursors:
                while not cursor.left:
                    if not await cursor.refill():
                        return
                    if not cursor.left:
                        yield cursor.chunk.moved_to(moved().end)
            count = min(cursor.available for cursor in cursors)
            pieces = [cursor.take(count or 1) for cursor in cursors]
            if count:
                items = self._join([piece.items for piece in pieces], count)
                position = partial(_each, save, [piece.position for piece in pieces])
                known = [piece.origins for piece in pieces if piece.origins]
                origins = list(map(list, zip(*known, strict=True)))
                yield Chunk(items, position, None, origins if len(known) == len(pieces) else None)
            else:
                yield moved(next(piece.failure for piece in pieces if piece.failure is not None))

    def _join(self, runs: Sequence[Items], count: int) -> Items:
        arrays = [run.arrays for run in runs if isinstance(run, Columns)]
        if len(arrays) == len(runs):
            return Columns(map_leaves(arrays.__getitem__, self.structure), count)
        return list(Columns(map_leaves(lambda number: list(runs[number]), self.structure), count))

    def cardinality(self) -> int:
        sizes = {branch.cardinality() for branch in self.branches}
        if 0 in sizes:
            return 0
        return UNKNOWN if UNKNOWN in sizes else min(sizes - {INFINITE}, default=INFINITE)

    def spec(self) -> Any:
        specs = [branch.spec() for branch in self.branches]
        return None if None in specs else map_leaves(specs.__getitem__, self.structure)

    def partitioned(self, part: Partition) -> Node:
        if part.elastic and self._stays_paired():
            return replace(self, branches=tuple(map(part.of, self.branches)))
        plans = {
            True: replace(self, branches=tuple(map(part.of, self.branches))),
            False: part.of_output(self),
        }
        plan, earlier = plans[self._stays_paired()], plans[cut_each_input(self)]
        return (
            plan
            if plan is earlier
            else Revised(plan, earlier, self if earlier is plans[True] else None)
        )

    def _stays_paired(self) -> bool:
        """Whether the branches are sure to keep their pairs if each is sharded by itself."""
        roots = set(map(_root, self.branches))
        # A source is cut by place. One that shuffles is cut first, so its size matters.
        cuts = {root.traits.permutes and root.cardinality() for root in roots}
        alike = len(roots) == 1 or (len(cuts) == 1 and not any(root.inputs for root in roots))
        return alike and is_repeatable(self.walk())


def check_pairs(branches: Sequence[Node]) -> None:
    """Refuse inputs that look as if they were in one order, and are not."""
    advice = "zip first, or make both parts in one map. For unrelated inputs, pass paired=False"
    for one, other in combinations(branches, 2):
        shared = set(one.walk())
        for node in other.walk():
            require(
                node.traits.repeatable or node not in shared,
                f"{node.label()} runs once for each input of zip, and its output may differ "
                f"each time, so pairs would part: {advice}",
            )
        for node, how in _orders(one):
            ways = [way for twin, way in _orders(other) if _are_twins(node, twin)]
            require(
                not ways or how in ways,
                f"two inputs of zip have the seed of {node.label()}, but a shard, repeat, "
                f"cache or file makes their orders differ, so pairs would part: {advice}",
            )


def _orders(node: Node, laps: int = 0, cached: bool = False) -> Iterator[tuple[Node, object]]:
    """Each node that draws an order, with what its draws depend on besides its seed."""
    if node.traits.permutes and (seed := node.own_seed):
        # A reader shuffles blocks of bytes, so other files are cut at other records.
        files = node if node.kind == DealFiles.kind else None
        yield node, (node.shards, files, seed.each_epoch and (laps, cached))
    if node.traits.stores_pass:
        laps, cached = 0, True
    for upstream in node.inputs:
        yield from _orders(upstream, laps + node.traits.repeats_input, cached)


def _are_twins(one: Node, other: Node) -> bool:
    """Whether they have one seed, and may have as many elements."""
    seed, other_seed = one.own_seed, other.own_seed
    assert seed is not None and other_seed is not None
    sizes = {one.cardinality(), other.cardinality()} - {UNKNOWN}
    return one.kind == other.kind and seed.value == other_seed.value and len(sizes) < 2


def _root(node: Node) -> Node:
    """The nearest node upstream that decides which element has which place."""
    while isinstance(node, Stage) and node.traits.keeps_places and node.traits.shardable:
        node = node.input
    return node


def _each(save: Callable[[list[State]], State], positions: list[Position], k: int) -> State:
    return save([position(k) for position in positions])


def _save(parts: list[State]) -> State:
    """What one input repeats would use up another, so then they all start again."""
    return Deferred(lambda: parts if is_exact(parts) else Inexact([None] * len(parts)), parts)
