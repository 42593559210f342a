"""Which stage the statistics blame, and what they advise."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from aiodata import Dataset, FileSink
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


@pytest.mark.parametrize("calls", [None, 4])
@on_virtual_stopwatch
async def test_percentiles_are_those_of_the_calls(calls):
    async def call(number):
        return await delay(1 if number % 10 else 5, number)

    stats = await run(Dataset.range(100).map(call, calls), lambda: asyncio.sleep(2))
    assert (stats.stages[-1].p50_seconds, stats.stages[-1].p99_seconds) == (1, 5)
    consumer = stats.consumer
    assert (consumer.elements, consumer.p99_seconds, consumer.busy_seconds) == (100, 2, 200)


@on_virtual_stopwatch
async def test_one_slow_sync_call_in_fifty_shows_in_the_99th_percentile():
    block = asyncio.get_running_loop().block
    ds = Dataset.range(500).map(lambda number: block(1e-3 if number % 50 else 0.05))
    stage = (await run(ds, lambda: asyncio.sleep(0))).stages[-1]
    assert (stage.p50_seconds, stage.p99_seconds) == pytest.approx((1e-3, 0.05))


@pytest.mark.parametrize("calls", [None, 4])
async def test_the_consumer_counts_what_for_each_has_finished(calls):
    await (stream := Dataset.range(5000).open()).for_each(partial(delay, 0), calls)
    assert (stream.stats().consumer.elements, stream.stats().consumer.in_flight) == (5000, 0)


async def test_the_consumer_counts_what_a_sink_has_written(tmp_path):
    stream = Dataset.range(5000).map(lambda n: {"n": n}).open()
    await stream.write(FileSink(tmp_path, "jsonl"))
    assert stream.stats().consumer.elements == 5000


def test_stages_of_one_name_are_told_apart():
    ds = Dataset.range(1).map(int).map(int).map(int, name="map_2").map(int, name="consumer")
    stats = ds.open().stats()
    assert len({stage.name for stage in (*stats.stages, stats.consumer)}) == 6


async def test_another_thread_may_ask_at_any_time():
    ds = Dataset.range(300).interleave(lambda n: Dataset.range(3).map(int, 2), 4, 1, 4)
    with ThreadPoolExecutor(1) as pool:
        stream, done = ds.map(partial(delay, 0), 8).open(), threading.Event()

        def ask():
            counts = [0]
            while not done.wait(1e-4):
                counts.append(stream.stats().consumer.elements)
            return counts

        counts = pool.submit(ask)
        try:
            await stream.for_each(int)
        finally:
            done.set()
    assert counts.result() == sorted(counts.result())
    assert stream.stats().consumer.elements == 900
