import os
from collections import Counter

import pytest

import aiodata as ad
from aiodata._core.processes.pool import POOL
from aiodata.recipes import streaming_files_dataset
from tests.kit import assert_resumed, read, read_with_states
from tests.scale.test_distribute import ThreadWorkers

LINES = [f"{file}-{line}" for file in range(3) for line in range(7)]


@pytest.fixture(scope="module", autouse=True)
def leave_no_processes():
    yield
    POOL.retire_idle()


@pytest.fixture
def texts(tmp_path):
    for file in range(3):
        (tmp_path / f"{file}.txt").write_text("\n".join(LINES[7 * file : 7 * file + 7]))
    return str(tmp_path / "*.txt")


async def test_tfrecords_come_singly_and_for_ever_by_default(tmp_path):
    records = [line.encode() for line in LINES]
    paths = await ad.Dataset.from_iterable(records).write_tfrecord(tmp_path / "a", num_shards=3)
    dataset = streaming_files_dataset(paths)
    assert Counter(await dataset.take(21 * 15).to_list()) == Counter(records * 15)


async def test_a_reader_runs_in_another_process(texts):
    def reader(path):
        return ad.read_text_lines(path).map(lambda line: (os.getpid(), line))

    pids, lines = zip(*await streaming_files_dataset(texts, reader, 2).to_list(), strict=True)
    assert Counter(lines) == Counter(LINES * 2)
    assert len(set(pids)) == 1 and os.getpid() not in pids


@pytest.mark.parametrize("transfer", [0, 4])
async def test_the_order_is_that_of_the_files_with_no_shuffle(texts, transfer):
    dataset = streaming_files_dataset(texts, "text", 1, 0, 1, transfer, False, ThreadWorkers())
    async with dataset.open() as stream:
        assert [line async for line in stream] == LINES
    [crossed] = [stage.elements for stage in stream.stats().stages if stage.name == "distribute"]
    assert crossed == (6 if transfer else 21)


async def test_file_names_are_shuffled_in_each_epoch(texts):
    paths = ad.Dataset.list_files(texts, shuffle=False)
    dataset = streaming_files_dataset(paths, "text", 30, num_parallel_reads=1, on=ThreadWorkers())
    assert set((await dataset.to_list())[::21]) == {"0-0", "1-0", "2-0"}


@pytest.mark.parametrize("sloppy", [False, True])
async def test_a_restore_loses_nothing(texts, sloppy):
    dataset = streaming_files_dataset(
        texts, "text", 1, batch_transfer_size=4, sloppy=sloppy, on=ThreadWorkers()
    )
    lines, states = await read_with_states(dataset)
    for k in range(0, 22, 3):
        assert sloppy or states[k]["exact"]
        rest = await read(dataset, states[k])
        assert_resumed(lines[:k], states[k], rest, lines, ordered=not sloppy)


@pytest.mark.parametrize(
    "options",
    [
        {"filetype": "csv"},
        {"filetype": 3},
        {"num_epochs": 0},
        {"filename_shuffle_buffer_size": -1},
        {"num_parallel_reads": 0},
        {"batch_transfer_size": 1.5},
    ],
    ids=str,
)
def test_a_bad_argument_is_named(texts, options):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(options))):
        streaming_files_dataset(texts, **options)
