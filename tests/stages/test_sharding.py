from collections import Counter

import numpy as np
import pytest

from aiodata import Dataset, read_text_lines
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
    assert atoms(await read(ds.auto_shard(count, index))) == records(range(index, 10, count), 5)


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


def test_a_shard_after_a_shuffle_with_no_seed_warns(files):
    for ds in (Dataset.range(9).shuffle(3), Dataset.list_files(files)):
        with pytest.warns(RuntimeWarning, match="overlap"):
            ds.batch(2).shard(2, 0)
    Dataset.range(9).shuffle(3, seed=0).shard(2, 0)


@pytest.mark.parametrize(
    ("remainder", "shards"), [("drop", [[0, 2], [1, 3]]), ("pad", [[0, 2, 4], [1, 3, 4]])]
)
async def test_ranks_take_equal_steps(remainder, shards):
    ranks = [Dataset.range(5).shard(2, index, remainder=remainder) for index in range(2)]
    assert [await read(rank) for rank in ranks] == shards
    assert len(ranks[0]) == len(ranks[1]) == len(shards[0])
