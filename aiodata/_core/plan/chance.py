"""Which nodes of a plan leave it to chance which element has which place in the output."""

from collections.abc import Iterator

from aiodata._core.plan.node import INFINITE, Node


def placed_by_chance(plan: Node) -> Iterator[tuple[Node, bool]]:
    """Those nodes, each with whether a cache downstream keeps its first pass."""
    pending = [(plan, False, False)]
    while pending:
        node, steers, cached = pending.pop()
        if places_by_chance(node, steers):
            yield node, cached
        cached = cached or node.traits.stores_pass
        pending += ((part, steers or part in node.steering, cached) for part in node.inputs)


def places_by_chance(node: Node, steers: bool = False) -> bool:
    """With `steers`, a stage downstream keeps, drops or groups elements by the node's values."""
    traits = node.traits
    if traits.permutes or not traits.repeatable:
        return True
    # The seed of a stage that opens datasets is for them, and they are checked as they open.
    if node.own_seed is None or traits.opens_datasets:
        return False
    draws_values = traits.keeps_places or (not node.inputs and node.cardinality() == INFINITE)
    return steers or not draws_values


def draws_each_epoch(node: Node) -> bool:
    return node.own_seed is not None and node.own_seed.each_epoch
