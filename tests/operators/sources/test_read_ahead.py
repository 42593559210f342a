"""How much a drain has to finish, after an acknowledged source with a large backlog."""

import asyncio

import pytest

from aiodata import Dataset
from tests.broker import Broker

# Each takes the messages and a handler, and gives a dataset and the function for `for_each`.
SHAPES = {
    "a handler before a timed batch": lambda ds, h: (ds.map(h).batch(5000, max_wait=60), len),
    "a quick map on threads": lambda ds, h: (ds.map(int, 4), h),
    "prefetch": lambda ds, h: (ds.prefetch(), h),
}


async def calls_after_drain(shape, quick_calls):
    """Drain at the fifth slow call."""
    calls = 0

    async def handle(message):
        nonlocal calls
        calls += 1
        if quick_calls < calls <= quick_calls + 5:
            await asyncio.sleep(0.02)
        if calls == quick_calls + 5:
            stream.drain()
        return message

    broker = Broker(range(100_000))
    dataset, consume = SHAPES[shape](Dataset.from_source(broker), handle)
    stream = dataset.open()
    await stream.for_each(consume)
    assert broker.committed == calls
    return calls - quick_calls - 5


@pytest.mark.parametrize("shape", SHAPES)
async def test_a_handler_that_turns_slow_has_two_or_three_chunks_left(shape):
    assert await calls_after_drain(shape, quick_calls=20_000) <= 3 * 128


async def test_a_map_of_batches_counts_their_messages():
    broker = Broker(range(100_000))
    async with Dataset.from_source(broker).batch(100).map(len, 2).open() as stream:
        for _ in range(200):
            await anext(stream)
        await asyncio.sleep(0.05)
        assert broker.served <= (200 + 2 * 4 * 2) * 100  # its window, and the chunk in hand


async def test_a_handler_that_is_slow_from_the_start_has_nothing_left():
    assert await calls_after_drain("a handler before a timed batch", quick_calls=0) == 0
