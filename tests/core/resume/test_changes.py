"""What `allow` lets change at a restore loses no element, and repeats none unless it says so."""

import numpy as np
import pytest

from aiodata import Dataset, StateError

NUMBERS = Dataset.range(60)


def state_after(ds, steps):
    with ds.open(epoch=0) as stream:
        return [next(stream) for _ in range(steps)], stream.state()


def mix(n):
    return Dataset.sample_from_datasets([NUMBERS, Dataset.range(60, 120)], [n, 9 - n], seed=0)


COUNTERS = {
    "shard": lambda ds: ds.map(np.copy).shard(2, 1),
    "skip": lambda ds: ds.skip(2),
    "split": lambda ds: ds.split([0.5, 0.5])[0],
    "zip": lambda ds: Dataset.zip(ds, NUMBERS),
    "auto_shard": lambda ds: ds.enumerate().auto_shard(2, 0),
    "distribute": lambda ds: ds.enumerate().distribute(2),
}


@pytest.mark.parametrize("name", COUNTERS)
@pytest.mark.parametrize(("word", "make"), [("batch", NUMBERS.batch), ("weights", mix)])
def test_a_change_upstream_of_a_stage_that_goes_by_place_is_refused(name, word, make):
    _, state = state_after(COUNTERS[name](make(4)), 0)
    with pytest.raises(StateError, match="by place"):
        COUNTERS[name](make(6)).open(state=state, allow=[word, "repeats"])


@pytest.mark.parametrize(
    "build",
    [
        lambda n: NUMBERS.take(n).repeat(2).shard(2, 0),
        lambda n: NUMBERS.take(n).shuffle(99, seed=0).data_parallel(1, 0, num_partitions=2),
    ],
)
def test_a_longer_take_is_refused_where_it_moves_elements(build):
    _, state = state_after(build(9), 2)
    with pytest.raises(StateError, match="by place"):
        build(20).open(state=state, allow=["take", "repeats"])


def test_a_longer_take_may_stand_upstream_of_a_shard():
    first, state = state_after(NUMBERS.take(9).shard(2, 1), 2)
    rest = NUMBERS.take(20).shard(2, 1).open(state=state, allow=["take"])
    assert [*first, *rest] == list(range(1, 20, 2))


def test_the_inputs_of_a_zip_may_change_alike():
    def pairs(size):
        return Dataset.zip(NUMBERS.batch(size), NUMBERS.map(int).batch(size))

    first, state = state_after(pairs(4), 2)
    left, right = np.hstack([*first, *pairs(6).open(state=state, allow=["batch"])]).tolist()
    assert left == right == list(range(60))


def test_elements_are_repeated_only_if_that_is_allowed():
    first, state = state_after(mix(4).shuffle(9, seed=0), 30)
    changed = mix(6).shuffle(9, seed=0)
    with pytest.raises(StateError, match="add 'repeats'"):
        changed.open(state=state, allow=["weights"])
    rest = changed.open(state=state, allow=["weights", "repeats"])
    assert {*first, *rest} == set(range(120))


ONE_PASS = {
    "closure": lambda rows: Dataset.range(1).flat_map(lambda _: Dataset.from_iterable(rows)),
    "wrapped": lambda rows: Dataset.range(1).flat_map(lambda _: (x for _, x in enumerate(rows))),
    "element": lambda rows: Dataset.from_iterable([rows]).flat_map(lambda given: given),
}


@pytest.mark.parametrize("name", ONE_PASS)
def test_an_inner_iterator_that_outlives_its_element_has_no_state(name):
    with pytest.raises(StateError, match="cannot be read again"):
        state_after(ONE_PASS[name](iter(range(9))), 1)


def test_an_iterator_that_is_made_for_each_element_has_one():
    ticks = iter(range(99))
    ds = Dataset.range(1).flat_map(lambda _: (next(ticks), iter("abc"))[1])
    assert list(ds.open(state=state_after(ds, 1)[1])) == ["b", "c"]
