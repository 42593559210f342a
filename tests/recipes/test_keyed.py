from collections import Counter

import numpy as np
import pytest

import aiodata as ad
from aiodata.recipes import (
    parallel_read,
    read_batch_examples,
    read_keyed_batch_examples,
    single_pass_read,
)
from tests.kit import read
from tests.readers.files import FORMATS, compress, payload, read_across_resumes

TFRECORD = FORMATS["tfrecord"]


@pytest.fixture
def files(tmp_path):
    return TFRECORD.shards(tmp_path, range(7), range(7, 14), range(14, 21))


@pytest.fixture
def pairs(files):
    return [[f"{files[n // 7]}:{n % 7}", payload(n)] for n in range(21)]


@pytest.mark.parametrize("shuffle", [False, True])
async def test_parallel_read_gives_each_pair_once(files, pairs, shuffle):
    options = {"num_readers": 5, "shuffle": shuffle, "capacity": 8, "min_after_dequeue": 4}
    got = await read_across_resumes(lambda: parallel_read(files, ad.read_tfrecord, 1, **options))
    assert sorted(got) == pairs
    assert Counter(key.rpartition(":")[0] for key, _ in got) == dict.fromkeys(map(str, files), 7)
    in_turn = [pairs[7 * file + index] for index in range(7) for file in range(3)]
    assert (got != in_turn) == shuffle


async def test_parallel_read_epochs(files, pairs, tmp_path):
    assert sorted(await read(parallel_read(files, ad.read_tfrecord, 2))) == sorted(pairs * 2)
    assert len(await read(parallel_read(files, ad.read_tfrecord).take(100))) == 100
    assert await read(parallel_read(TFRECORD.shards(tmp_path, []), ad.read_tfrecord)) == []


async def test_single_pass_read_is_in_order(files, pairs, tmp_path):
    for path in files:
        compress(path, "zlib")
    dataset = single_pass_read(tmp_path / "part@3", ad.read_tfrecord, {"compression": "zlib"})
    assert await read_across_resumes(lambda: dataset) == pairs


async def test_a_reader_is_any_function_to_a_dataset(files):
    def reader(path, count):
        return ad.Dataset.range(count).map(lambda n: (n, "a tuple"))

    assert await read(single_pass_read(files[0], reader, {"count": 1})) == [
        [f"{files[0]}:0", [0, "a tuple"]]
    ]
    with pytest.raises(ad.InvalidArgumentError, match="reader must be a function"):
        single_pass_read(files, "tfrecord")
    with pytest.raises(ad.InvalidArgumentError, match="reader must return a Dataset"):
        await read(single_pass_read(files, len))


async def test_unrandomized_files_are_sorted_and_the_short_batch_is_kept(files, pairs):
    batches = await read_across_resumes(
        lambda: read_keyed_batch_examples(files[::-1], 8, ad.read_tfrecord, False, num_epochs=2)
    )
    assert [len(keys) for keys, _ in batches] == [8] * 5 + [2]
    assert [list(pair) for batch in batches for pair in zip(*batch, strict=True)] == pairs * 2


async def test_threads_take_read_batch_size_records_in_turn(files):
    options = {"num_threads": 2, "read_batch_size": 3, "parse_fn": int}
    dataset = read_batch_examples(files, 9, ad.read_tfrecord, False, **options)
    assert await read(dataset.take(1)) == [[0, 1, 2, 7, 8, 9, 3, 4, 5]]


def parse(record):
    return {"n": int(record), "pair": np.full(2, int(record))}


async def parse_later(record):
    return parse(record)


@pytest.mark.parametrize("parse_fn", [parse, parse_later])
@pytest.mark.parametrize("num_threads", [1, 3])
async def test_parsed_dicts_stay_with_their_keys(files, pairs, parse_fn, num_threads):
    options = {"queue_capacity": 16, "num_threads": num_threads, "parse_fn": parse_fn}
    batches = await read_across_resumes(
        lambda: read_keyed_batch_examples(files, 4, ad.read_tfrecord, num_epochs=1, **options)
    )
    assert sorted(n for _, examples in batches for n in examples["n"]) == list(range(21))
    for keys, examples in batches:
        assert keys == [pairs[n][0] for n in examples["n"]]
        assert examples["pair"] == [[n, n] for n in examples["n"]]


@pytest.mark.parametrize(("capacity", "kept_back"), [(50, 20), (35, 10)])
async def test_shuffling_keeps_back_part_of_the_capacity(tmp_path, capacity, kept_back):
    files = TFRECORD.shards(tmp_path, range(3000))
    options = {"num_epochs": 1, "queue_capacity": capacity, "parse_fn": int}
    batches = await read(read_batch_examples(files, 10, ad.read_tfrecord, **options))
    assert (np.concatenate(batches) - np.arange(3000)).max() == kept_back


@pytest.mark.parametrize(
    "bad",
    [
        {"batch_size": 0},
        {"batch_size": 11},
        {"queue_capacity": 0},
        {"num_threads": 0},
        {"read_batch_size": -1},
        {"num_epochs": 0},
    ],
    ids=str,
)
def test_batch_examples_check_their_arguments(files, bad):
    options = {"batch_size": 2, "queue_capacity": 10, **bad}
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(bad))):
        read_batch_examples(files, reader=ad.read_tfrecord, **options)


def test_no_files(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match=r"no file matches .*\*\.tfrecord"):
        read_keyed_batch_examples(tmp_path / "*.tfrecord", 2, ad.read_tfrecord)
    with pytest.raises(ad.InvalidArgumentError, match="the list of files is empty"):
        parallel_read([], ad.read_tfrecord)
