"""How users' functions and iterators are called."""

import asyncio
import contextvars
import functools
import itertools
import operator
import threading
import time

import numpy as np
import pytest

from aiodata import AUTOTUNE, Dataset, InvalidArgumentError
from tests.kit import failing_at, read


class Adder:
    async def __call__(self, a, b):
        return a + b


@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize(
    ("fn", "result"),
    [
        (lambda a, b: a - b, -1),
        (lambda *parts: len(parts), 2),
        (lambda pair: pair[1], 3),
        (sum, 5),
        (max, 3),
        (operator.mul, 6),
        (np.add, 5),
        (Adder(), 5),
        (functools.partial(Adder(), b=(4,)), [2, 3, 4]),
        (lambda a, b: asyncio.sleep(0, a), 2),
    ],
)
async def test_a_tuple_is_spread_where_the_function_takes_its_parts(fn, result, calls):
    assert await read(Dataset.from_iterable([(2, 3)]).map(fn, calls)) == [result]


async def test_none_is_an_element():
    ds = Dataset.from_generator(lambda: [None] * 3).map(lambda x: x, 2).shuffle(2).prefetch()
    assert await ds.cache().batch(2).unbatch().to_list() == [None] * 3


async def test_an_element_whose_size_cannot_be_asked():
    class Shy:
        nbytes = property(lambda _: 1 / 0)

    assert len(await Dataset.range(3).map(lambda _: Shy(), 2).prefetch().to_list()) == 3


async def test_context_variables_reach_tasks_and_threads():
    variable = contextvars.ContextVar("variable")
    variable.set("set")

    async def on_task(seen):
        return (*seen, variable.get())

    def generate():
        yield (variable.get(),)

    ds = (
        Dataset.from_generator(generate)
        .map(on_task, 2)
        .map(lambda seen: (*seen, variable.get()), 2)
    )
    assert await ds.prefetch(on="thread").to_list() == list(ds) == [("set",) * 3]


async def test_a_sync_generator_runs_on_one_thread_off_the_loop():
    threads = set()

    def generate():
        try:
            while True:
                threads.add(threading.get_ident())
                yield 0
        finally:
            threads.add(threading.get_ident())

    await Dataset.from_generator(generate).map(int, 4).take(50).to_list()
    assert len(threads) == 1
    assert threading.get_ident() not in threads


@pytest.mark.parametrize(
    ("build", "pulled"),
    [
        (lambda d: d.map(int), 2),
        (lambda d: d.map(int).batch(50), 100),
        (lambda d: d.filter(bool), 3),
    ],
)
async def test_an_iterator_is_not_read_ahead(build, pulled):
    counter = itertools.count()
    async with build(Dataset.from_iterable(counter)).open() as stream:
        await anext(stream), await anext(stream)
    assert next(counter) == pulled


@pytest.mark.parametrize("calls", [None, 8, AUTOTUNE])
async def test_take_limits_the_calls(calls):
    made = []
    ds = Dataset.range(1000).map(made.append, calls)
    await ds.prefetch().batch(2).take(3).to_list()
    assert len(made) == 6


async def test_a_call_that_blocks_the_loop_warns_once():
    with pytest.warns(RuntimeWarning, match="blocked the event loop") as caught:
        await Dataset.range(2).map(lambda _: time.sleep(0.11)).to_list()
    assert [warning.filename for warning in caught] == [__file__]


async def test_a_filter_that_drops_everything_gives_way():
    with pytest.raises(TimeoutError):
        async with (
            asyncio.timeout(0.01),
            Dataset.counter().filter(lambda _: False).open() as stream,
        ):
            await anext(stream)


async def test_an_endless_repeat_of_nothing_ends():
    assert await read(Dataset.range(5).filter(lambda _: False).repeat()) == []
    assert await read(Dataset.range(1).map(failing_at(0)).repeat().ignore_errors()) == []


async def test_ignore_errors_drops_one_element_and_goes_on():
    failing = Dataset.range(6).map(failing_at(2), 2)
    assert await read(failing.batch(2).ignore_errors()) == [[0, 1], [3, 4], [5]]
    pairs = Dataset.zip(failing, Dataset.counter()).ignore_errors()
    assert await read(pairs) == [[x, x] for x in (0, 1, 3, 4, 5)]
    ragged = Dataset.range(6).map(lambda x: np.ones(1 + (x == 3))).batch(2)
    async with ragged.ignore_errors().open() as stream:
        assert len([batch async for batch in stream]) == 2
    assert stream.stats().stages[-1].skipped == 1


async def test_reduce_single_element_and_for_each():
    async def add(total, x):
        return total + x

    assert (
        await Dataset.range(5).reduce(0, add)
        == await Dataset.range(5).reduce(0, operator.add)
        == 10
    )
    assert await Dataset.range(3, 4).get_single_element() == 3
    for count in (0, 2):
        with pytest.raises(InvalidArgumentError, match="one element"):
            await Dataset.range(count).get_single_element()
    seen = []
    await Dataset.range(9).enumerate().for_each(lambda i, x: seen.append(i + x), 3)
    assert sorted(seen) == list(range(0, 18, 2))


async def test_windows_of_nests_are_nests_of_datasets():
    [window] = await Dataset.range(2).map(lambda x: {"a": x, "b": (-x,)}).window(2).to_list()
    assert (await window["a"].to_list(), await window["b"][0].to_list()) == ([0, 1], [0, -1])


async def test_progress_shows_a_bar(capsys):
    assert await Dataset.range(7).progress(name="rows").to_list() == list(range(7))
    assert "7/7" in capsys.readouterr().err
