from collections import Counter

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, Retry, StateError
from tests.kit import read


def noise(x, rng):
    return x + rng.random()


def noise_or_failure(x, rng):
    drawn = noise(x, rng)
    if x % 50 == 0:
        raise ValueError(x)
    return drawn


async def test_one_seed_gives_the_same_at_any_parallelism_and_epochs_differ():
    source = Dataset.range(50)
    expected = await read(source.random_map(noise, 7))
    for calls, executor in [(1, None), (8, "thread"), (2, "process")]:
        assert await read(source.random_map(noise, 7, calls, executor=executor)) == expected
    assert not set(await read(source.random_map(noise, 7), epoch=1)) & set(expected)


@pytest.mark.parametrize("executor", ["thread", "process"])
@pytest.mark.parametrize("retry", [None, Retry(2, on=KeyError)])
async def test_draws_stay_the_same_where_failures_cut_a_group_short(executor, retry):
    source = Dataset.range(3_000)
    expected = [x for n, x in enumerate(await read(source.random_map(noise, 7))) if n % 50]
    ds = source.random_map(noise_or_failure, 7, 2, executor=executor, retry=retry)
    assert await read(ds.ignore_errors()) == expected


async def test_random_map_gives_whole_elements_to_its_functions():
    failed = []
    ds = (
        Dataset.range(3)
        .enumerate()
        .random_map(lambda pair, _: 1 / pair[0], on_error=lambda x, _: failed.append(x))
    )
    assert await read(ds) == [1, 0.5]
    assert failed == [(0, 0)]


async def test_each_run_and_each_lap_has_a_new_order():
    ds = Dataset.range(30).shuffle(30, seed=0)
    first, second = await ds.to_list(), await ds.map(int).to_list()
    assert sorted(first) == sorted(second) == list(range(30))
    assert first != second
    assert await ds.infer_spec() is not None
    assert ds.open().epoch == 2
    assert (await read(ds, epoch=0), await read(ds, epoch=1)) == (first, second)
    laps = await read(ds.repeat(2))
    assert laps[:30] != laps[30:]
    fixed = Dataset.range(30).shuffle(30, reshuffle_each_iteration=False).repeat(2)
    assert await fixed.to_list() == (await fixed.to_list())[:30] * 2


async def test_a_restore_sets_the_counter_and_the_drawn_seed():
    def build():
        return Dataset.range(30).shuffle(30)

    original, restored = build(), build()
    state = original.open(epoch=4).state()
    assert await read(restored, state) == await read(original, epoch=4)
    assert await restored.to_list() == await read(original, epoch=5)
    with pytest.raises(StateError, match="contradicts"):
        restored.open(state=state, epoch=5)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(4).shuffle(4, 0),
        lambda: Dataset.from_indexable(range(4), shuffle=True, seed=0),
    ],
)
async def test_every_order_is_as_likely(build):
    orders = Counter(map(tuple, await read(build().repeat(2400).batch(4))))
    assert len(orders) == 24
    assert 65 < min(orders.values()) <= max(orders.values()) < 140


async def test_a_global_shuffle_takes_no_memory_and_resumes_at_once():
    ds = Dataset.from_indexable(range(10**15), shuffle=True, seed=0)
    async with ds.open() as stream:
        first = [await anext(stream) for _ in range(100)]
        state, following = stream.state(), await anext(stream)
    assert len(set(first)) == 100
    assert max(first) > 10**14
    async with ds.open(state=state) as stream:
        assert await anext(stream) == following
    assert sorted(await read(Dataset.from_indexable(range(5000), shuffle=True))) == list(
        range(5000)
    )


async def test_sampling_follows_the_weights():
    sources = [Dataset.from_tensors(number).repeat() for number in range(3)]
    for weights in ([3, 0, 1], Dataset.from_tensors([0.75, 0, 0.25]).repeat()):
        drawn = await Dataset.sample_from_datasets(sources, weights, seed=0).take(4000).to_list()
        assert np.allclose(np.bincount(drawn) / 4000, [0.75, 0, 0.25], atol=0.03)
    assert await read(Dataset.sample_from_datasets([Dataset.range(2), sources[0]], [1, 0])) == [
        0,
        1,
    ]
    for weights in ([1, 2], [1, -1, 1], [0, 0, 0], [1, np.nan, 1]):
        with pytest.raises(InvalidArgumentError, match="weights"):
            Dataset.sample_from_datasets(sources, weights)


async def test_seeded_random_numbers_repeat_unless_asked():
    same, fresh = Dataset.random(4).take(5), Dataset.random(4, True).take(5)
    assert await same.to_list() == await same.to_list()
    assert await fresh.to_list() != await fresh.to_list()
