"""Batches that close by time, weight or key, and `throttle`."""

import asyncio

import pytest

from aiodata import Dataset, InvalidArgumentError
from tests.broker import Broker, arriving, ignore, now, settle, timeline
from tests.kit import Broken, failing_at
from tests.virtual_clock import on_virtual_clock


def events(*schedule):
    return Dataset.from_iterable(arriving(*schedule))


@on_virtual_clock
async def test_a_short_batch_leaves_on_time_and_the_source_is_not_disturbed():
    broker = Broker(range(3), endless=True)
    async with Dataset.from_source(broker).batch(100, max_wait=0.05).open() as stream:
        assert (await anext(stream)).tolist() == [0, 1, 2]
        assert now() == pytest.approx(0.05)
        with pytest.raises(TimeoutError):
            async with asyncio.timeout(3600):
                await anext(stream)
        assert (broker.opened_at, broker.poll_cancelled, broker.committed) == ([None], False, 3)


@on_virtual_clock
async def test_the_wait_counts_from_the_first_element_of_each_batch():
    source = events((5, "a"), (5.9, "b"), (6.5, "c"), (20, "d"), (20.5, "e"))
    assert await timeline(source.batch(10, max_wait=1, collate=list)) == [
        (6, ["a", "b"]),
        (7.5, ["c"]),
        (20.5, ["d", "e"]),
    ]


@on_virtual_clock
async def test_a_full_batch_leaves_at_once_and_its_deadline_goes_with_it():
    source = events((0, "a"), (0.1, "b"), (0.9, "c"), (9, "d"))
    assert await timeline(source.batch(2, max_wait=1, collate=list)) == [
        (0.1, ["a", "b"]),
        (1.9, ["c"]),
        (9, ["d"]),
    ]


@on_virtual_clock
async def test_each_key_has_its_own_batch_and_deadline():
    source = events((0, "a1"), (0.2, "b1"), (0.4, "a2"), (0.5, "a3"), (9, "c1"))
    assert await timeline(source.batch(2, max_wait=1, key=lambda x: x[0], collate=list)) == [
        (0.4, ["a1", "a2"]),
        (1.2, ["b1"]),
        (1.5, ["a3"]),
        (9, ["c1"]),
    ]


@on_virtual_clock
async def test_an_open_keyed_batch_holds_back_the_commit():
    broker = Broker([0, 1, 3, 5, 7], endless=True)
    batches = Dataset.from_source(broker).batch(2, max_wait=10, key=lambda x: x % 2)
    running = asyncio.create_task(batches.for_each(ignore))
    await asyncio.sleep(9)
    assert broker.commits == []
    await settle()
    assert broker.committed == 5
    running.cancel()


@pytest.mark.parametrize("max_wait", [None, 60])
async def test_a_batch_closes_before_it_would_be_too_heavy(max_wait):
    words = Dataset.from_iterable(["aa", "bbb", "c", "enormous", "", "d", "e", "f", "g"])
    batches = words.batch(3, weight=len, max_weight=5, max_wait=max_wait, collate=list)
    assert await batches.to_list() == [
        ["aa", "bbb"],
        ["c"],
        ["enormous"],
        ["", "d", "e"],
        ["f", "g"],
    ]


async def test_weights_are_summed_by_key_and_both_functions_may_be_async():
    async def parity(x):
        return x % 2

    async def itself(x):
        return x

    batches = Dataset.range(1, 7).batch(9, key=parity, weight=itself, max_weight=6, collate=list)
    assert await batches.to_list() == [[1, 3], [2, 4], [5], [6]]


@pytest.mark.parametrize("weight", [-1, float("nan")])
async def test_a_weight_below_zero_is_an_error(weight):
    with pytest.raises(InvalidArgumentError, match="weight"):
        await Dataset.range(3).batch(2, weight=lambda _: weight, max_weight=1).to_list()


@on_virtual_clock
async def test_an_error_flushes_no_partial_batch_and_commits_none_of_it():
    broker, batches = Broker(range(9)), []
    dataset = Dataset.from_source(broker).map(failing_at(5)).batch(3, max_wait=1, collate=list)
    with pytest.raises(Broken):
        async for batch in dataset:
            batches.append(batch)
            await settle()
    assert (batches, broker.committed) == ([[0, 1, 2]], 3)


@pytest.mark.parametrize("key", [None, lambda x: x % 3], ids=["plain", "keyed"])
@on_virtual_clock
async def test_a_stalled_consumer_stops_the_source(key):
    broker = Broker(range(10_000))
    async with Dataset.from_source(broker).batch(10, max_wait=1, key=key).open() as stream:
        await anext(stream)
        await settle()
        assert broker.served <= 50


@pytest.mark.parametrize(
    "options",
    [
        {"max_wait": -1},
        {"max_wait": "1"},
        {"weight": len},
        {"max_weight": 3},
        {"weight": len, "max_weight": -1},
        {"max_wait": 1, "drop_remainder": True},
        {"key": 3},
    ],
    ids=str,
)
def test_bad_batch_arguments_are_refused_when_built(options):
    with pytest.raises(InvalidArgumentError):
        Dataset.range(3).batch(2, **options)


@on_virtual_clock
async def test_throttle_spaces_the_elements():
    assert await timeline(Dataset.range(4).throttle(2)) == [(0, 0), (0.5, 1), (1, 2), (1.5, 3)]


@on_virtual_clock
async def test_throttle_saves_up_no_more_than_its_burst():
    source = events(*[(0, x) for x in range(4)], *[(100, x) for x in range(5)])
    times = [time for time, _ in await timeline(source.throttle(1, burst=3))]
    assert times == [0, 0, 0, 1, 100, 100, 100, 101, 102]


@on_virtual_clock
async def test_throttle_holds_its_rate_over_many_elements():
    assert await Dataset.range(2001).throttle(1000).reduce(0, lambda n, _: n + 1) == 2001
    assert now() == pytest.approx(2)


@pytest.mark.parametrize("arguments", [(0,), (-1,), ("fast",), (1, 0), (1, 1.5)], ids=str)
def test_bad_throttle_arguments_are_refused_when_built(arguments):
    with pytest.raises(InvalidArgumentError):
        Dataset.range(3).throttle(*arguments)
