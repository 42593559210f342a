"""`map(key=)`."""

import asyncio
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from aiodata import AUTOTUNE, Dataset, InvalidArgumentError, Retry
from tests.broker import Gate, ignore, settle
from tests.kit import Broken, failing_at
from tests.virtual_clock import on_virtual_clock


@pytest.mark.parametrize("deterministic", [True, False])
@pytest.mark.parametrize("memory_limit", [None, 200])
@on_virtual_clock
async def test_one_key_runs_one_at_a_time_in_order_through_retries(deterministic, memory_limit):
    rng, running, attempts = random.Random(0), Counter(), defaultdict(list)
    keys, peak = [rng.randrange(5) for _ in range(200)], 0

    async def handle(x):
        nonlocal peak
        running[keys[x]] += 1
        peak = max(peak, running.total())
        attempts[keys[x]].append((x, running[keys[x]]))
        await asyncio.sleep(rng.random())
        running[keys[x]] -= 1
        if rng.random() < 0.3:
            raise Broken
        return bytes(x)

    ds = Dataset.range(200).map(handle, 4, deterministic, key=keys.__getitem__, retry=Retry(99))
    got = [len(result) async for result in ds.open(memory_limit=memory_limit)]
    assert (got if deterministic else sorted(got)) == list(range(200))
    for calls in attempts.values():
        assert calls == sorted(calls) and {at_once for _, at_once in calls} == {1}
    assert peak == 4 or memory_limit


@pytest.mark.parametrize("awaits", [False, True])
def test_keys_keep_their_order_on_threads(awaits):
    seen = defaultdict(list)

    async def later(key, x):
        await asyncio.sleep(0.001 * (x < 3))
        seen[int(key[0])].append(x)

    def note(key, x):
        return later(key, x) if awaits else seen[int(key[0])].append(x)

    pairs = Dataset.range(300).map(lambda x: (np.array([x % 3]), x))
    assert len(list(pairs.map(note, 4, key=lambda key, _: key))) == 300
    assert seen == {key: list(range(key, 300, 3)) for key in range(3)}


@on_virtual_clock
async def test_other_keys_go_on_until_the_buffer_is_full():
    gate = Gate(0)
    ds = Dataset.range(99).map(gate, 2, key=lambda x: x < 5 or x, buffer_size=10)
    running = asyncio.create_task(ds.to_list())
    await settle()
    assert gate.passed == [5, 6, 7, 8, 9]
    gate.open()
    assert await running == list(range(99))


@on_virtual_clock
async def test_a_key_goes_on_only_once_its_failure_is_dealt_with():
    events = []

    async def handle(x):
        events.append(x)
        await asyncio.sleep(x == 0)
        return failing_at(1)(x)

    def build(**options):
        return Dataset.range(4).map(handle, 4, key=lambda x: x % 2, **options)

    with pytest.raises(Broken):
        await build().to_list()
    assert 3 not in events
    assert await build(on_error=lambda *_: events.append("dead")).to_list() == [0, 2, 3]
    assert events[-2:] == ["dead", 3]
    assert await build().ignore_errors().to_list() == [0, 2, 3]


@on_virtual_clock
async def test_a_failing_key_is_the_failure_of_its_element():
    ds = Dataset.range(5).map(Gate(), 2, key=failing_at(2), on_error=ignore)
    assert await ds.to_list() == [0, 1, 3, 4]
    with pytest.raises(TypeError, match="unhashable"):
        await Dataset.range(5).map(Gate(), 2, key=lambda _: set()).to_list()


def test_random_map_gives_the_key_its_element():
    seen = []
    ds = Dataset.range(3).random_map(lambda x, _: x, 0, 2, key=seen.append)
    assert list(ds) == seen == [0, 1, 2]


def test_a_timeout_that_would_leave_a_call_running_is_refused():
    with pytest.raises(InvalidArgumentError, match="async def"):
        Dataset.range(3).map(abs, 2, key=abs, timeout=1)


@pytest.mark.parametrize("deterministic", [True, False])
async def test_calls_that_finish_in_one_round_of_the_loop_keep_their_failures_apart(deterministic):
    calls, failed = defaultdict(list), []

    async def handle(x):
        await asyncio.sleep(0)
        calls[x % 20].append(x)
        if x % 7 == 3:
            raise Broken
        return x

    handled = Dataset.range(500).map(
        handle,
        32,
        key=lambda x: x % 20,
        deterministic=deterministic,
        on_error=lambda x, error: failed.append(x),
    )
    results = await handled.batch(64, collate=list).flat_map(lambda batch: batch).to_list()
    assert (results if deterministic else sorted(results)) == [x for x in range(500) if x % 7 != 3]
    assert sorted(failed) == list(range(3, 500, 7))
    assert calls == {key: list(range(key, 500, 20)) for key in range(20)}


async def test_the_key_the_function_and_on_error_each_get_a_row_of_their_own():
    async def fail(row):
        raise ValueError(row.pop("a"))

    failed = []
    rows = Dataset.from_tensor_slices({"a": [1, 2], "b": [3, 4]})
    options = {"key": lambda row: row.pop("b"), "on_error": lambda row, _: failed.append(row)}
    assert await rows.map(fail, 4, **options).to_list() == []
    assert failed == [{"a": 1, "b": 3}, {"a": 2, "b": 4}]


@pytest.mark.parametrize("seed", range(24))
@on_virtual_clock
async def test_keys_keep_their_order_when_the_map_runs_far_ahead(seed):
    """Quick calls bring a surplus of jobs, which large results then send to the backlog."""
    rng, count = random.Random(seed), 3000
    users, width = rng.choice([3, 20, 500]), rng.choice([1, 4, 32, AUTOTUNE])
    keys = [rng.randrange(users) for _ in range(count)]
    no_key, failing, large = (set(rng.sample(range(count), 10)) for _ in range(3))
    events, failed, deterministic = defaultdict(list), [], rng.random() < 0.5

    def key_of(x):
        if x in no_key:
            raise Broken
        return asyncio.sleep(0, keys[x]) if x % 701 == 700 else keys[x]

    async def handle(x):
        events[keys[x]].append(x)
        for _ in range(rng.choice([0, 1, 1, 1, 1, 1, 1, 3])):
            await asyncio.sleep(0)
        events[keys[x]].append(x)
        if x in failing:
            raise Broken
        return x, bytes(100_000 if x in large else 1)

    handled = Dataset.range(count).map(
        handle, width, deterministic, key=key_of, on_error=lambda x, _: failed.append(x)
    )
    batches = handled.batch(200, collate=list).open(memory_limit=rng.choice([None, 1 << 20]))
    got = [x async for batch in batches for x, _ in batch]
    assert sorted(failed) == sorted(no_key | failing)
    assert (got if deterministic else sorted(got)) == sorted(set(range(count)) - set(failed))
    for key, calls in events.items():
        assert calls == [
            x for x in range(count) if keys[x] == key and x not in no_key for _ in "ab"
        ]


@pytest.mark.parametrize("width", [1, 8])
@pytest.mark.parametrize("first", [0, 3000])
@pytest.mark.parametrize("on_threads", [False, True])
async def test_a_key_that_cannot_be_compared_fails_its_element(on_threads, first, width):
    class Incomparable:
        def __hash__(self):
            return -7

        def __eq__(self, other):
            raise Broken

    async def later(x):
        await asyncio.sleep(0)
        return x

    failed = []
    results = Dataset.range(first + 100).map(
        abs if on_threads else later,
        width,
        key=lambda x: x if x < first else Incomparable(),
        on_error=lambda x, error: failed.append((x, type(error))),
    )
    got = await results.to_list()
    assert sorted([(x, Broken) for x in set(range(first + 100)) - set(got)]) == failed
    assert all(x > first for x, _ in failed) and (failed or width == 1)
