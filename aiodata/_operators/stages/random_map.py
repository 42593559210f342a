"""The parts of `random_map`: a stage that gives each element a seed, and adapters that use it."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from aiodata._core.calls.function import Outcome, UserFunction
from aiodata._core.plan.chunk import Chunks, State, resume_count
from aiodata._core.plan.node import Node, Partition, Stage, frozen
from aiodata._core.plan.seeds import Seed, derive_key, random_bits
from aiodata._core.plan.traits import MAPS
from aiodata._core.runtime.context import Context
from aiodata._elements.columns import Items
from aiodata._operators.stages.map import Map

_AHEAD = 32  # generators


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


class _Drawing(UserFunction):
    """Makes the generators for several calls in a row, before those calls.

    A costly call empties the CPU's caches, so making one between two calls would be much slower.
    """

    def call_each(self, items: Items, seconds: float) -> Outcome:
        if not self.parallel:
            return super().call_each(items, seconds)
        rest = iter(items)
        blocks = iter(lambda: list(islice(rest, _AHEAD)), [])
        pairs = ([(element, _generator(seed)) for element, seed in block] for block in blocks)
        return super().call_each(chain.from_iterable(pairs), seconds)  # type: ignore[arg-type]


def _generator(seed: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(seed))


def _draw(fn: Callable[..., Any], *arguments: Any) -> Any:
    """The last argument is the seed, or the generator that has been made of it."""
    if type(arguments[-1]) is int:
        return fn(*arguments[:-1], _generator(arguments[-1]))
    return fn(*arguments)


async def _draw_async(fn: Callable[..., Any], *arguments: Any) -> Any:
    return await _draw(fn, *arguments)


def with_generators(node: Node, name: str | None) -> Map:
    """Adapt a map, whose functions expect elements, to the pairs that it gets."""
    assert isinstance(node, Map)
    handler, draw = node.on_error, _draw_async if node.function.is_async else _draw
    key = node.key
    return replace(
        node,
        function=_Drawing(partial(draw, node.function.fn), "map_func"),
        on_error=handler and UserFunction(lambda pair, e: handler.fn(pair[0], e), "on_error"),
        key=key and UserFunction(lambda pair: key(pair[0]), "key"),
        name=name or "random_map",
    )
