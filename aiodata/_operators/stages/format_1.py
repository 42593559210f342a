"""How format 1 sharded a `zip`, for the epochs that began in one of its states."""

from dataclasses import replace

from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import Junction, Node, Partition, Stage, frozen, is_repeatable
from aiodata._core.plan.traits import PASSES_THROUGH
from aiodata._core.resume import format_1
from aiodata._core.runtime.context import Context

_IGNORED = {"map", "cache", "seeded"}
_SIZED = {"batch", "padded_batch", "sparse_batch", "shuffle", "shard"}
_REGULAR = {"concatenate", "interleave", "flat_map", "read", "enumerate", "scan", "repeat", "zip"}


@frozen
class Revised(Stage):
    """Runs its input, or the plan that format 1 had in its place."""

    kind = "auto_shard"
    traits = PASSES_THROUGH
    optional = True
    free = ("in_format_1",)

    in_format_1: Node

    async def run(self, ctx: Context, state: State) -> Chunks:
        plan = self.in_format_1 if ctx.scope.began_in == 1 else self.input
        async for chunk in ctx.open_rewritten(plan, state, ctx.exact_limit):
            yield chunk

    def partitioned(self, part: Partition) -> Node:
        return replace(self, input=part.of(self.input), in_format_1=part.of(self.in_format_1))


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
