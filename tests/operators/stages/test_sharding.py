import asyncio
from collections import Counter

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, read_text_lines
from tests.kit import atoms, read


@pytest.fixture
def files(tmp_path):
    for number in range(10):
        (tmp_path / f"{number}.txt").write_text("".join(f"{number}-{i}\n" for i in range(4)))
    return str(tmp_path / "*.txt")


def records(numbers, times=1):
    return Counter({f"{number}-{i}": times for number in numbers for i in range(4)})


@pytest.mark.parametrize(("count", "index"), [(2, 0), (3, 2), (10, 7)])
async def test_each_shard_gets_its_own_files(files, count, index):
    ds = (
        Dataset.list_files(files)
        .flat_map(read_text_lines)
        .prefetch(3)
        .shuffle(9)
        .repeat(5)
        .batch(6)
    )
    shards = [await read(ds.auto_shard(count, number)) for number in range(count)]
    assert atoms(shards) == records(range(10), 5)
    first_lap, got = records(range(index, 10, count)), [x for batch in shards[index] for x in batch]
    assert Counter(got[: len(first_lap)]) == first_lap


async def test_through_zip_and_concatenate(files):
    lines = read_text_lines(files)
    pairs = await read(Dataset.zip(lines, lines.map(str.upper)).auto_shard(5, 1))
    assert pairs == [[line, line] for line in records([1, 6])]
    assert atoms(await read(lines.concatenate(lines).auto_shard(5, 1))) == records([1, 6], 2)


PLANS = {
    "few files": lambda f: Dataset.list_files(f).flat_map(read_text_lines),
    "few files, read in parallel": lambda f: read_text_lines(f, num_parallel_reads=3).shuffle(5),
    "take": lambda _: Dataset.range(99).shuffle(9, seed=0).skip(3).take(50),
    "take of an endless input": lambda _: Dataset.range(24).repeat().take(48),
    "a constant": lambda _: Dataset.from_tensors(1).repeat(30),
    "enumerate": lambda _: (
        Dataset.range(40).filter(lambda x: x % 3).enumerate().map(lambda i, x: i * x)
    ),
    "a zip of unlike inputs": lambda f: Dataset.zip(read_text_lines(f), Dataset.counter()).map(str),
    "an indexable": lambda _: Dataset.from_indexable(range(50), shuffle=True),
    "a sample": lambda _: Dataset.sample_from_datasets([Dataset.range(30), Dataset.range(30, 60)]),
}


@pytest.mark.parametrize("name", PLANS)
async def test_the_shards_make_up_the_whole_and_none_is_empty(files, name):
    # Each rank builds its own pipeline, and so draws its own seeds.
    count = 12 if name != "few files" and "parallel" not in name else 0
    if not count:
        files, count = files.replace("*", "[01]"), 3
    shards = [await read(PLANS[name](files).auto_shard(count, index)) for index in range(count)]
    assert all(shards)
    assert atoms(shards) == atoms(await read(PLANS[name](files)))


async def test_shards_keep_their_own_cache_files(tmp_path):
    ds = Dataset.range(6).cache(tmp_path / "cache")
    assert [await read(ds.auto_shard(2, i % 2)) for i in range(4)] == [[0, 2, 4], [1, 3, 5]] * 2


async def test_shards_draw_different_numbers():
    ds = Dataset.range(8).random_map(lambda _, rng: rng.random(), seed=0)
    assert not np.intersect1d(await read(ds.auto_shard(2, 0)), await read(ds.auto_shard(2, 1))).size


UNSEEDED = {
    "shuffle": lambda seed: Dataset.range(9).shuffle(3, seed).batch(2),
    "resample": lambda seed: Dataset.range(9).rejection_resample(bool, [0.5, 0.5], seed=seed),
    "filter of draws": lambda seed: Dataset.range(9).random_map(max, seed).filter(bool),
    "weights": lambda seed: Dataset.sample_from_datasets(
        [Dataset.range(9)] * 2, Dataset.from_tensors([1, 1]).repeat(), seed
    ),
}


@pytest.mark.parametrize("name", UNSEEDED)
def test_a_shard_of_an_order_with_no_seed_is_refused(name):
    build = UNSEEDED[name]
    for cut in (
        Dataset.shard,
        lambda ds, *shard, **named: ds.enumerate().auto_shard(*shard, **named),
    ):
        with pytest.raises(InvalidArgumentError, match="has no seed"):
            cut(build(None), 2, 0)
        cut(build(0), 2, 0)
        cut(build(None), 2, 0, may_overlap=True)


async def test_draws_that_move_no_element_need_no_seed():
    drawn = Dataset.zip(Dataset.range(8).random_map(lambda x, _: x), Dataset.random())
    assert [x for x, _ in await read(drawn.shard(2, 1))] == [1, 3, 5, 7]


async def test_shards_of_one_object_may_share_its_seeds():
    ds = Dataset.range(9).shuffle(9).take(9)
    shards = [await read(ds.auto_shard(2, index, seeds_shared=True)) for index in range(2)]
    assert atoms(shards) == atoms(list(range(9)))


@pytest.mark.parametrize(
    ("remainder", "shards"), [("drop", [[0, 2], [1, 3]]), ("pad", [[0, 2, 4], [1, 3, 4]])]
)
async def test_ranks_take_equal_steps(remainder, shards):
    ranks = [Dataset.range(5).shard(2, index, remainder=remainder) for index in range(2)]
    assert [await read(rank) for rank in ranks] == shards
    assert len(ranks[0]) == len(ranks[1]) == len(shards[0])


@pytest.fixture
def uneven_pair(tmp_path):
    for name, rows in {"x0": "012", "x1": "3", "y0": "01", "y1": "23"}.items():
        (tmp_path / name).write_text("\n".join(rows))
    return [read_text_lines(f"{tmp_path}/{side}*") for side in "xy"]


async def test_pairs_of_files_of_unequal_lengths(uneven_pair):
    pairs = Dataset.zip(*uneven_pair)
    assert sorted(await read(pairs.auto_shard(2, 0)) + await read(pairs.auto_shard(2, 1))) == [
        [x, x] for x in "0123"
    ]
    assert await read(pairs.distribute(2)) == [[x, x] for x in "0123"]


async def test_pairs_of_concatenations_of_unknown_lengths():
    def joined(first):
        parts = [Dataset.from_generator(range, args=span) for span in [(first,), (first, 8)]]
        return parts[0].concatenate(parts[1])

    assert await read(Dataset.zip(joined(3), joined(4)).auto_shard(2, 1)) == [
        [x, x] for x in (1, 3, 5, 7)
    ]


async def test_each_input_of_a_zip_of_sources_maps_only_its_share():
    calls = []
    pairs = Dataset.zip(Dataset.range(8).map(calls.append), Dataset.counter())
    assert await read(pairs.auto_shard(4, 1)) == [[None, 1], [None, 5]]
    assert calls == [1, 5]


@pytest.mark.parametrize("join", [Dataset.zip, Dataset.merge, Dataset.concatenate])
def test_a_one_pass_source_cannot_be_used_twice(join):
    iterator = iter(range(8))
    once = Dataset.from_iterable(iterator)
    for other in (once.map(int), Dataset.from_iterable(iterator)):
        with pytest.raises(InvalidArgumentError, match="only once"):
            join(once, other)


def test_readers_may_compete_for_a_queue_but_not_for_pairs():
    messages = Dataset.from_queue(asyncio.Queue())
    Dataset.merge(messages, messages)
    with pytest.raises(InvalidArgumentError, match="only once"):
        Dataset.zip(messages, messages)


DRAWS = {
    "random_map": lambda ds: ds.random_map(lambda _, rng: int(rng.integers(1000)), 0),
    "shuffle": lambda ds: ds.shuffle(20, seed=0),
    "resample": lambda ds: ds.rejection_resample(lambda x: int(x % 4 == 0), [0.5, 0.5], seed=0),
    "mix": lambda ds: Dataset.sample_from_datasets([ds, ds.map(lambda x: -x)], seed=0),
    "inner": lambda ds: ds.flat_map(lambda _: Dataset.range(5).shuffle(5, seed=0)),
}


@pytest.mark.parametrize("name", DRAWS)
async def test_each_shard_has_draws_of_its_own(name):
    def twins(ds):  # both shards have the same elements
        return ds.map(lambda x: x // 2)

    whole, draw = Dataset.range(80), DRAWS[name]
    for cut in (
        lambda i: draw(twins(whole.shard(2, i))),
        lambda i: draw(twins(whole.shard(2, i, remainder="drop"))),
        lambda i: draw(twins(whole.auto_shard(2, i))),
        lambda i: draw(twins(whole)).auto_shard(2, i),
    ):
        assert await read(cut(0)) == await read(cut(0)) != await read(cut(1))
    assert await read(draw(whole.shard(1, 0))) == await read(draw(whole))


async def test_shards_agree_on_the_draws_upstream_of_an_inner_cut():
    ds = Dataset.range(1).flat_map(lambda _: Dataset.range(30).shuffle(30).take(20))
    assert len(set(await read(ds.distribute(2)))) == 20


def parting_inputs():
    numbers = Dataset.range(8)
    order, unordered = numbers.shuffle(8), numbers.map(int, 2, deterministic=False)
    return [
        [numbers.shard(2, index).shuffle(4, seed=0) for index in range(2)],
        [order.map(str).cache(), order],
        [order.repeat(), order],
        [unordered.map(str), unordered],
    ]


@pytest.mark.parametrize("inputs", parting_inputs())
def test_a_zip_whose_pairs_would_part_is_refused(inputs):
    with pytest.raises(InvalidArgumentError, match="zip first"):
        Dataset.zip(*inputs)
    Dataset.zip(*inputs, paired=False)


async def test_a_zip_of_two_readers_that_shuffle_is_refused(files):
    one, other = (read_text_lines(files.replace("*", n), shuffle=True, seed=0) for n in "01")
    with pytest.raises(InvalidArgumentError, match="zip first"):
        Dataset.zip(one, other)
    assert all(a == b for a, b in await read(Dataset.zip(one, one.map(str))))


async def test_a_zip_of_like_or_of_unrelated_orders_is_accepted():
    twice = Dataset.range(8).shuffle(8, seed=0).shard(2, 0).shuffle(4, seed=0).cache().repeat(2)
    assert all(a == b for a, b in await read(Dataset.zip(twice, twice.map(int)), epoch=1))
    few, many = (Dataset.range(size).shuffle(9, seed=0) for size in (3, 9))
    assert len(await read(Dataset.zip(few.repeat(), many))) == 9


async def test_a_shard_of_an_order_that_differs_between_processes_is_refused():
    for ds in (Dataset.from_iterable({"a", "b"}), Dataset.range(4).map(int, deterministic=False)):
        with pytest.raises(InvalidArgumentError, match="may differ between runs"):
            ds.shard(2, 0)
    inner = Dataset.range(1).flat_map(lambda _: Dataset.range(4).shuffle(4).take(3))
    for shard in (inner.shard(2, 0), inner.auto_shard(2, 0)):
        with pytest.raises(InvalidArgumentError, match="has no seed"):
            await read(shard)
