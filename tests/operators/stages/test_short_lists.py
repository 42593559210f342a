"""A `flat_map` joins short lists into chunks, and must still act as if it opened each."""

import asyncio
import random
from contextlib import suppress

import pytest

from aiodata import Dataset, OutOfRangeError
from aiodata.testing import MemorySink, MemoryTopic
from tests.kit import Broken, numbers, through_json
from tests.virtual_clock import on_virtual_clock

COUNT = 40


def drawn(seed):
    """A function that returns all sorts of things, and the elements that come of it."""
    rng = random.Random(seed)
    parts = [[(x, n) for n in range(rng.choice([0, 0, 1, 1, 2, 5]))] for x in range(COUNT)]
    parts[rng.randrange(COUNT)] = [(-1, n) for n in range(260)]
    forms = rng.choices([list, tuple, Dataset.from_iterable, later, fail], [9, 2, 1, 1, 1], k=COUNT)
    whole = [y for part, form in zip(parts, forms, strict=True) if form is not fail for y in part]
    return lambda x: forms[x](parts[x]), whole


async def later(part):
    await asyncio.sleep(0)
    return list(part)


def fail(_):
    raise Broken


@pytest.mark.parametrize("seed", range(8))
async def test_it_resumes_at_every_element(seed):
    function, whole = drawn(seed)
    dataset = numbers(COUNT, [7, 1, 16]).flat_map(function).ignore_errors()
    async with dataset.open() as stream:
        steps = [(element, through_json(stream.state())) async for element in stream]
    assert [element for element, _ in steps] == whole
    for count, (element, state) in enumerate(steps, 1):
        if element[0] >= 0:
            assert [y async for y in dataset.open(state=state)] == whole[count:]


@pytest.mark.parametrize("seed", range(8))
async def test_no_commit_passes_a_list_that_is_half_done(seed):
    function, whole = drawn(seed)
    topic, seen = MemoryTopic(1), []
    topic.send(range(COUNT), 0)
    topic.close()
    async for element in Dataset.from_source(topic.source()).flat_map(function).ignore_errors():
        seen.append(element)
        await asyncio.sleep(0)
        assert element[0] < 0 or topic.committed[0] <= element[0]
    assert (seen, topic.committed[0]) == (whole, COUNT)


@pytest.mark.parametrize("seed", range(8))
async def test_it_is_exactly_once_into_a_sink_through_crashes(seed):
    (function, whole), rng = drawn(seed), random.Random(seed)
    topic, sink, crashes = MemoryTopic(1), MemorySink(max_wait=0.001), set(whole[::37])
    topic.send(range(COUNT), 0)
    topic.close()

    async def store(element):
        await asyncio.sleep(0.001 * (rng.random() < 0.05))
        if element in crashes:
            crashes.remove(element)
            sink.fail(rng.choice(["commit", "reply"]))
        return element

    rows = Dataset.from_source(topic.source()).flat_map(function).ignore_errors().map(store)
    for _ in range(len(crashes) + 1):
        with suppress(ConnectionError):
            await rows.write(sink)
    assert sink.rows == whole


@on_virtual_clock
async def test_finished_lists_do_not_wait_for_a_call_that_does():
    def function(x):
        return [x] if x < 5 else asyncio.sleep(1e6, [x])

    async with numbers(9, [9]).flat_map(function).open() as stream, asyncio.timeout(1):
        assert [await anext(stream) for _ in range(5)] == [0, 1, 2, 3, 4]


async def test_lists_before_an_error_or_the_end_are_delivered():
    def until(error):
        def function(x):
            if x == 5:
                raise error
            return [x]

        return numbers(9, [9]).flat_map(function)

    assert await until(OutOfRangeError()).to_list() == [0, 1, 2, 3, 4]
    seen = []
    with pytest.raises(Broken):
        await until(Broken()).for_each(seen.append)
    assert seen == [0, 1, 2, 3, 4]


async def test_a_list_that_is_filled_again_is_copied():
    row, rows = {}, []

    def function(x):
        row["x"], rows[:] = x, [row]
        return rows

    assert await numbers(9, [9]).flat_map(function).to_list() == [{"x": x} for x in range(9)]


async def test_large_results_are_not_made_far_ahead():
    made = []
    dataset = numbers(99, [99]).flat_map(lambda x: [made.append(x) or bytes(1 << 20)])
    async with dataset.open() as stream:
        await anext(stream)
    assert made == [0]


async def test_a_take_makes_no_call_that_it_does_not_need():
    made = []
    dataset = numbers(99, [99]).flat_map(lambda x: made.append(x) or [x, x])
    assert (await dataset.take(5).to_list(), made) == ([0, 0, 1, 1, 2], [0, 1, 2])
