"""Under an endless `repeat`, every record is seen equally often, however the data is shared."""

import gzip
import json
import random
from collections import Counter
from functools import partial

import pytest

import aiodata as ad
from aiodata import Dataset
from tests.scale.ranks import ThreadWorkers, run_ranks

pytestmark = pytest.mark.filterwarnings("ignore:.*cannot be cut")


def with_data_parallel(rows, count):
    return [rows.data_parallel(1, 0, num_partitions=count)]


def with_auto_shard(rows, count):
    return [rows.auto_shard(count, index) for index in range(count)]


def with_distribute(rows, count):
    return [rows.distribute(count, on=ThreadWorkers())]


def with_both(rows, count):
    return [
        shard for half in with_auto_shard(rows, 2) for shard in with_auto_shard(half, count // 2)
    ]


WAYS = [with_data_parallel, with_auto_shard]
WAYS += [pytest.param(way, marks=pytest.mark.slow) for way in (with_distribute, with_both)]


def drawn(readers, count):
    return Counter(n for reader in readers for n in reader.take(count // len(readers)))


def skewed_corpus(folder, rng):
    """Files that differ in their number of records, and in the size of those."""
    suffix, count = rng.choice(["", ".gz"]), 0
    for number in range(rng.choice([1, 2, 5])):
        text, records = "x" * rng.choice([1, 30, 1000]), rng.choice([1, 3, 40])
        data = "".join(json.dumps([count + n, text]) + "\n" for n in range(records)).encode()
        (folder / f"{number}.jsonl{suffix}").write_bytes(gzip.compress(data) if suffix else data)
        count += records
    return count


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("seed", range(3))
def test_records_of_a_skewed_corpus(way, seed, tmp_path):
    rng = random.Random(f"{way.__name__} {seed}")
    count = skewed_corpus(tmp_path, rng)
    rows = ad.read_jsonl(tmp_path, **rng.choice([{}, {}, {"shuffle": True, "seed": 0}]))
    rows = rows.map(lambda row: row[0])
    rows = rows.shuffle(5, seed=0) if rng.random() < 0.5 else rows
    # Each of four partitions has time for the whole corpus twice, so the counts are exact.
    assert drawn(way(rows.repeat(), 4), 8 * count) == dict.fromkeys(range(count), 8)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("size", [1, 3, 5])
def test_a_source_that_does_not_go_evenly_into_the_partitions(way, size):
    assert drawn(way(Dataset.range(size).repeat(), 4), 8 * size) == dict.fromkeys(range(size), 8)


def uneven_shares(calls):
    """Six numbers, of which four partitions have four, two, none and none."""
    return Dataset.range(16).filter(lambda n: n % 4 == 0 or n in (1, 5)).map(partial(noted, calls))


def noted(calls, n):
    calls.append(n)
    return n


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kept", ["in memory", "in a file", "not, in a finite repeat"])
def test_uneven_shares_that_are_cached_or_repeated_many_times(way, kept, tmp_path):
    rows = uneven_shares(calls := [])
    rows = {
        "in memory": rows.cache().repeat(),
        "in a file": rows.cache(tmp_path / "cache").repeat(),
        "not, in a finite repeat": rows.repeat(100),
    }[kept]
    assert drawn(way(rows, 4), 48) == dict.fromkeys([0, 1, 4, 5, 8, 12], 8)
    assert kept != "in memory" or len(calls) <= 4 * 6


def test_cached_shares_resume_exactly_on_other_ranks():
    def build(world_size, rank):
        return uneven_shares([]).cache().repeat().data_parallel(world_size, rank, num_partitions=4)

    [whole], _ = run_ranks(build, 1, 60)
    _, states = run_ranks(build, 2, 18)
    assert all(state["exact"] for state in states)
    assert run_ranks(build, 1, 24, ad.merge_states(states))[0] == [whole[36:]]


def test_a_cache_keeps_one_share_if_asked_or_if_it_must():
    rows = uneven_shares([]).cache(per_shard=True).repeat()
    assert list(rows.auto_shard(4, 1).take(6)) == [1, 5] * 3
    with pytest.raises(ad.InvalidArgumentError, match="leave out per_shard"):
        list(rows.auto_shard(4, 2))
    once = Dataset.from_iterable(iter(range(5))).cache().repeat()
    assert list(once.auto_shard(2, 1).take(6)) == [1, 3] * 3


def test_caching_much_in_every_process_warns(monkeypatch):
    monkeypatch.setattr("aiodata._operators.stages.repeat._LARGE_CACHE", 1)
    with pytest.warns(RuntimeWarning, match="per_shard=True"):
        list(uneven_shares([]).cache().repeat().auto_shard(4, 0).take(6))


def test_short_records_get_their_share_from_the_first_lap(tmp_path):
    (tmp_path / "a").write_text("short\n" * 2000)
    (tmp_path / "b").write_text(("long" * 50 + "\n") * 2000)
    [rows] = with_data_parallel(ad.read_text_lines(tmp_path).repeat(), 2)
    assert drawn([rows], 4000)["short"] == pytest.approx(2000, rel=0.1)


@pytest.mark.parametrize("way", WAYS[:3])
@pytest.mark.parametrize("form", ["numbers", "file", "paths", "finite"])
def test_a_source_of_fewer_records_than_partitions_keeps_its_weight(way, form, tmp_path):
    (path := tmp_path / "small").write_text("0\n1\n")
    small = {
        "numbers": Dataset.range(2).repeat(),
        "file": ad.read_jsonl(path).repeat(),
        "paths": ad.read_jsonl(Dataset.list_files(path, seed=0).repeat()),
        "finite": Dataset.range(2).repeat(500),
    }[form]
    mix = Dataset.sample_from_datasets([Dataset.range(2, 98).repeat(), small], [0.8, 0.2], seed=0)
    counts = drawn(way(mix, 4), 400)
    assert [counts[0], counts[1]] == pytest.approx([40, 40], rel=0.4)


def test_the_partitions_that_share_a_small_source_are_at_different_records():
    [rows] = with_data_parallel(Dataset.range(70).repeat(), 100)
    assert all(max(Counter(batch.tolist()).values()) <= 3 for batch in rows.batch(100).take(3))


def test_a_finite_repeat_knows_the_length_of_each_rank():
    for rank in range(4):
        rows = Dataset.range(5).repeat(6).data_parallel(4, rank, num_partitions=4)
        assert len(rows) == len(list(rows)) in (7, 8)


def test_later_laps_resume_on_other_ranks(tmp_path):
    (tmp_path / "small").write_text("0\n1\n2\n")

    def build(world_size, rank):
        rows = ad.read_jsonl(tmp_path).repeat()
        return rows.data_parallel(world_size, rank, num_partitions=4)

    [whole], _ = run_ranks(build, 1, 32)
    _, states = run_ranks(build, 4, 5)
    assert run_ranks(build, 1, 12, ad.merge_states(states))[0] == [whole[20:]]


def test_a_dataset_of_weights_counts_the_draws_of_all_partitions():
    schedule = Dataset.counter().map(lambda n: [1, 0] if n < 40 else [1, 1])
    sources = [Dataset.from_tensors(name).repeat() for name in "ab"]
    mix = Dataset.sample_from_datasets(sources, schedule, seed=0)

    def build(world_size, rank):
        return mix.data_parallel(world_size, rank, num_partitions=4)

    [whole], _ = run_ranks(build, 1, 80)
    assert set(whole[:40]) == {"a"} and "b" in whole[40:48]
    assert len({tuple(whole[40 + number :: 4]) for number in range(4)}) == 4
    _, states = run_ranks(build, 2, 16)
    assert run_ranks(build, 1, 48, ad.merge_states(states))[0] == [whole[32:]]


def test_workers_claim_the_files_of_a_repeated_shard(tmp_path):
    (tmp_path / "data").write_text("0\n1\n2\n3\n")
    shard = ad.read_jsonl(tmp_path).repeat().auto_shard(2, 1)
    assert set(shard.distribute(2, on=ThreadWorkers(), sharding="dynamic").take(8)) <= {0, 1, 2, 3}
