"""Which stage the statistics blame, and what they advise."""

import asyncio
from functools import partial

import pytest

from aiodata import Dataset
from tests.virtual_clock import on_virtual_stopwatch


async def delay(seconds, x):
    return await asyncio.sleep(seconds, x)


async def run(ds, step):
    async with ds.open() as stream:
        async for _ in stream:
            await step()
    return stream.stats()


async def wait():
    await asyncio.sleep(1)


async def block():
    asyncio.get_running_loop().block(1)


@pytest.mark.parametrize("slow", "abcd")
@on_virtual_stopwatch
async def test_the_slow_stage_is_the_bottleneck(slow):
    ds = Dataset.range(12)
    for name, calls in zip("abcd", [None, 2, None, 2], strict=True):
        ds = ds.map(partial(delay, 1 if name == slow else 0), calls, name=name)
    stats = await run(ds.prefetch(), lambda: asyncio.sleep(0))
    assert stats.bottleneck == slow
    assert {s.name: s.busy_seconds for s in stats.stages if s.busy_seconds} == {slow: 12}
    assert [stage.elements for stage in stats.stages] == [12] * 6
    assert {(stage.in_flight, stage.buffered_bytes) for stage in stats.stages} == {(0, 0)}
    assert str(stats).splitlines()[-1].startswith(f"bottleneck: {slow}; give it num_parallel_calls")


@on_virtual_stopwatch
async def test_a_slow_consumer_is_the_bottleneck():
    ds = Dataset.range(12).map(partial(delay, 0), 2).prefetch()
    waiting, blocking = await run(ds, wait), await run(ds, block)
    assert waiting.bottleneck == blocking.bottleneck == "consumer"
    assert waiting.advice == "the pipeline keeps up"
    assert 'prefetch(on="thread")' in blocking.advice


@on_virtual_stopwatch
async def test_a_pipeline_on_a_thread_is_not_told_to_move_to_one():
    stats = await run(Dataset.range(12).map(int, 2).prefetch(on="thread"), block)
    assert "thread" not in stats.advice


@on_virtual_stopwatch
async def test_only_a_pipeline_that_does_not_prefetch_is_told_to():
    ds = Dataset.range(128).map(partial(delay, 3), 64).batch(16)
    assert "end with prefetch()" in (await run(ds, wait)).advice
    assert "end with prefetch()" not in (await run(ds.prefetch(2), wait)).advice


@on_virtual_stopwatch
async def test_a_quiet_queue_is_waiting_for_input():
    async with Dataset.from_queue(queue := asyncio.Queue()).open() as stream:
        asyncio.get_running_loop().call_later(1, queue.put_nowait, 1)
        await anext(stream)
        assert stream.stats().advice == "it is waiting for input"
