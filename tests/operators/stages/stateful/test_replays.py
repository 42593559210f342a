"""The same windows and the same state, whatever fails and however the partitions interleave."""

import asyncio
import random
from collections import Counter
from contextlib import suppress

import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.testing import MemorySink, MemoryTopic
from tests.kit import nothing_left, read, read_with_states
from tests.operators.stages.stateful.events import WINDOWS, model, random_events, windowed
from tests.sinks.test_checkpoints import stop
from tests.virtual_clock import on_virtual_clock

PARTITIONS = 3
SEEDS = [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 6))]


async def through_faults(seed, events, build, group, consume=None):
    """Send the events while services are killed, drained, fenced and rebalanced. Then end them."""
    draw, topic, sink = random.Random(seed), MemoryTopic(PARTITIONS), MemorySink(max_wait=0.05)
    streams = []

    async def run_once(group):
        dataset = build(Dataset.from_source(topic.source(group=group)))
        streams.append(stream := dataset.open(store=sink if consume else None))
        await (stream.for_each(consume, draw.choice([None, 3])) if consume else stream.write(sink))

    async def keep_running():
        while True:
            with suppress(ConnectionError):
                await run_once(group)
            await asyncio.sleep(0.01)

    async with nothing_left():
        services = [asyncio.create_task(keep_running()) for _ in range(2 if group else 1)]
        for event in events:
            topic.send([event], event[2])
            await asyncio.sleep(draw.choice([0, 0, 0, 0.01, 0.06]))
            match draw.randrange(30):
                case 0 | 1:
                    await stop(services.pop(draw.randrange(len(services))))
                    services.append(asyncio.create_task(keep_running()))
                case 2 | 3:
                    sink.fail(draw.choice(["claim", "commit", "reply"]))
                case 4:
                    sink.fail(draw.choice(["commit", "reply"]), ad.AbortedError())
                case 5 if streams:
                    streams[-1].drain()
                case 6:
                    topic.rebalance()
                case 7:
                    topic.expel()
        await asyncio.sleep(5)
        await stop(*services)
        topic.close()
        for _ in range(4):  # those after the first, or after a failure that was left, add nothing
            with suppress(ConnectionError):
                await run_once(group)
    return sink


def keys_in(sink):
    return [name for part in sink.parts.values() for name in part if name[:5] == "keys/"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("group", [False, True])
@pytest.mark.parametrize("window", WINDOWS, ids=repr)
@on_virtual_clock
async def test_a_service_stores_each_window_once(window, group, seed):
    events, late = random_events(seed, 90, PARTITIONS, shared_keys=not group), []
    sink = await through_faults(seed, events, lambda ds: windowed(ds, window, late.append), group)
    expected, expected_late = model(events, window)
    assert sorted(sink.rows) == expected
    assert set(late) == set(expected_late) != set()
    assert all(name.endswith("/") for name in keys_in(sink)), "only watermarks are left"


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("group", [False, True])
@on_virtual_clock
async def test_a_store_gives_each_window_at_least_once_and_always_whole(group, seed):
    events, seen = random_events(seed, 90, PARTITIONS, shared_keys=not group), []

    async def consume(window):
        await asyncio.sleep(0.02)
        seen.append(repr(tuple(window)))

    await through_faults(seed, events, lambda ds: windowed(ds, WINDOWS[0], bool), group, consume)
    assert set(seen) == set(map(repr, model(events, WINDOWS[0])[0]))


async def count_slowly(count, event):
    await asyncio.sleep(event[1] % 3 / 100)
    return count + 1, (event[0], count + 1)


@pytest.mark.parametrize("seed", SEEDS[:3])
@pytest.mark.parametrize("width", [None, 3])
@on_virtual_clock
async def test_counts_and_seen_keys_move_with_their_partitions(width, seed):
    def build(events):
        fresh = events.unique(key=lambda event: event[:2])
        return fresh.scan(0, count_slowly, key=lambda event: event[0], num_parallel_calls=width)

    events = random_events(seed, 90, PARTITIONS, shared_keys=False)
    sink = await through_faults(seed, events, build, group=True)
    totals = Counter(user for user, _, _ in set(events))
    assert sorted(sink.rows) == sorted((u, n + 1) for u in totals for n in range(totals[u]))


@pytest.mark.parametrize("group", [False, True])
@on_virtual_clock
async def test_windows_of_windows(group):
    def build(events):
        return windowed(events, ad.Tumbling(5), bool).reduce_by_window(
            0,
            lambda count, window: count + len(window.value),
            window=ad.Tumbling(20),
            key=lambda window: window.key,
            time=lambda window: window.start,
            on_late=lambda window: 1 / 0,
        )

    events, totals = random_events(0, 90, PARTITIONS, shared_keys=not group), Counter()
    for user, start, _, times in model(events, ad.Tumbling(5))[0]:
        totals[user, start // 20 * 20] += len(times)
    sink = await through_faults(0, events, build, group)
    assert sorted((w.key, w.start, w.value) for w in sink.rows) == sorted(
        (*place, count) for place, count in totals.items()
    )


@pytest.mark.parametrize("partitions", [1, PARTITIONS])
@pytest.mark.parametrize("window", WINDOWS, ids=repr)
async def test_a_backfill_gives_those_windows_and_resumes_after_each(window, partitions):
    events, late = random_events(0, 40, partitions, shared_keys=True), []
    options = {"partition": lambda event: event[2]} if partitions > 1 else {}
    dataset = windowed(Dataset.from_iterable(events), window, late.append, **options)
    windows, states = await read_with_states(dataset)
    assert (sorted(map(tuple, windows)), late) == model(events, window)
    for count, state in enumerate(states):
        assert state["exact"]
        assert await read(dataset, state) == windows[count:]
    late.clear()
    await read(dataset, states[-2])
    assert len(late) < 3, "what is read again does not go to on_late again"
