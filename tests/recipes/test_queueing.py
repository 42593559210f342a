import asyncio

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.recipes import batch_join, shuffle_batch, shuffle_batch_join, string_input_producer
from tests.kit import assert_resumed, nothing_left, read, read_with_states
from tests.readers.files import read_across_resumes

NAMES = list("abcdefgh")


def flat(batches):
    return [element for batch in batches for element in batch]


async def test_each_string_once_an_epoch():
    strings = await read_across_resumes(lambda: string_input_producer(NAMES, 2, seed=0))
    assert sorted(strings[:8]) == sorted(strings[8:]) == NAMES
    assert NAMES != strings[:8] != strings[8:]
    assert await read(string_input_producer(np.array(NAMES), shuffle=False).take(24)) == NAMES * 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [([[]], "is empty"), (["name"], "list of strings"), ([NAMES, 0], "num_epochs")],
)
def test_string_input_producer_checks_its_arguments(arguments, message):
    with pytest.raises(ad.InvalidArgumentError, match=message):
        string_input_producer(*arguments)


@pytest.mark.parametrize(("smaller", "sizes"), [(False, [4, 4]), (True, [4, 4, 3])])
async def test_batch_join_keeps_the_order_of_each_input(smaller, sizes):
    inputs = [Dataset.range(6), Dataset.range(10, 15)]
    batches = await read(batch_join(inputs, 4, allow_smaller_final_batch=smaller))
    assert list(map(len, batches)) == sizes
    low, high = [n for n in flat(batches) if n < 10], [n for n in flat(batches) if n >= 10]
    assert (low, high) == (list(range(len(low))), list(range(10, 10 + len(high))))


async def test_batch_join_does_not_wait_for_a_stalled_input():
    async def stalled():
        yield await asyncio.Event().wait()

    dataset = batch_join([Dataset.from_generator(stalled), Dataset.range(4)], 4, capacity=2)
    async with nothing_left(), dataset.open() as stream:
        assert (await anext(stream)).tolist() == [0, 1, 2, 3]


async def test_enqueue_many_and_dynamic_pad():
    groups = Dataset.range(1, 3).map(lambda n: np.full((2, n), n))
    dataset = batch_join([groups], 4, enqueue_many=True, dynamic_pad=True)
    assert await read(dataset) == [[[1, 0], [1, 0], [2, 2], [2, 2]]]
    with pytest.raises(ad.InvalidArgumentError, match="shape"):
        await read(batch_join([groups], 4, enqueue_many=True))


async def test_shuffle_batch_follows_its_seed_and_resumes_exactly():
    def build(seed=0):
        return shuffle_batch(Dataset.range(30).batch(7), 4, 10, 5, seed, True, True)

    batches = await read_across_resumes(build)
    assert sorted(flat(batches)) == list(range(30))
    assert batches == await read(build()) != await read(build(seed=1))


async def test_shuffle_batch_keeps_min_after_dequeue_back():
    batches = await read(shuffle_batch(Dataset.range(1003), 10, 20, 5, seed=0))
    assert (np.concatenate(batches) - np.arange(1000)).max() == 5


@pytest.mark.parametrize("shuffled", [False, True])
async def test_a_restored_join_loses_nothing(shuffled):
    inputs = [Dataset.range(12), Dataset.range(20, 29)]
    if shuffled:
        dataset = shuffle_batch_join(inputs, 4, 10, 5, allow_smaller_final_batch=True)
    else:
        dataset = batch_join(inputs, 4, allow_smaller_final_batch=True)
    batches, states = await read_with_states(dataset)
    assert sorted(flat(batches)) == [*range(12), *range(20, 29)]
    for k, state in enumerate(states):
        assert state["exact"] or shuffled
        assert_resumed(batches[:k], state, await read(dataset, state), batches, ordered=False)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda ds: batch_join([], 2), "one dataset or more"),
        (lambda ds: batch_join(ds, 2), "one dataset or more"),
        (lambda ds: batch_join([ds], 0), "batch_size"),
        (lambda ds: batch_join([ds], 2, capacity=0), "capacity"),
        (lambda ds: shuffle_batch(ds, 2, 5, 5), "must be below capacity"),
        (lambda ds: shuffle_batch(ds, 2, 5, -1), "min_after_dequeue"),
    ],
)
def test_joins_check_their_arguments(build, message):
    with pytest.raises(ad.InvalidArgumentError, match=message):
        build(Dataset.range(3))
