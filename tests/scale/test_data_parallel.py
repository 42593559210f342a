"""What `data_parallel` and `merge_states` refuse, and what a rank's partitions share."""

import asyncio
import os
import threading

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from tests.scale.ranks import global_batches, run_ranks


def numbers(world_size, rank, size=64, partitions=4):
    return Dataset.range(size).data_parallel(world_size, rank, num_partitions=partitions)


def test_a_rank_yields_its_part_of_each_round():
    outputs, _ = run_ranks(lambda *rank: numbers(*rank, size=10), 2)
    assert outputs == [[0, 1, 4, 5, 8, 9], [2, 3, 6, 7]]
    assert [len(numbers(2, rank, size=10)) for rank in range(2)] == [6, 4]


@pytest.mark.parametrize("width", [2, 2048])
def test_rows_of_arrays_go_in_rounds_whatever_their_size(width):
    table = np.arange(10 * width).reshape(10, width)
    rows = Dataset.from_tensor_slices({"x": table}).data_parallel(1, 0, num_partitions=4)
    assert np.array_equal(np.concatenate([batch["x"] for batch in rows.batch(3)]), table)


def test_no_rank_does_the_work_of_another():
    calls = []
    rows = Dataset.from_indexable(range(40), shuffle=True, seed=0).map(
        lambda x: calls.append(x) or x
    )
    own = list(rows.data_parallel(4, 1, num_partitions=8))
    assert sorted(calls) == sorted(own) and len(own) == 10


@pytest.mark.parametrize(
    ("upstream", "message"),
    [
        (lambda: Dataset.range(9).shuffle(3), "pass it a seed"),
        (lambda: Dataset.range(9).random_map(lambda x, rng: x), "pass it a seed"),
        (lambda: Dataset.range(9).enumerate(), "needs all of its input"),
        (lambda: Dataset.range(9).filter(bool).take(4), "needs all of its input"),
        (lambda: Dataset.from_iterable(iter([1])), "only once"),
        (lambda: Dataset.from_iterable({"a", "b"}), "fixed order"),
        (lambda: Dataset.range(0).repeat(), "no element"),
        (lambda: Dataset.range(9).distribute(2), "num_workers"),
        (lambda: Dataset.range(9).shuffle(9, seed=0).cache().repeat(), "shuffle after the cache"),
    ],
)
def test_what_cannot_be_upstream_is_refused(upstream, message):
    with pytest.raises(ad.InvalidArgumentError, match=message):
        upstream().data_parallel(2, 0, num_partitions=2)


@pytest.mark.parametrize(
    "follow",
    [
        lambda ds: ds.shuffle(2, seed=0),
        lambda ds: ds.repeat(),
        lambda ds: ds.skip(1),
        lambda ds: ds.map(str, 2, deterministic=False),
        lambda ds: ds.random_map(lambda x, rng: x, seed=0),
        lambda ds: ds.batch(2).unbatch(),
        lambda ds: ds.concatenate(ds),
        lambda ds: ds.auto_shard(2, 0),
        lambda ds: ds.data_parallel(1, 0, num_partitions=1),
    ],
)
def test_what_cannot_be_merged_may_not_follow(follow):
    with pytest.raises(ad.InvalidArgumentError, match="data_parallel"):
        follow(numbers(2, 0))


def test_world_size_must_divide_the_partitions():
    with pytest.raises(ad.InvalidArgumentError, match="must divide"):
        numbers(3, 0)


def test_states_that_do_not_belong_together_are_refused():
    _, (first, second) = run_ranks(numbers, 2, 3)
    _, (_, later) = run_ranks(numbers, 2, 3, epoch=1)
    _, (_, other) = run_ranks(lambda *rank: numbers(*rank, size=65), 2, 3)
    for states, message in [
        ([first], "rank 1 of 2 is missing"),
        ([first, first, second], "rank 0 of 2 is there 2 times"),
        ([first, later], "epoch"),
        ([first, other], "another pipeline"),
        ([ad.merge_states([first, second])], "merged already"),
        ([Dataset.range(3).open().state()], "data_parallel"),
    ]:
        with pytest.raises(ad.StateError, match=message):
            ad.merge_states(states)
    with pytest.raises(ad.StateError, match="merge_states"):
        numbers(2, 1).open(state=first)
    with pytest.raises(ad.StateError, match="num_partitions"):
        numbers(2, 0, partitions=8).open(state=ad.merge_states([first, second]))


def test_allow_names_what_may_change_and_sources_go_on():
    def build(weights, size, steps):
        mix = Dataset.sample_from_datasets([Dataset.counter(), Dataset.counter(-1, -1)], weights, 0)
        rows = mix.data_parallel(1, 0, num_partitions=2)
        return lambda *_: rows.batch(size, collate=list).take(steps)

    before, [state] = run_ranks(build([1, 1], 4, 5), 1)
    changed = build([1, 0], 6, 8)
    for missing in (words := {"take", "batch", "weights"}):
        with pytest.raises(ad.StateError, match=f"allow=..{missing}"):
            run_ranks(changed, 1, None, state, allow=words - {missing})
    after, _ = run_ranks(changed, 1, None, state, allow=words)
    assert [len(batch) for batch in after[0]] == [6] * 3 and min(map(min, after[0])) > 0
    seen = [x for batch in global_batches(before) + global_batches(after) for x in batch if x >= 0]
    for partition in range(2):
        own = [x for x in seen if x % 2 == partition]
        assert own == list(range(partition, 2 * len(own), 2))


@pytest.mark.skipif(not os.path.exists("/proc/self/fd"), reason="Linux lists the open files")
def test_threads_and_open_files_are_bounded_for_the_rank(tmp_path):
    (tmp_path / "lines").write_text(("x" * 999 + "\n") * 10_000)
    rows = ad.read_text_lines(tmp_path / "lines").map(len, 3)
    threads, files = threading.active_count(), len(os.listdir("/proc/self/fd"))
    with rows.data_parallel(1, 0, num_partitions=128).open(memory_limit=1 << 20) as stream:
        assert [next(stream) for _ in range(256)] == [999] * 256
        assert threading.active_count() - threads < 64
        assert len(os.listdir("/proc/self/fd")) - files < 32


async def test_the_partitions_of_a_rank_share_the_calls_of_a_map():
    running = most = 0

    async def call(x):
        nonlocal running, most
        most = max(most, running := running + 1)
        await asyncio.sleep(0)
        running -= 1
        return x

    rows = Dataset.range(400).map(call, 3).data_parallel(1, 0, num_partitions=16)
    assert await rows.to_list() == list(range(400)) and most == 3


def test_the_partitions_of_a_rank_share_the_processes_of_a_map():
    rows = Dataset.range(32).map(lambda x: (x, os.getpid()), 2, executor="process").repeat(2)
    values, processes = zip(*rows.data_parallel(1, 0, num_partitions=8), strict=True)
    assert list(values) == [*range(32)] * 2 and len(set(processes)) <= 2
