"""Following a folder while it grows."""

import asyncio
import os
import shutil

import pytest

import aiodata as ad
from tests.broker import Broker
from tests.kit import nothing_left, read, read_with_states
from tests.sinks.folders import ELEMENTS, READERS, manifests, published, rows, until, write

follow = ad.Dataset.follow_files


async def land(folder, count, format="jsonl", writer="0"):
    """Publish the rows up to `count`, and stop as a service does, without finishing."""
    broker = Broker(range(count), endless=True)
    sink = ad.FileSink(folder, format, max_wait=3600, writer=writer)
    stream = ad.Dataset.from_source(broker).map(ELEMENTS[format]).open(state=sink.state())
    writing = asyncio.create_task(stream.write(sink))
    await until(broker.polling.is_set)
    stream.drain()
    return await writing


@pytest.mark.parametrize(
    ("format", "options"),
    [
        ("parquet", {}),
        ("jsonl", {"num_parallel_reads": 3}),
        ("tar", {"num_parallel_reads": ad.AUTOTUNE}),
        ("tfrecord", {"num_parallel_reads": 3, "deterministic": False}),
    ],
)
def test_rows_come_through_without_a_later_file(tmp_path, format, options):
    async def main():
        dataset = READERS[format](follow(tmp_path / "not yet", writers=1), **options)
        async with nothing_left(), dataset.prefetch(2).open() as stream:
            for start in (0, 3):
                first = asyncio.ensure_future(anext(stream))
                await land(tmp_path / "not yet", start + 3, format)
                got = [await first, await anext(stream), await anext(stream)]
                assert got == list(map(ELEMENTS[format], range(start, start + 3)))
            stream.drain()
            assert [element async for element in stream] == []

    asyncio.run(main())


@pytest.mark.parametrize("reads", [None, 3])
def test_one_writer_is_resumed_at_every_row(tmp_path, reads):
    write(rows(8), tmp_path, rows_per_file=3)
    dataset = ad.read_jsonl(follow(tmp_path, writers=1), num_parallel_reads=reads).shuffle(2, 0)
    elements, states = asyncio.run(read_with_states(dataset))
    assert sorted(row["n"] for row in elements) == list(range(8))
    for k, state in enumerate(states):
        assert state["exact"]
        assert asyncio.run(read(dataset, state)) == elements[k:]


async def test_a_restore_finds_what_was_published_meanwhile(tmp_path):
    dataset = ad.read_jsonl(follow(tmp_path, writers=1))
    await land(tmp_path, 3)
    async with dataset.open() as stream:
        await anext(stream)
        stream.drain()
        count = 1 + len([row async for row in stream])
    sink = ad.FileSink(tmp_path, "jsonl", max_wait=1)
    await ad.Dataset.from_source(Broker(range(5))).map(ELEMENTS["jsonl"]).write(sink)
    assert await read(dataset, stream.state()) == [{"n": n} for n in range(count, 5)]


def test_several_writers_keep_their_orders_and_a_restore_loses_nothing(tmp_path):
    own = [write(rows(4), tmp_path, rows_per_file=2, writer=name) for name in ("a", "a-1")]
    paths, states = asyncio.run(read_with_states(follow(tmp_path, writers=2)))
    assert [[path for path in paths if path in its] for its in own] == own
    for k, state in enumerate(states):
        assert sorted(asyncio.run(read(follow(tmp_path, writers=2), state))) == sorted(paths[k:])
    dataset = ad.read_jsonl(follow(tmp_path, writers=2), with_keys=True).map(lambda key, _: key)
    keys, states = asyncio.run(read_with_states(dataset))
    for k, state in enumerate(states):
        assert {*keys[:k], *asyncio.run(read(dataset, state))} == set(keys)
    with pytest.raises(ad.InvalidArgumentError, match="more than writers=1"):
        list(follow(tmp_path, writers=1))


def test_ranks_divide_the_files_whenever_they_see_them(tmp_path):
    write(rows(6), tmp_path, rows_per_file=1, writer="b")
    with follow(tmp_path, writers=2).auto_shard(2, 0).open() as early:
        first = [next(early) for _ in range(3)]
        write(rows(6), tmp_path, rows_per_file=1, writer="a")
        first += early
    second = list(follow(tmp_path, writers=2).auto_shard(2, 1))
    assert (len(first), sorted(first + second)) == (6, published(tmp_path))


@pytest.mark.parametrize("writers", [1, 2])
def test_partitions_divide_the_files(tmp_path, writers):
    for writer in range(writers):
        write(rows(12), tmp_path, rows_per_file=2, writer=writer)
    dataset = ad.read_jsonl(follow(tmp_path, writers=writers)).map(lambda row: row["n"])
    whole = sorted([*range(12)] * writers)
    ranks = [list(dataset.data_parallel(2, rank, num_partitions=2)) for rank in range(2)]
    assert sorted(ranks[0] + ranks[1]) == whole and len(ranks[0]) == len(ranks[1])
    if writers == 2:
        assert sorted(dataset.distribute(2)) == whole


def test_a_drain_at_every_row_loses_nothing(tmp_path):
    write(rows(7), tmp_path, rows_per_file=3)
    dataset = ad.read_jsonl(follow(tmp_path, writers=1)).prefetch(2)
    for count in range(8):
        with dataset.open() as stream:
            before = [next(stream) for _ in range(count)]
            stream.drain()
            before += stream
        assert before + list(dataset.open(state=stream.state())) == list(rows(7))


async def test_a_file_with_a_manifest_is_given_once_it_has_its_name(tmp_path, monkeypatch):
    def killed(*_):
        raise OSError

    sink = ad.FileSink(tmp_path, "jsonl")
    with monkeypatch.context() as patch, pytest.raises(OSError):
        patch.setattr(os, "rename", killed)
        await rows(3).write(sink)
    assert (len(manifests(tmp_path)), published(tmp_path)) == (2, [])
    looked, lexists = [], os.path.lexists
    monkeypatch.setattr(os.path, "lexists", lambda path: looked.append(path) or lexists(path))
    following = asyncio.create_task(ad.read_jsonl(follow(tmp_path, writers=1)).to_list())
    await until(lambda: len(looked) > 1)
    await rows(3).write(sink)
    assert await following == [{"n": n} for n in range(3)]


def test_a_missing_or_damaged_manifest_is_an_error(tmp_path):
    write(rows(3), tmp_path, rows_per_file=1)
    middle = manifests(tmp_path)[1]
    middle.write_bytes(manifests(tmp_path)[0].read_bytes())
    with pytest.raises(ad.DataLossError, match="damaged"):
        list(follow(tmp_path, writers=1))
    middle.unlink()
    with pytest.raises(ad.DataLossError, match="missing"):
        list(follow(tmp_path, writers=1))


def test_a_state_fits_a_moved_folder_and_not_one_written_anew(tmp_path):
    write(rows(3), tmp_path / "a", rows_per_file=1)
    with follow(tmp_path / "a", writers=1).open() as stream:
        next(stream)
    shutil.move(tmp_path / "a", tmp_path / "b")
    rest = follow(tmp_path / "b", writers=1).open(state=stream.state())
    assert list(rest) == published(tmp_path / "b")[1:]
    write(rows(3), tmp_path / "a", rows_per_file=1)
    with pytest.raises(ad.StateError, match="no longer holds"):
        list(follow(tmp_path / "a", writers=1).open(state=stream.state()))


@pytest.mark.parametrize("reads", [None, 3])
def test_old_files_may_be_deleted(tmp_path, reads):
    paths = write(rows(8), tmp_path, rows_per_file=2)
    dataset = ad.read_jsonl(follow(tmp_path, writers=1), num_parallel_reads=reads)
    elements, states = asyncio.run(read_with_states(dataset))
    for path in paths[:2]:
        os.remove(path)
    assert list(follow(tmp_path, writers=1)) == paths[2:]
    for k, state in enumerate(states):
        assert asyncio.run(read(dataset, state)) == elements[max(k, 4) :]


def test_a_step_of_several_files_is_resumed_and_divided(tmp_path):
    write(rows(9).map(lambda row: {**row, "key": row["n"] % 3}), tmp_path, partition_by="key")
    dataset = ad.read_jsonl(follow(tmp_path, writers=1))
    elements, states = asyncio.run(read_with_states(dataset))
    assert [row["n"] for row in elements] == [0, 3, 6, 1, 4, 7, 2, 5, 8]
    for k, state in enumerate(states):
        assert asyncio.run(read(dataset, state)) == elements[k:]
    shards = [list(follow(tmp_path, writers=1).auto_shard(3, rank)) for rank in range(3)]
    assert shards == [[path] for path in published(tmp_path)]


async def test_a_source_that_ended_and_went_on_is_followed_to_its_last_end(tmp_path):
    for count in (2, 5):
        messages = ad.Dataset.from_source(Broker(range(count))).map(ELEMENTS["jsonl"])
        await messages.write(ad.FileSink(tmp_path, "jsonl", max_wait=60))
    assert await read(ad.read_jsonl(follow(tmp_path, writers=1))) == [{"n": n} for n in range(5)]
