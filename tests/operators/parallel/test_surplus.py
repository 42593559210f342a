"""How far an async map works ahead while its results leave quickly."""

import asyncio

import pytest

from aiodata import Dataset
from tests.broker import settle
from tests.kit import Broken, failing_at
from tests.virtual_clock import on_virtual_clock

WIDTH, USUAL, SURPLUS = 8, 32, 1024


async def taken_ahead(dataset, count, pause=0.0, **options):
    """The calls beyond what a consumer took, once it has stopped."""
    called = []

    async def call(x):
        called.append(x)
        await asyncio.sleep(0)
        return x

    async with dataset.map(call, WIDTH, **options).batch(100).open() as stream:
        for _ in range(count // 100):
            await anext(stream)
            await asyncio.sleep(pause)
        await settle()
    return len(called) - count


@on_virtual_clock
async def test_only_a_brisk_map_with_no_buffer_size_goes_beyond_its_usual_window():
    numbers = Dataset.range(100_000)
    # It holds one window, and the batch one chunk of its results.
    assert 2 * USUAL < await taken_ahead(numbers, 10_000) <= 2 * (USUAL + SURPLUS)
    assert await taken_ahead(numbers, 10_000, pause=0.01) <= 2 * USUAL
    assert await taken_ahead(numbers, 10_000, buffer_size=USUAL) <= 2 * USUAL


@on_virtual_clock
async def test_a_brisk_map_takes_no_more_from_a_queue():
    queue = asyncio.Queue()
    for number in range(20_000):
        queue.put_nowait(number)
    await taken_ahead(Dataset.from_queue(queue), 10_000)
    assert queue.qsize() >= 10_000 - 2 * USUAL


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("stuck_from", [5000, 5003, 5700])
@on_virtual_clock
async def test_no_result_waits_for_calls_that_are_stuck(stuck_from, deterministic):
    async def call(x):
        await asyncio.sleep(0 if x < stuck_from else 1e6)
        return x

    got = []
    async with Dataset.range(100_000).map(call, WIDTH, deterministic).open() as stream:
        async with asyncio.timeout(1):
            while len(got) < stuck_from:
                got.append(await anext(stream))
    assert sorted(got) == list(range(stuck_from))


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("buffer_size", [None, 1000])
@pytest.mark.parametrize("large_from", [5000, 5300, 5600])
@on_virtual_clock
async def test_results_that_turn_large_stop_it_within_a_window(large_from, buffer_size, waits):
    made = ahead = 0

    async def call(x):
        nonlocal made
        if waits:
            await asyncio.sleep(0)
        made += x >= large_from
        return bytes(1 << 20 if x >= large_from else 1)

    results = Dataset.range(6000).map(call, WIDTH, buffer_size=buffer_size)
    async for result in results.open(memory_limit=8 << 20):
        ahead = max(ahead, made)
        made -= len(result) > 1
    assert ahead <= 2 * USUAL


@pytest.mark.parametrize("waits", [False, True])
@pytest.mark.parametrize("bad", [5000, 5300, 5600])
@on_virtual_clock
async def test_few_calls_follow_one_that_ends_for_each(bad, waits):
    called = []

    async def call(x):
        called.append(x)
        if waits:
            await asyncio.sleep(0)
        failing_at(bad)(x)

    with pytest.raises(Broken):
        await Dataset.range(100_000).for_each(call, WIDTH)
    assert len(called) - bad <= 4 * USUAL
