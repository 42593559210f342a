"""The parts of `random_map`: a stage that gives each element a seed, and adapters that use it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from aiodata._core.calls.function import UserFunction
from aiodata._core.plan.chunk import Chunks, State, resume_count
from aiodata._core.plan.node import Node, Partition, Stage, frozen
from aiodata._core.plan.seeds import Seed, derive_key, random_bits
from aiodata._core.plan.traits import MAPS
from aiodata._core.runtime.context import Context
from aiodata._operators.stages.generators import generator
from aiodata._operators.stages.map import Map


@frozen
class Seeded(Stage):
    """Gives `(element, seed)`."""

    kind = "seeded"
    traits = MAPS._replace(seeks=True, keeps_state=True, may_forget=True)

    seed: Seed
    shard: int = 0  # its number in `auto_shard`, which alone told shards apart in format 1

    async def run(self, ctx: Context, state: State) -> Chunks:
        position, count = resume_count(state)
        key = derive_key(ctx.random_key(self), self.shard if ctx.scope.began_in == 1 else 0)
        async for chunk in ctx.open(self.input, position, ctx.exact_limit):
            seeds = random_bits(key, count, chunk.size).tolist()
            pairs = list(zip(chunk.items, seeds, strict=True))
            yield chunk.replace(pairs).counted(count + chunk.places - chunk.size)
            count += chunk.places

    def partitioned(self, part: Partition) -> Node:
        return replace(self, input=part.of(self.input), shard=self.shard * part.total + part.number)


def _draw(fn: Callable[..., Any], *arguments: Any) -> Any:
    """The last argument is the seed."""
    return fn(*arguments[:-1], generator(arguments[-1]))


async def _draw_async(fn: Callable[..., Any], *arguments: Any) -> Any:
    return await _draw(fn, *arguments)


def with_generators(node: Node, name: str | None) -> Map:
    """Adapt a map, whose functions expect elements, to the pairs that it gets."""
    assert isinstance(node, Map)
    handler, draw = node.on_error, _draw_async if node.function.is_async else _draw
    key = node.key
    return replace(
        node,
        function=UserFunction(partial(draw, node.function.fn), "map_func"),
        on_error=handler and UserFunction(lambda pair, e: handler.fn(pair[0], e), "on_error"),
        key=key and UserFunction(lambda pair: key(pair[0]), "key"),
        name=name or "random_map",
    )
