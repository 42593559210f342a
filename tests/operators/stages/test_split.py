import asyncio
from itertools import chain

import numpy as np
import pytest

from aiodata import UNKNOWN, Dataset, InvalidArgumentError, StateError, read_jsonl
from tests.kit import failing_at, read, through_json


class Counting:
    """`range(size)`, which notes what is loaded."""

    def __init__(self, size):
        self.size, self.loaded = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.loaded.append(index)
        return index


def lists(parts):
    return [list(part) for part in parts]


def streamed(size):
    return Dataset.range(size).filter(lambda _: True)


@pytest.mark.parametrize("seed", range(12))
def test_parts_hold_every_element_once_in_order_whether_picked_or_streamed(seed):
    rng = np.random.default_rng(seed)
    size, fractions = int(rng.integers(3000)), rng.dirichlet(np.ones(1 + seed % 4))
    parts = Dataset.range(size).split(fractions, seed=seed)
    found = lists(parts)
    assert sorted(chain(*found)) == list(range(size))
    assert found == list(map(sorted, found)) == lists(streamed(size).split(fractions, seed=seed))
    assert list(map(len, parts)) == list(map(len, found))
    assert np.allclose(list(map(len, found)), size * fractions, rtol=0, atol=len(fractions))


@pytest.mark.parametrize("size", [100, 10**15])
def test_whole_shares_are_exact(size):
    parts = Dataset.range(size).split([0.7, 0.2, 0.1])
    assert list(map(len, parts)) == [size // 10 * tenths for tenths in (7, 2, 1)]


@pytest.mark.parametrize("fraction", [0.3, 0.4, 0.5, 0.8])
def test_data_with_a_period_is_split_evenly(fraction):
    part, _ = Dataset.range(100_000).split([fraction, 1 - fraction])
    shares = np.bincount(np.array(list(part)) % 10) / 10_000
    assert np.allclose(shares, fraction, rtol=0, atol=0.02)


def test_the_parts_are_the_same_in_every_release():
    assert list(Dataset.range(20).split([0.7, 0.3])[1]) == [0, 5, 7, 13, 16, 19]
    assert list(Dataset.range(20).split([0.7, 0.3], key=int)[1]) == [1, 7, 13, 16]


@pytest.mark.parametrize("key", [None, int])
def test_parts_stay_when_the_data_grows_and_change_with_the_seed(key):
    small = list(Dataset.range(101).split([0.7, 0.3], key=key)[1])
    assert list(Dataset.range(200).split([0.7, 0.3], key=key)[1])[: len(small)] == small
    assert list(Dataset.range(101).split([0.7, 0.3], key=key, seed=1)[1]) != small


@pytest.mark.parametrize("key", [None, int])
def test_a_part_can_be_split_again(key):
    first, _ = Dataset.range(2000).split([0.5, 0.5], key=key)
    assert all(450 < len(part) < 550 for part in lists(first.split([0.5, 0.5], key=key)))


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_part_of_an_indexed_source_loads_only_its_own_elements(shuffle):
    source = Counting(1000)
    _, part = Dataset.from_indexable(source, shuffle=shuffle, seed=0).split([0.9, 0.1])
    assert list(part) == source.loaded
    assert sorted(source.loaded) == list(Dataset.range(1000).split([0.9, 0.1])[1])
    source.loaded.clear()
    assert list(part.auto_shard(4, 1)) == source.loaded
    assert len(source.loaded) == 25


def test_a_part_of_a_shuffled_source_has_a_new_order_in_each_epoch_and_resumes():
    def halves(dataset):
        return dataset.split([0.4, 0.6])[1].split([0.5, 0.5])

    part, other = halves(Dataset.from_indexable(range(200), shuffle=True, seed=0))
    first, second = list(part), list(part)
    assert first != second
    assert sorted(first) == sorted(second) == list(halves(Dataset.range(200))[0])
    with part.open(epoch=0) as stream:
        next(stream)
        state = through_json(stream.state())
    assert list(part.open(state=state)) == first[1:]
    with pytest.raises(StateError, match="another pipeline"):
        other.open(state=state)


@pytest.mark.parametrize(
    "source", [streamed(60), Dataset.range(60), Dataset.from_indexable(range(60), shuffle=True)]
)
def test_shards_of_a_part_make_up_the_part(source):
    _, part = source.split([0.7, 0.3])
    assert sorted(chain(*(part.auto_shard(4, i) for i in range(4)))) == sorted(part)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("key", [None, int])
def test_ranks_share_out_a_part(shuffle, key):
    _, part = Dataset.from_indexable(range(60), shuffle=shuffle, seed=0).split([0.7, 0.3], key=key)
    ranks = [part.data_parallel(2, rank, num_partitions=4) for rank in range(2)]
    assert sorted(chain(*(rank.open(epoch=1) for rank in ranks))) == sorted(part)


def test_with_ranks_only_an_indexed_source_is_split_by_index():
    with pytest.raises(InvalidArgumentError, match="pass key="):
        streamed(9).split([0.5, 0.5])[0].data_parallel(2, 0, num_partitions=2)
    with pytest.raises(InvalidArgumentError, match="pass key="):
        Dataset.range(9).data_parallel(2, 0, num_partitions=2).split([0.5, 0.5])


def test_a_shard_is_split_by_the_index_before_sharding():
    whole = list(Dataset.range(200).split([0.7, 0.3])[1])
    _, part = Dataset.range(200).shard(3, 1).map(int).shard(2, 1).split([0.7, 0.3])
    assert list(part) == [x for x in whole if x % 6 == 4]
    assert part.cardinality() == UNKNOWN


def test_a_failed_element_keeps_its_index():
    parts = streamed(50).map(failing_at(7)).split([0.5, 0.5])
    expected = [[x for x in part if x != 7] for part in streamed(50).split([0.5, 0.5])]
    assert lists(part.ignore_errors() for part in parts) == expected


def test_elements_with_one_key_stay_together_in_any_order():
    parts = lists(Dataset.range(3000).shuffle(3000).split([0.8, 0.2], key=lambda x: x // 3))
    assert sorted(chain(*parts)) == list(range(3000))
    assert not {x // 3 for x in parts[0]} & {x // 3 for x in parts[1]}
    assert 500 < len(parts[1]) < 700


def test_a_key_may_be_spelt_in_any_way():
    async def later(x):
        return x

    keys = [int, np.uint8, str, lambda x: b"%d" % x, later]
    found = [list(Dataset.range(50).split([0.5, 0.5], key=key)[0]) for key in keys]
    assert found == [found[0]] * len(keys)
    with pytest.raises(InvalidArgumentError, match="text, bytes or an integer"):
        list(Dataset.range(5).split([0.5, 0.5], key=float)[0])


def test_each_part_counts_its_own_epochs():
    train, validation = Dataset.range(4).split([0.5, 0.5])
    list(validation), list(validation)
    with train.open() as stream:
        assert stream.state()["epoch"] == 0


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset.range(9).shuffle(9, seed=0).map(str),
        Dataset.range(9).shuffle(9, reshuffle_each_iteration=False),
        Dataset.range(9).shuffle(9).cache(),
        Dataset.range(9).map(str, 2, deterministic=False),
        Dataset.range(9).random_map(lambda x, rng: rng.random(), 0).filter(lambda x: x < 0.5),
        Dataset.range(9).repeat(2),
        Dataset.from_iterable({"a", "b"}),
        Dataset.from_indexable(range(9)).auto_shard(2, 0),
        Dataset.sample_from_datasets([Dataset.range(3), Dataset.range(3)]),
    ],
)
def test_an_input_with_no_fixed_indices_needs_a_key(dataset):
    with pytest.raises(InvalidArgumentError, match="split before it, or pass key="):
        dataset.split([0.5, 0.5])
    assert len(dataset.split([0.5, 0.5], key=str)) == 2


def test_the_advice_for_a_shuffled_source_can_be_followed():
    source = Dataset.from_indexable(range(9), shuffle=True)
    with pytest.raises(InvalidArgumentError, match="straight after the shuffled from_indexable"):
        source.map(str).split([0.5, 0.5])
    assert sorted(chain(*source.split([0.5, 0.5]))) == list(range(9))
    assert len(source.map(str).split([0.5, 0.5], key=str)) == 2


def test_a_fixed_order_needs_no_key():
    fixed = Dataset.range(10).shuffle(10, 0, reshuffle_each_iteration=False)
    parts = fixed.random_map(lambda x, rng: x).split([0.5, 0.5])
    assert sorted(chain(*parts)) == list(range(10))


def test_the_records_of_files_are_split_by_their_index(tmp_path):
    for half in range(2):
        (tmp_path / f"{half}.jsonl").write_text("".join(f"{10 * half + x}\n" for x in range(10)))
    parts = read_jsonl(tmp_path / "*.jsonl").split([0.7, 0.3])
    assert lists(parts) == lists(Dataset.range(20).split([0.7, 0.3]))


def test_an_inner_dataset_whose_order_changes_is_refused_when_it_opens():
    part, _ = Dataset.range(2).flat_map(lambda _: Dataset.range(9).shuffle(9)).split([0.5, 0.5])
    with pytest.raises(InvalidArgumentError, match="would overlap"):
        list(part)


@pytest.mark.parametrize("key", [None, str])
def test_a_source_that_can_be_read_only_once_is_refused(key):
    for source in (Dataset.from_iterable(iter([1])), Dataset.from_queue(asyncio.Queue())):
        with pytest.raises(InvalidArgumentError, match="only once"):
            source.split([0.5, 0.5], key=key)


@pytest.mark.parametrize("fractions", [[], 0.1, [80, 20], [0.5, 0.4], [1, 0], [2, -1], ["1"]])
def test_bad_fractions(fractions):
    with pytest.raises(InvalidArgumentError, match="add up to 1"):
        Dataset.range(3).split(fractions)


async def test_parts_by_key_do_not_depend_on_how_the_plan_is_cut():
    groups, _ = Dataset.range(8).split([0.9, 0.1], key=int)
    rows = groups.flat_map(lambda n: range(50 * n, 50 * n + 50))
    part, _ = rows.split([0.5, 0.5], key=int)
    assert sorted(await read(part.distribute(1, sharding="dynamic"))) == await read(part)


async def test_a_level_fixes_the_parts_whatever_is_upstream():
    numbers = Dataset.range(40)
    joined = Dataset.concatenate(*numbers.split([0.5, 0.5], key=int, seed=1))
    with pytest.raises(InvalidArgumentError, match="level=2"):
        joined.split([0.5, 0.5], key=int)
    part, plain = joined.split([0.5, 0.5], key=int, level=0), numbers.split([0.5, 0.5], key=int)
    assert sorted(await read(part[0])) == await read(plain[0])


async def test_a_split_by_key_does_not_hash_as_an_inner_one_did():
    rows = Dataset.range(1).flat_map(lambda _: Dataset.range(40).split([0.5, 0.5], key=int)[0])
    with pytest.raises(InvalidArgumentError, match="level=1"):
        await read(rows.split([0.5, 0.5], key=int)[1])
    assert await read(rows.split([0.5, 0.5], key=int, level=1)[1])
