"""Ranks stay in one epoch, whatever else one of them reads."""

import pytest

from aiodata import Dataset, InvalidArgumentError


def shuffled():
    return Dataset.from_indexable(range(40), shuffle=True, seed=0)


RANKS = {
    "data_parallel": lambda rank: shuffled().data_parallel(2, rank, num_partitions=2),
    "shard": lambda rank: Dataset.range(40).shuffle(40, seed=0).shard(2, rank),
    "auto_shard": lambda rank: shuffled().take(40).auto_shard(2, rank),
    "inner": lambda rank: Dataset.range(1).flat_map(lambda _: shuffled()).shard(2, rank),
}
PEEKS = {"next": lambda ds: next(iter(ds)), "take": lambda ds: list(ds.take(1))}


@pytest.mark.parametrize("peek", PEEKS)
@pytest.mark.parametrize("name", RANKS)
def test_after_a_peek_a_rank_must_be_told_its_epoch(name, peek):
    first, second = map(RANKS[name], range(2))
    PEEKS[peek](first)
    with pytest.raises(InvalidArgumentError, match=r"open\(epoch=n\)"):
        iter(first)
    assert sorted([*first.open(epoch=0), *second]) == list(range(40))
    assert sorted([*first, *second]) == list(range(40))


def test_a_peek_is_harmless_where_the_cut_comes_before_the_draws():
    for ds in (shuffled(), shuffled().auto_shard(2, 0), Dataset.range(40).shard(2, 0).shuffle(9)):
        next(iter(ds))
        assert ds.open().epoch == 1


def test_a_validation_run_does_not_move_the_epoch_of_training():
    rows = Dataset.range(40)
    order = rows.shuffle(40, seed=0)
    for epoch in range(3):
        with order.shard(2, 0).batch(4).open() as stream:  # derived anew each time
            assert stream.epoch == epoch and len(list(stream)) == 5
        for validation in (rows.batch(4), rows.shard(2, 0), order.take(5)):
            list(validation)


def test_shards_of_one_dataset_are_in_one_epoch():
    rows = shuffled()
    for _ in range(2):
        assert sorted([*rows.shard(2, 0), *rows.shard(2, 1)]) == list(range(40))
