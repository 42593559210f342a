"""What a plan looks like to its user: its chain of calls, and the spec of its elements."""

from typing import Any

from aiodata._core.plan.fingerprint import as_call, entry_of
from aiodata._core.plan.node import Node, Stage
from aiodata._elements.spec import Shape, reshaped, spec_of
from aiodata._operators.stages.batch import Batch, PaddedBatch, SparseBatch
from aiodata._operators.stages.grouped import Buckets, FlexibleBatch


def spec_from(plan: Node, element: Any) -> Any:
    """The spec of an element, less the sizes that differ from one batch to the next."""
    while isinstance(plan, Stage) and plan.traits.keeps_elements:
        plan = plan.input
    spec = spec_of(element)
    if not isinstance(plan, Batch | FlexibleBatch | Buckets):
        return spec
    whole = plan.drop_remainder and not isinstance(plan, Buckets)
    pads = isinstance(plan, PaddedBatch | SparseBatch | Buckets)

    def loosen(shape: Shape) -> Shape:
        return tuple(
            size if (not pads if axis else whole) else None for axis, size in enumerate(shape)
        )

    return reshaped(spec, loosen)


def show(node: Node) -> str:
    """The plan as a chain of calls."""
    own = as_call(entry_of(node)) + (f" {node.name!r}" if node.name else "")
    if isinstance(node, Stage):
        return f"{show(node.input)} -> {own}"
    return f"{own}: [{', '.join(map(show, node.inputs))}]" if node.inputs else own
