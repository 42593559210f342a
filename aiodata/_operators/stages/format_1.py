"""How format 1 sharded a `zip`, for the epochs that began in one of its states."""

from dataclasses import field, replace

from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import (
    INFINITE,
    Junction,
    Node,
    Partition,
    Stage,
    frozen,
    is_repeatable,
)
from aiodata._core.plan.traits import PASSES_THROUGH
from aiodata._core.resume import format_1
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.slicing import Skip, Take
from aiodata.errors import StateError

_IGNORED = {"map", "cache", "seeded"}
_SIZED = {"batch", "padded_batch", "sparse_batch", "shuffle", "shard"}
_REGULAR = {"concatenate", "interleave", "flat_map", "read", "enumerate", "scan", "repeat", "zip"}


@frozen
class Revised(Stage):
    """Runs its input, or the plan that format 1 had in its place."""

    kind = "auto_shard"
    traits = PASSES_THROUGH
    optional = True
    free = ("in_format_1", "doubted", "verified")

    in_format_1: Node
    doubted: Junction | None  # the whole `zip`, if format 1 cut each of its inputs by itself
    verified: bool = field(default=False, init=False)

    async def run(self, ctx: Context, state: State) -> Chunks:
        if ctx.scope.began_in == 1 and self.doubted and not self.verified:
            await self._verify(ctx, self.doubted)
        plan = self.in_format_1 if ctx.scope.began_in == 1 else self.input
        async for chunk in ctx.open_rewritten(plan, state, ctx.exact_limit):
            yield chunk

    async def _verify(self, ctx: Context, join: Junction) -> None:
        """Inputs that were cut file by file kept their pairs only if the files are as long."""
        first, *others = [await _lengths(ctx, branch) for branch in join.branches]
        if not ctx.replay.drained and (first is None or any(other != first for other in others)):
            raise StateError(
                f"this epoch began in a state of format 1, which sharded each input of "
                f"{join.label()} by itself. Their files are not known to be equally long, so pairs "
                f"would be wrong: start the epoch again, with open(epoch={ctx.scope.epoch})"
            )
        object.__setattr__(self, "verified", True)

    def partitioned(self, part: Partition) -> Node:
        return replace(self, input=part.of(self.input), in_format_1=part.of(self.in_format_1))


async def _lengths(ctx: Context, branch: Node) -> list[int] | None:
    """That of each file, inner dataset and joined input. It reads them all to find out."""
    pieces: list[Node] = []
    for node in branch.walk():
        if isinstance(node, Junction):
            pieces += node.branches
        elif isinstance(node, Stage) and node.traits.opens_datasets:
            if (count := await _length(ctx, node.input)) == INFINITE:
                return None
            pieces += (replace(node, input=Take(Skip(node.input, n), 1)) for n in range(count))
    return [await _length(ctx, piece) for piece in pieces]


async def _length(ctx: Context, plan: Node) -> int:
    if (size := plan.cardinality()) >= INFINITE:
        return size
    if any(node.traits.repeats_input and node.cardinality() < 0 for node in plan.walk()):
        return INFINITE  # as far as can be told
    return sum([chunk.places async for chunk in ctx.open(plan, None)])


def cut_each_input(join: Junction) -> bool:
    """It did so if the inputs looked alike, which mispaired files of unequal lengths."""
    shapes = []
    for branch in join.branches:
        nodes = [node for node in branch.walk() if not node.optional and node.kind not in _IGNORED]
        for node in filter(lambda node: node.inputs, nodes):
            if node.kind not in _SIZED | _REGULAR or getattr(node, "remainder", "") == "keep":
                return False
        shapes.append([(_outline(node), node.cardinality()) for node in nodes])
    return is_repeatable(join.walk()) and shapes.count(shapes[0]) == len(shapes)


def _outline(node: Node) -> object:
    return format_1.fingerprint(node)[-1] if node.kind in _SIZED else node.inputs and node.kind
