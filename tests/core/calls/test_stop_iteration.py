"""A stray `StopIteration` in a user's code is an error, and never the end of the data."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import aiodata as ad
from aiodata import Dataset

NUMBERS = Dataset.range(6)


def look_up(n):
    return next(known for known in (0, 1, 2, 4, 5) if known == n)


async def look_up_later(n):
    await asyncio.sleep(0)
    return look_up(n)


async def generate(numbers=NUMBERS):
    async for n in numbers:
        yield look_up(n)


class Unsized:
    def __getitem__(self, index):
        return look_up(range(6)[index])


class Rows(Unsized):
    def __len__(self):
        return 6


class GroupedRows(Rows):
    def __getitems__(self, indices):
        return [self[index] for index in indices]


class Log:
    async def read(self, position):
        for n in range(6):
            yield look_up(n), n


class CommittedLog(Log):
    async def commit(self, position):
        pass


MAPS = {
    "inline": (look_up, {}),
    "async": (look_up_later, {}),
    "tasks": (look_up_later, {"num_parallel_calls": 2}),
    "threads": (look_up, {"num_parallel_calls": 2}),
    "processes": (look_up, {"num_parallel_calls": 1, "executor": "process"}),
    "retry": (look_up, {"retry": ad.Retry(2, backoff=0)}),
    "timeout": (look_up, {"timeout": 60}),
    "key": (lambda n: n, {"num_parallel_calls": 2, "key": look_up}),
    "with setup": (lambda _, n: look_up(n), {"setup": int}),
}
OTHERS = {
    "filter": NUMBERS.filter(look_up),
    "take_while": NUMBERS.take_while(lambda n: look_up(n) + 1),
    "scan": NUMBERS.scan(0, lambda state, n: (state, look_up(n))),
    "random_map": NUMBERS.random_map(lambda n, rng: look_up(n)),
    "flat_map": NUMBERS.flat_map(lambda n: [look_up(n)]),
    "inner generator": NUMBERS.flat_map(lambda n: (look_up(k) for k in [n])),
    "interleave": NUMBERS.interleave(lambda n: [look_up(n)], 2, num_parallel_calls=2),
    "batch key": NUMBERS.batch(2, key=look_up),
    "weight": NUMBERS.batch(2, weight=look_up, max_weight=9),
    "collate": NUMBERS.batch(2, collate=lambda rows: look_up(rows[1])),
    "buckets": NUMBERS.bucket_by_sequence_length(look_up, [2], [2, 2]),
    "window size": NUMBERS.group_by_window(
        int, lambda _, ds: ds, window_size_func=lambda key: look_up(key) + 1
    ),
    "reduce_func": NUMBERS.group_by_window(int, lambda key, _: [look_up(key)], 1),
    "resample": NUMBERS.rejection_resample(lambda n: look_up(n) % 2, [0.5, 0.5]),
    "split": NUMBERS.split([0.5, 0.5], key=look_up)[0],
    "transform": NUMBERS.transform(generate),
    "on_error": NUMBERS.map(lambda n: 1 / (n - 3), on_error=lambda n, _: look_up(n)),
    "setup": NUMBERS.map(max, 2, setup=lambda _: look_up(3)),
    "setup on the loop": NUMBERS.map(look_up_later, 2, setup=lambda _: look_up(3)),
    "generator": Dataset.from_generator(lambda: (look_up(n) for n in range(6))),
    "generator's maker": Dataset.from_generator(look_up, args=[3]),
    "async generator": Dataset.from_generator(generate),
    "iterated by index": Dataset.from_iterable(Unsized()),
    "indexed": Dataset.from_indexable(Rows()),
    "indexed in groups": Dataset.from_indexable(GroupedRows(), num_parallel_calls=2),
    "source": Dataset.from_source(Log()),
    "acknowledged source": Dataset.from_source(CommittedLog()),
}


@pytest.mark.parametrize("name", MAPS)
def test_a_map_raises_it_or_gives_it_to_on_error(name):
    (function, options), failed = MAPS[name], []
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(NUMBERS.map(function, **options))
    handled = NUMBERS.map(function, **options, on_error=lambda n, e: failed.append((n, type(e))))
    assert (list(handled), failed) == ([0, 1, 2, 4, 5], [(3, RuntimeError)])


def test_it_is_an_error_on_a_users_executor():
    with ThreadPoolExecutor(2) as pool, pytest.raises(RuntimeError, match="StopIteration"):
        list(NUMBERS.map(look_up, executor=pool))


@pytest.mark.parametrize("name", OTHERS)
def test_every_other_function_raises_it(name):
    with pytest.raises(RuntimeError) as caught:
        list(OTHERS[name])
    assert isinstance(caught.value.__cause__, StopIteration)


@pytest.mark.parametrize("function", [look_up, look_up_later])
async def test_consumers_raise_it(function):
    for consume in (
        lambda: NUMBERS.for_each(function),
        lambda: NUMBERS.for_each(function, 2),
        lambda: NUMBERS.for_each(int, 2, key=function),
        lambda: NUMBERS.reduce(0, lambda _, n: function(n)),
    ):
        with pytest.raises(RuntimeError, match="StopIteration"):
            await consume()
