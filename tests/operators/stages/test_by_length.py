import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, merge_states
from tests.kit import plain, read, read_with_states

LENGTHS = np.random.default_rng(0).lognormal(5, 1, 3000).astype(int).clip(1, 4096)


def clips(count=3000):
    return Dataset.range(count).map(lambda n: {"id": n, "sound": np.ones(LENGTHS[n], np.int8)})


def length(clip):
    return len(clip["sound"])


@pytest.mark.parametrize("max_padded", [4096, 16384])
def test_log_normal_lengths_need_under_a_tenth_of_padding(max_padded):
    batches = list(clips().batch_by_length(length, max_padded, seed=0))
    sizes = [batch["sound"].size for batch in batches]
    assert sorted(n for batch in batches for n in batch["id"]) == list(range(3000))
    assert max(sizes) <= max_padded
    assert np.mean(sizes) > max_padded / 2
    assert sum(batch["sound"].sum() for batch in batches) == LENGTHS.sum() > 0.9 * sum(sizes)


async def test_each_epoch_has_another_order():
    widths = clips(300).batch_by_length(length, 4096, seed=0).map(lambda b: b["sound"].shape[1])
    first, second = await read(widths), await read(widths, epoch=1)
    assert sorted(first) == sorted(second)
    assert first not in (second, sorted(first), sorted(first)[::-1])


async def test_every_state_gives_the_same_later_batches():
    ids = clips(150).batch_by_length(length, 4096, buffer_size=70).map(lambda batch: batch["id"])
    whole, states = await read_with_states(ids)
    for count, state in enumerate(states):
        assert await read(ids, state) == whole[count:]


async def test_it_resumes_on_another_number_of_ranks():
    ids = clips(400).batch_by_length(length, 4096, buffer_size=40, seed=0).map(lambda b: b["id"])
    states, given = [], []
    for rank in range(4):
        async with ids.data_parallel(4, rank, num_partitions=4).open(epoch=0) as stream:
            given.append(plain(await anext(stream)))
            states.append(stream.state())
    alone = ids.data_parallel(1, 0, num_partitions=4)
    assert given + await read(alone, merge_states(states)) == await read(alone)


def test_padding_takes_its_value():
    rows = Dataset.from_iterable([[1], [2, 2]])
    assert plain(list(rows.batch_by_length(len, 100, padding_values=-1))) == [[[1, -1], [2, 2]]]


@pytest.mark.parametrize(
    ("size", "message"), [(5, "does not fit max_padded=4"), (-1, "below zero"), (None, "a number")]
)
def test_a_wrong_length_is_an_error_of_that_element(size, message):
    batches = Dataset.range(3).batch_by_length(lambda n: size if n == 1 else 1, 4)
    with pytest.raises(InvalidArgumentError, match=message):
        list(batches)
    assert plain(list(batches.ignore_errors())) == [[0, 2]]
