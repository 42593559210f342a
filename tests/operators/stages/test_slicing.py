"""`skip` and `shard` act on the indices of an indexed source; `take` and `skip` cut sets."""

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError
from tests.kit import Broken, read, read_with_states


class Rows:
    def __init__(self, bad=None):
        self.loads, self.bad = [], bad

    def __len__(self):
        return 50

    def __getitem__(self, index):
        if index == self.bad:
            raise Broken
        self.loads.append(index)
        return index


class GroupedRows(Rows):
    groups = 0

    def __getitems__(self, indices):
        self.groups += 1
        return [self[index] for index in indices]


CUTS = {
    "shard": lambda ds: ds.shard(8, 3),
    "drop": lambda ds: ds.shard(8, 1, remainder="drop"),
    "pad": lambda ds: ds.shard(8, 5, remainder="pad"),
    "skip": lambda ds: ds.skip(41),
    "skip all": lambda ds: ds.skip(-1),
    "several": lambda ds: ds.skip(3).prefetch(2).take(40).shard(3, 2, remainder="pad").skip(9),
}


@pytest.mark.parametrize("name", CUTS)
@pytest.mark.parametrize("shuffle", [False, True])
async def test_only_the_elements_that_are_kept_are_loaded(name, shuffle):
    rows = Rows()
    ds = Dataset.from_indexable(rows, shuffle=shuffle, seed=0)
    expected = await read(CUTS[name](ds.map(int)))  # a function stops the cut
    rows.loads.clear()
    elements, states = await read_with_states(CUTS[name](ds))
    assert elements == rows.loads == expected
    for count, state in enumerate(states[:-1]):
        assert await read(CUTS[name](ds), state) == expected[count:]


@pytest.mark.parametrize("name", CUTS)
async def test_ranges_lists_and_arrays(name):
    expected = await read(CUTS[name](Dataset.range(50).map(int)))
    for ds in (
        Dataset.range(50),
        Dataset.range(50, output_type=np.int8),
        Dataset.from_iterable(list(range(50))),
        Dataset.from_tensor_slices(np.arange(50)),
    ):
        assert await read(CUTS[name](ds)) == expected


async def test_a_skip_jumps():
    assert await read(Dataset.range(10**15).skip(10**15 - 2)) == [10**15 - 2, 10**15 - 1]


async def test_loads_come_in_groups_and_a_failure_keeps_its_place():
    rows = GroupedRows()
    assert await Dataset.from_indexable(rows).shard(2, 1).to_list() == list(range(1, 50, 2))
    assert 0 < rows.groups < 10
    skipping = Dataset.from_indexable(GroupedRows(bad=21)).shard(2, 1).ignore_errors()
    assert await skipping.to_list() == [x for x in range(1, 50, 2) if x != 21]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset.range(9).shuffle(9, seed=1),
        lambda: Dataset.from_indexable(range(9), shuffle=True),
        lambda: Dataset.range(9).map(int, 2, deterministic=False),
        lambda: Dataset.range(9).map(int, 2, deterministic=False).cache(),
        lambda: Dataset.range(9).rejection_resample(bool, [0.5, 0.5]),
    ],
)
def test_two_sets_cut_from_an_order_that_changes_are_refused(build):
    ds, other = build(), build()
    ds.take(2), ds.take(3), other.skip(2).take(2)
    for second_set in (ds.map(str).skip, ds.shard(1, 0).skip, other.skip):
        with pytest.raises(InvalidArgumentError, match="with split"):
            second_set(4)
        second_set(4, may_overlap=True)


async def test_so_are_two_sets_cut_from_inner_shuffles():
    ds = Dataset.range(2).flat_map(lambda _: Dataset.range(9).shuffle(9, seed=0))
    assert len(await read(ds.take(3))) == 3
    with pytest.raises(InvalidArgumentError, match="with split"):
        await read(ds.skip(3))


async def test_two_sets_cut_from_a_fixed_order_are_disjoint():
    ten = Dataset.range(10)
    for ds in (ten.shuffle(9, 0, reshuffle_each_iteration=False), ten.shuffle(9).cache()):
        assert sorted(await ds.take(3).to_list() + await ds.skip(3).to_list()) == list(range(10))
    assert len(await ten.shuffle(9).skip(2).take(3).to_list()) == 3
