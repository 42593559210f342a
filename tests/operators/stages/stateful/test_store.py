import asyncio

import pytest

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.testing import MemorySink, MemoryTopic
from tests.kit import Broken, failing_at
from tests.sinks.test_checkpoints import all_of, sent, stop
from tests.virtual_clock import on_virtual_clock


def totals(dataset):
    return dataset.scan(0, lambda total, x: (total + x, total + x))


def test_a_file_keeps_the_state_for_any_kind_of_loop(tmp_path):
    async def read():
        return [total async for total in dataset.open(store=tmp_path / "state.db")]

    topic = sent([1, 2])
    dataset = totals(all_of(topic))
    assert asyncio.run(read()) == [1, 3]
    topic.send([3])
    assert list(dataset.open(store=tmp_path / "state.db")) == [6]
    assert topic.committed == [3]


@pytest.mark.parametrize("width", [None, 2])
async def test_nothing_is_committed_past_a_call_that_failed(width):
    topic, store, seen = sent([1, 2, 3]), MemorySink(), []
    with pytest.raises(Broken):
        await totals(all_of(topic)).open(store=store).for_each(failing_at(3), width)
    await totals(all_of(topic)).open(store=store).for_each(seen.append)
    assert seen[-2:] == [3, 6]
    assert store.rows == []


@pytest.mark.parametrize("has_messages", [False, True])
@on_virtual_clock
async def test_a_slow_consumer_is_checkpointed_as_it_goes_and_a_drain_repeats_nothing(has_messages):
    async def consume(x):
        await asyncio.sleep(0.1)
        seen.append(x)
        if len(seen) == 600:
            reached.set()

    topic, store, seen = MemoryTopic(), MemorySink(max_wait=1), []
    reached = asyncio.Event()
    topic.send(range(5000))
    dataset = all_of(topic) if has_messages else Dataset.range(5000)
    running = asyncio.create_task(dataset.open(store=store).for_each(consume))
    await reached.wait()
    await stop(running)
    seen.clear()
    async with dataset.open(store=store) as stream:
        async for x in stream:
            seen.append(x)
            stream.drain()
    assert 200 < seen[0] <= 600
    async with dataset.open(store=store) as stream:
        assert await anext(stream) == seen[-1] + 1


async def test_what_a_store_cannot_do_is_refused():
    with pytest.raises(InvalidArgumentError, match="cannot be read again"):
        Dataset.from_iterable(iter("a")).open(store=MemorySink())
    with pytest.raises(InvalidArgumentError, match="with no store"):
        await Dataset.range(2).open(store=MemorySink()).write(MemorySink())
    with pytest.raises(StateError, match="its store"):
        Dataset.range(2).open(store=MemorySink()).state()


@pytest.mark.parametrize("nan_first", [False, True])
async def test_a_stored_nan_key_does_not_replace_the_state_of_none(nan_first):
    topic, sink = sent([None, None]), MemorySink()
    counts = all_of(topic).scan(0, lambda n, _: (n + 1, n + 1), key=lambda x: x)
    await counts.write(sink)
    [(part, name)] = [(p, k) for p, keys in sink.parts.items() for k in keys if k.endswith("/null")]
    nan, others = {name.replace("null", '["float","nan"]'): "[70,null]"}, sink.parts[part]
    sink.parts[part] = nan | others if nan_first else others | nan
    topic.send([None, float("nan")])
    assert await counts.write(sink) == [1, 2, 3, 4]
    assert nan.items() <= sink.parts[part].items()
