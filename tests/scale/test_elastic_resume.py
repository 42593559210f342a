"""Random pipelines give the same global batches, whatever ranks they stop and go on with."""

import random
from collections import Counter

import pytest

import aiodata as ad
from aiodata import Dataset
from tests.scale.ranks import ThreadWorkers, global_batches, run_ranks

PARTITIONS = 8


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uneven")
    for name, numbers in enumerate([range(1000, 1100), range(1100, 1110), range(1110, 1150)]):
        (folder / f"{name}.txt").write_text("".join(f"{number}\n" for number in numbers))
    return str(folder / "*.txt")


def random_source(rng, files):
    seed, size = rng.randrange(9), rng.randrange(100, 140)
    return rng.choice(
        [
            lambda: Dataset.range(size),
            lambda: Dataset.range(size + 9).skip(9).shuffle(size, seed),
            lambda: Dataset.from_indexable(list(range(size)), shuffle=True, seed=seed),
            lambda: Dataset.range(2).flat_map(lambda x: Dataset.range(60 * x, 60 * x + 60)),
            lambda: ad.read_text_lines(files).map(int),
            lambda: ad.read_text_lines(Dataset.list_files(files, seed=seed)).map(int),
        ]
    )()


def random_stage(rng, ds):
    seed, size = rng.randrange(9), rng.randrange(2, 6)
    return rng.choice(
        [
            lambda: ds.filter(lambda x: x * 7919 % 11 != size),
            lambda: ds.map(lambda x: x + 1, rng.choice([None, 2])),
            lambda: ds.shuffle(size, seed),
            lambda: ds.random_map(lambda x, draws: x + 2000 * int(draws.integers(9)), seed),
            lambda: ds.flat_map(lambda x: Dataset.range(x, x + 1 + x % 3).shuffle(3)),
            lambda: ds.batch(size).unbatch().map(int),
            lambda: ds.scan(
                0, lambda total, x: (total + 1, x + 50_000 * (total % 3)), per_shard=True
            ),
            lambda: Dataset.zip(ds, ds.map(lambda x: -x)).map(lambda x, y: 2 * x + y),
            lambda: ds.prefetch(size),
        ]
    )()


def random_rows(seed, files, endless):
    rng = random.Random(seed)
    parts = []
    for _ in range(rng.randint(1, 2)):
        ds = random_source(rng, files)
        ds = ds.filter(lambda x: x % 13) if rng.random() < 0.3 else ds
        parts.append(ds.repeat() if endless else ds)
    ds = Dataset.sample_from_datasets(parts, seed=seed) if len(parts) > 1 else parts[0]
    for _ in range(rng.randint(0, 3)):
        ds = random_stage(rng, ds)
    if rng.random() < 0.4:
        documents = ds.map(lambda x: [x] * (1 + x % 5))
        ds = documents.pack(6, keep_whole=rng.random() < 0.5, num_bins=3)
        ds = ds.map(lambda row: tuple(row["input_ids"].tolist()))
    return ds.map(lambda x: str(x))


def partitioned(rows, world_size, rank, workers):
    options = {"num_partitions": PARTITIONS, "num_workers": workers, "on": ThreadWorkers()}
    return rows.data_parallel(world_size, rank, **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(16))
def test_global_batches_are_those_of_an_unbroken_run_on_one_rank(seed, files):
    rng, workers, rounds = random.Random(seed), 0, 1 + seed % 2

    def build(world_size, rank):
        rows = partitioned(random_rows(seed, files, endless=True), world_size, rank, workers)
        return rows.batch(rounds * PARTITIONS // world_size, collate=list).take(14).prefetch(2)

    [unbroken], _ = run_ranks(build, 1)
    batches, state = [], None
    for world_size, steps in [(4, rng.randrange(6)), (2, rng.randrange(6)), (8, None)]:
        workers = rng.choice([0, 0, 1, 3]) if world_size < 8 else 0
        outputs, states = run_ranks(build, world_size, steps, state)
        batches += global_batches(outputs)
        state = ad.merge_states(rng.sample(states, world_size))
        assert state["exact"]
    order = list if rounds == 1 else sorted  # of several rounds, each rank has its own in a row
    assert list(map(order, batches)) == list(map(order, unbroken)) and len(batches) == 14


@pytest.mark.parametrize("seed", range(100, 110))
def test_ranks_that_stop_anywhere_lose_and_repeat_nothing(seed, files):
    rng, workers = random.Random(seed), 0

    def build(world_size, rank):
        return partitioned(random_rows(seed, files, endless=False), world_size, rank, workers)

    [unbroken], _ = run_ranks(build, 1)
    seen, state = Counter(), None
    for world_size in rng.sample([1, 2, 4], 3):
        workers = rng.choice([0, 2])
        steps = [rng.randrange(20) for _ in range(world_size)]
        outputs, states = run_ranks(build, world_size, steps, state)
        seen.update(element for output in outputs for element in output)
        state = ad.merge_states(states)
    [rest], _ = run_ranks(build, 1, None, state)
    assert seen + Counter(rest) == Counter(unbroken)
