"""`map(max_overtakes=)`."""

import asyncio
import random
import threading

import pytest

from aiodata import Dataset, InvalidArgumentError
from tests.broker import Broker, Gate, ignore, settle
from tests.kit import read_with_states, through_json
from tests.virtual_clock import on_virtual_clock


def most_overtakes(order):
    return max(sum(earlier > x for earlier in order[:k]) for k, x in enumerate(order))


@pytest.mark.parametrize("bound", [0, 1, 5])
@pytest.mark.parametrize("between_restores", [1, 3, 99])
@on_virtual_clock
async def test_the_bound_is_reached_and_holds_across_restores(bound, between_restores):
    rng = random.Random(bound)

    async def rollout(x):
        return await asyncio.sleep(100 if x % 20 == 3 else rng.random(), x)

    ds = Dataset.range(60).map(rollout, 8, False, max_overtakes=bound)
    order, state = [], None
    while len(order) < 60:
        async with ds.open(state=state) as stream:
            order += [await anext(stream) for _ in range(min(between_restores, 60 - len(order)))]
            state = through_json(stream.state())
    assert sorted(order) == list(range(60))
    assert most_overtakes(order) == bound


@on_virtual_clock
async def test_calls_still_run_in_parallel_and_a_stuck_message_stops_the_reading():
    broker, gate, delivered = Broker(range(99)), Gate(0), []
    ds = Dataset.from_source(broker).map(gate, 8, False, buffer_size=10, max_overtakes=3)
    running = asyncio.create_task(ds.for_each(delivered.append))
    await settle()
    assert (len(delivered), len(gate.passed), broker.served) == (3, 12, 13)
    gate.open()
    await running
    assert broker.committed == 99


@on_virtual_clock
async def test_results_that_wait_their_turn_do_not_starve_the_oldest_of_memory():
    async def grow(x):
        return await asyncio.sleep(-x % 7, bytes(1000 * (x > 20) + x))

    ds = Dataset.range(80).map(grow, 8, False, max_overtakes=2)
    order = [len(result) % 1000 async for result in ds.open(memory_limit=5000)]
    assert sorted(order) == list(range(80)) and most_overtakes(order) <= 2


def test_groups_of_quick_calls_on_threads_keep_the_bound():
    overtaken = threading.Event()

    def call(x):
        if x == 300:
            overtaken.wait(0.05)
        if x % 97 == 96:
            raise ValueError
        return x

    ds = Dataset.range(600).map(call, 3, False, max_overtakes=40, on_error=ignore)
    order, states = asyncio.run(read_with_states(ds))
    assert most_overtakes(order) <= 40
    for k in range(0, len(order), 100):
        resumed = order[:k] + list(ds.open(state=states[k]))
        assert sorted(resumed) == sorted(order) and most_overtakes(resumed) <= 40


@pytest.mark.parametrize(("deterministic", "bound"), [(None, 3), (False, -1), (False, 1.5)])
def test_bad_arguments_are_refused(deterministic, bound):
    with pytest.raises(InvalidArgumentError, match="max_overtakes"):
        Dataset.range(3).map(abs, 2, deterministic, max_overtakes=bound)
