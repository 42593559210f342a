"""Barriers and origins on their way through parallel maps and channels."""

import asyncio
import random
from functools import partial
from operator import add

import pytest

from aiodata import Dataset
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, constant
from aiodata._core.plan.node import Node, Stage, frozen
from tests.broker import ignore
from tests.kit import failing_at
from tests.virtual_clock import on_virtual_stopwatch

COUNT, BETWEEN = 200, 20


@frozen
class Marked(Node):
    """Numbers in chunks of 5, each from a message of its own, with a barrier after every 20."""

    kind = "marked"

    async def run(self, ctx, state):
        for start in range(0, COUNT, 5):
            numbers = list(range(start, start + 5))
            yield Chunk(numbers, partial(add, start), None, [(0, n, None) for n in numbers])
            if not (start + 5) % BETWEEN:
                yield Chunk((), partial(add, start + 5), barrier=Barrier(saves=False))
                yield Chunk.at(constant(start + 5))


@frozen
class Shown(Stage):
    """Each element with the number of its message, and `None` for each barrier."""

    kind = "shown"

    async def run(self, ctx, state):
        source = ctx.open(self.input, state)
        source.want(64)
        async for chunk in source:
            pairs = [(x, chunk.origin(index)[1]) for index, x in enumerate(chunk.items)]
            yield Chunk([None] if chunk.barrier else pairs, chunk.position)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"deterministic": False},
        {"deterministic": False, "max_overtakes": 3},
        {"deterministic": False, "key": lambda x: x % 7},
    ],
)
@on_virtual_stopwatch
async def test_no_element_crosses_a_barrier_and_calls_go_on_behind_it(options):
    rng, finished = random.Random(0), []

    async def call(x):
        await asyncio.sleep(100 if x == 19 else rng.randrange(3))
        finished.append(x)
        return failing_at(45)(x)

    mapped = Dataset(Marked()).map(call, 8, on_error=ignore, **options).prefetch(50)
    stretches = [[]]
    async for pair in Dataset(Shown(mapped._node)):
        if pair is None:
            stretches.append([])
        else:
            stretches[-1].append(pair)
    assert list(map(sorted, stretches)) == [
        [(x, x) for x in range(start, min(start + BETWEEN, COUNT)) if x != 45]
        for start in range(0, COUNT + 1, BETWEEN)
    ]
    assert finished.index(30) < finished.index(19)
