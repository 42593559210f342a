"""Each row is in a sink once, whatever fails and however the partitions move."""

import asyncio
import json
import random
from collections import Counter
from contextlib import suppress

import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.abc import state_of
from aiodata.testing import MemorySink, MemoryTopic
from tests.broker import Broker
from tests.kit import atoms, failing_at, nothing_left, plain
from tests.virtual_clock import on_virtual_clock


async def after_a_while(x):
    await asyncio.sleep(x * 7 % 5 / 100)
    return x


def twice(x):
    return [x, -x]


def rows_of(batch):
    return batch


def tokens_of(row):
    return [int(token) for token in row["input_ids"] if token]


def dropped(element, error):
    pass


# Each with what it makes of one message.
PIPELINES = {
    "nothing": (lambda ds: ds, lambda x: [x]),
    "filter": (lambda ds: ds.filter(lambda x: x % 3), lambda x: [x] * bool(x % 3)),
    "ordered map": (lambda ds: ds.map(after_a_while, 4), lambda x: [x]),
    "unordered map": (lambda ds: ds.map(after_a_while, 4, deterministic=False), lambda x: [x]),
    "keyed map": (
        lambda ds: ds.map(after_a_while, 4, deterministic=False, key=lambda x: x % 3),
        lambda x: [x],
    ),
    "bounded overtakes": (
        lambda ds: ds.map(after_a_while, 4, deterministic=False, max_overtakes=2),
        lambda x: [x],
    ),
    "on_error": (
        lambda ds: ds.map(failing_at(*range(0, 999, 4)), on_error=dropped).flat_map(twice),
        lambda x: twice(x) * bool(x % 4),
    ),
    "flat_map": (
        lambda ds: ds.map(after_a_while, 4, deterministic=False).flat_map(twice).prefetch(3),
        twice,
    ),
    "interleave": (
        lambda ds: ds.interleave(lambda x: Dataset.from_iterable(twice(x)), 3).map(after_a_while),
        twice,
    ),
    "parallel interleave": (
        lambda ds: ds.interleave(
            lambda x: Dataset.from_iterable([x, x]).map(after_a_while), 3, 1, 3, False
        ),
        lambda x: [x, x],
    ),
    "unbatch": (lambda ds: ds.batch(4, collate=list).unbatch().throttle(200), lambda x: [x]),
    "timed batch": (
        lambda ds: ds.batch(5, max_wait=9, key=lambda x: x % 2, collate=list).flat_map(rows_of),
        lambda x: [x],
    ),
    "pack": (lambda ds: ds.map(twice).pack(5).flat_map(tokens_of), twice),
    "pack whole": (lambda ds: ds.map(twice).pack(5, keep_whole=True).flat_map(tokens_of), twice),
}


async def keep_running(dataset, sink, streams):
    """A supervisor, which starts the service again whenever it stops."""
    while True:
        with suppress(ConnectionError):
            async with dataset.open() as stream:
                streams.append(stream)
                await stream.write(sink)
        await asyncio.sleep(0.01)


async def stop(*tasks):
    for task in tasks:
        task.cancel()
    for outcome in await asyncio.gather(*tasks, return_exceptions=True):
        if isinstance(outcome, Exception):
            raise outcome


async def through_faults(seed, topics, build, count, consumers=1, partitions=1):
    """Send 1 to `count` while the services are killed, drained, fenced and rebalanced."""
    draw, sink, streams = random.Random(seed), MemorySink(max_wait=0.05), []

    def start():
        return asyncio.create_task(keep_running(build(), sink, streams))

    async with nothing_left():
        services = [start() for _ in range(consumers)]
        for x in range(1, count + 1):
            draw.choice(topics).send([x], draw.randrange(partitions))
            await asyncio.sleep(draw.choice([0, 0, 0, 0.01, 0.06]))
            match draw.randrange(24):
                case 0 | 1:
                    await stop(services.pop(draw.randrange(consumers)))
                    services.append(start())
                case 2 | 3:
                    sink.fail(draw.choice(["claim", "write", "commit", "reply"]))
                case 4:
                    sink.fail(draw.choice(["commit", "reply"]), ad.AbortedError())
                case 5 if streams:
                    streams[-1].drain()
                case 6:
                    draw.choice(topics).rebalance()
                case 7:
                    draw.choice(topics).expel()
        await asyncio.sleep(3)
        await stop(*services)
    return sink


@pytest.mark.parametrize("name", PIPELINES)
@on_virtual_clock
async def test_a_group_stores_each_row_once(name):
    build, expected = PIPELINES[name]
    topic = MemoryTopic(4)
    sink = await through_faults(
        name, [topic], lambda: build(Dataset.from_source(topic.source())), 90, 3, 4
    )
    assert Counter(sink.rows) == Counter(row for x in range(1, 91) for row in expected(x))
    assert sum(topic.committed) == 90


@on_virtual_clock
async def test_merged_sources_are_cut_at_one_barrier():
    topic, log = MemoryTopic(2), Broker(range(1000, 1050), endless=True)

    def build():
        slow = Dataset.from_source(log).map(after_a_while)
        quick = Dataset.from_source(topic.source(group=False))
        return Dataset.merge(slow, quick, Dataset.range(-30, 0).shuffle(9).throttle(20))

    sink = await through_faults(0, [topic], build, 60, partitions=2)
    assert sorted(sink.rows) == [*range(-30, 0), *range(1, 61), *range(1000, 1050)]
    assert log.committed == 50


KEEPING_STATE = {
    "enumerate": lambda ds: ds.enumerate(),
    "skip": lambda ds: ds.skip(20),
    "take": lambda ds: ds.map(after_a_while, 4).take(33).flat_map(twice),
    "random_map": lambda ds: ds.random_map(lambda x, rng: [x, int(rng.integers(99))], seed=1),
    "zip": lambda ds: Dataset.zip(ds, Dataset.counter(100)),
    "drop_remainder": lambda ds: ds.batch(7, drop_remainder=True),
    "two remainders": lambda ds: ds.batch(2, True).batch(3, True).enumerate(),
    "window": lambda ds: ds.window(4, 2, drop_remainder=True).map(lambda rows: rows.to_list()),
    "pack": lambda ds: ds.map(twice).pack(5, drop_remainder=True).map(tokens_of),
    "concatenate": lambda ds: Dataset.range(-9, 0).concatenate(ds),
}


@pytest.mark.parametrize("name", KEEPING_STATE)
@on_virtual_clock
async def test_what_a_stage_counts_or_holds_is_in_the_checkpoint(name):
    build, topic = KEEPING_STATE[name], MemoryTopic()
    sink = await through_faults(
        name, [topic], lambda: build(Dataset.from_source(topic.source(group=False))), 60
    )
    assert plain(sink.rows) == plain(await build(Dataset.range(1, 61)).to_list())


@pytest.mark.parametrize("name", sorted(KEEPING_STATE.keys() - {"take", "random_map"}))
async def test_state_that_belongs_to_no_partition_is_refused_in_a_group(name):
    dataset = KEEPING_STATE[name](Dataset.from_source(MemoryTopic().source()))
    with pytest.raises(InvalidArgumentError, match="belongs to no partition"):
        await dataset.write(MemorySink())


def sent(values):
    topic = MemoryTopic()
    topic.send(values)
    topic.close()
    return topic


def all_of(topic):
    return Dataset.from_source(topic.source(group=False))


async def test_a_stage_with_no_state_may_be_added_and_an_ended_source_goes_on():
    topic, sink = sent([1, 2]), MemorySink()
    await all_of(topic).write(sink)
    topic.send([3])
    assert await all_of(topic).map(abs).flat_map(twice).write(sink) == [1, 2, 3, -3]


async def test_a_changed_stage_or_source_is_refused_with_a_remedy_that_reads_nothing_again():
    topic, sink = sent("ab"), MemorySink()
    await all_of(topic).enumerate().write(sink)
    topic.send("c")
    with pytest.raises(StateError, match=r"allow=\['stages'\]"):
        await all_of(topic).enumerate(10).write(sink)
    await all_of(topic).enumerate(10).open(allow=["stages"]).write(sink)
    assert sink.rows == [(0, "a"), (1, "b"), (10, "c")]

    merged = Dataset.merge(all_of(topic), Dataset.from_source(Broker("d"))).enumerate(10)
    with pytest.raises(StateError, match=r"allow=\['sources'\]"):
        await merged.write(sink)
    assert (await merged.open(allow=["sources"]).write(sink))[3:] == [(11, "d")]


async def test_a_checkpoint_goes_on_in_another_sink():
    topic, old = sent("ab"), MemorySink()
    await all_of(topic).enumerate().write(old)
    topic.send("c")
    state = json.loads(json.dumps(state_of(old.parts)))
    assert await all_of(topic).enumerate().open(state=state).write(MemorySink()) == [(2, "c")]
    with pytest.raises(StateError, match="only with write"):
        await anext(all_of(topic).enumerate().open(state=state))


async def test_a_state_of_the_stream_goes_on_into_a_sink():
    dataset = all_of(sent("abc")).enumerate()
    async with dataset.open(auto_commit=False) as stream:
        await anext(stream)
    assert await dataset.open(state=stream.state()).write(MemorySink()) == [(1, "b"), (2, "c")]


async def test_an_end_in_the_middle_of_a_message_is_not_committed():
    topic, sink = sent([1, 2, 3]), MemorySink(max_wait=60)
    with pytest.raises(StateError, match="straight after the source"):
        await all_of(topic).flat_map(twice).take(3).write(sink)
    assert (sink.rows, topic.committed) == ([], [0])


@on_virtual_clock
async def test_with_fixed_partitions_a_second_copy_replaces_the_first():
    topic, sink = MemoryTopic(), MemorySink()
    first = asyncio.create_task(all_of(topic).write(sink))
    await asyncio.sleep(0.1)
    second = asyncio.create_task(all_of(topic).write(sink))
    await asyncio.sleep(0.1)
    topic.send("a")
    with pytest.raises(ad.FencedError):
        await first
    topic.close()
    assert await second == ["a"]


@pytest.mark.parametrize("name", [*PIPELINES, *sorted(KEEPING_STATE.keys() - {"take"})])
@on_virtual_clock
async def test_with_no_sink_a_revoke_is_answered_at_once(name):
    build = KEEPING_STATE[name] if name not in PIPELINES else PIPELINES[name][0]
    topic, seen = MemoryTopic(), []
    running = asyncio.create_task(build(Dataset.from_source(topic.source())).for_each(seen.append))
    topic.send(range(1, 10))
    await asyncio.sleep(1)
    topic.rebalance()
    topic.send(range(10, 40))
    await asyncio.sleep(5)
    topic.rebalance()
    await asyncio.sleep(1)
    await stop(running)
    assert topic.committed[0] >= 30
    if name in PIPELINES:
        assert max(atoms(plain(seen)).values()) == max(Counter(PIPELINES[name][1](1)).values())


@pytest.mark.parametrize("shuffled", [False, True])
@on_virtual_clock
async def test_rows_that_are_reordered_by_timing_are_committed_only_where_that_is_exact(shuffled):
    rows = Dataset.range(1, 41).map(after_a_while, 4, deterministic=False).flat_map(twice)
    rows, sink = (rows.shuffle(5) if shuffled else rows).throttle(100), MemorySink()
    for seconds in (0.1, 0.2, 0.3):
        running = asyncio.create_task(rows.write(sink))
        await asyncio.sleep(seconds)
        await stop(running)
    assert sorted(await rows.write(sink)) == [*range(-40, 0), *range(1, 41)]


async def test_a_finished_sink_is_not_taken_for_the_output_of_other_functions():
    sink = MemorySink()
    for _ in range(2):
        assert await Dataset.range(2).map(lambda n: n + 1).write(sink) == [1, 2]
    edited = Dataset.range(2).map(lambda n: n * 100)
    with pytest.raises(StateError, match=r"allow=\['functions'\]"):
        await edited.write(sink)
    assert await edited.open(allow=["functions"]).write(sink) == [1, 2]


async def test_a_finished_sink_does_not_leave_an_iterator_unread():
    sink = MemorySink()
    await Dataset.from_iterable(iter("a")).write(sink)
    with pytest.raises(StateError, match="has finished"):
        await Dataset.from_iterable(iter("b")).write(sink)


@on_virtual_clock
async def test_two_runs_of_one_source_are_refused():
    dataset = Dataset.from_source(MemoryTopic().source())
    first = asyncio.create_task(dataset.for_each(print))
    await asyncio.sleep(0.1)
    with pytest.raises(InvalidArgumentError, match="another run"):
        await dataset.for_each(print)
    await stop(first)
