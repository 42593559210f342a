import asyncio
import gzip
import os
import resource
import zlib

import pytest

import aiodata as ad
from tests.kit import Broken, failing_at, nothing_left
from tests.readers.files import SUFFIXES, payload

RECORDS = [b"", *map(payload, range(9))]
LARGE = bytes(1 << 20)


async def test_one_shard_is_the_path_itself(tmp_path):
    path = tmp_path / "new folder" / "data"
    assert await ad.Dataset.from_iterable(RECORDS).write_tfrecord(path) == [str(path)]
    assert await ad.read_tfrecord(path).to_list() == RECORDS
    assert await ad.read_tfrecord(f"{path}@1").to_list() == RECORDS


async def test_shards_take_the_records_in_turn(tmp_path):
    paths = await ad.Dataset.from_iterable(RECORDS).write_tfrecord(tmp_path / "a", num_shards=3)
    assert paths == [f"{tmp_path}/a-0000{index}-of-00003" for index in range(3)]
    for index, path in enumerate(paths):
        assert await ad.read_tfrecord(path).to_list() == RECORDS[index::3]
    assert await ad.read_tfrecord(tmp_path / "a@3", num_parallel_reads=3).to_list() == RECORDS


@pytest.mark.parametrize("method", SUFFIXES)
async def test_shards_are_compressed_by_the_suffix(tmp_path, method):
    path = tmp_path / f"a{SUFFIXES[method]}"
    paths = await ad.Dataset.from_iterable(RECORDS).write_tfrecord(path, num_shards=2)
    assert await ad.read_tfrecord(paths[1], compression=method).to_list() == RECORDS[1::2]
    assert await ad.read_tfrecord(f"{path}@2", num_parallel_reads=2).to_list() == RECORDS


@pytest.mark.parametrize(("method", "module"), [("gzip", gzip), ("zlib", zlib)])
async def test_compression_by_name_is_standard(tmp_path, method, module):
    await ad.Dataset.from_iterable(RECORDS).write_tfrecord(tmp_path / "plain")
    await ad.Dataset.from_iterable(RECORDS).write_tfrecord(tmp_path / "a", compression=method)
    assert module.decompress((tmp_path / "a").read_bytes()) == (tmp_path / "plain").read_bytes()


@pytest.mark.parametrize("name", ["a", "a.gz"])
async def test_an_empty_dataset_gives_files_without_records(tmp_path, name):
    paths = await ad.Dataset.range(0).write_tfrecord(tmp_path / name, num_shards=2)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert await ad.read_tfrecord(paths).to_list() == []


async def test_an_error_leaves_no_file(tmp_path):
    records = ad.Dataset.range(20).map(failing_at(19)).map(lambda _: LARGE)
    async with nothing_left():
        with pytest.raises(Broken):
            await records.write_tfrecord(tmp_path / "a", num_shards=2)
    assert os.listdir(tmp_path) == []


async def test_an_error_keeps_the_earlier_file(tmp_path):
    await ad.Dataset.from_iterable(RECORDS).write_tfrecord(tmp_path / "a")
    with pytest.raises(
        ad.InvalidArgumentError, match=r"element 20 is of type dict.*encode_example"
    ):
        await ad.Dataset.from_iterable([LARGE] * 20 + [{}]).write_tfrecord(tmp_path / "a")
    assert os.listdir(tmp_path) == ["a"]
    assert await ad.read_tfrecord(tmp_path / "a").to_list() == RECORDS


async def test_a_cancel_leaves_no_file(tmp_path):
    begun = asyncio.Event()

    async def stalling():
        while not os.listdir(tmp_path):
            yield LARGE
        begun.set()
        await asyncio.Event().wait()

    async with nothing_left():
        records = ad.Dataset.from_generator(stalling)
        writing = asyncio.create_task(records.write_tfrecord(tmp_path / "a", num_shards=2))
        await begun.wait()
        assert all(name.startswith(".") for name in os.listdir(tmp_path))
        writing.cancel()
        with pytest.raises(asyncio.CancelledError):
            await writing
    assert os.listdir(tmp_path) == []


async def test_bad_arguments(tmp_path):
    records = ad.Dataset.from_iterable(RECORDS)
    with pytest.raises(ad.InvalidArgumentError, match="num_shards"):
        await records.write_tfrecord(tmp_path / "a", num_shards=0)
    with pytest.raises(ad.InvalidArgumentError, match="infinite"):
        await records.repeat().write_tfrecord(tmp_path / "a")
    with pytest.raises(ad.InvalidArgumentError, match="not a regular file"):
        await records.write_tfrecord(tmp_path)
    assert os.listdir(tmp_path) == []


async def test_shards_may_outnumber_the_descriptors(tmp_path):
    records = [b"%d" % number for number in range(2048)]
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, limits[1]))
    try:
        dataset = ad.Dataset.from_iterable(records)
        paths = await dataset.write_tfrecord(tmp_path / "a", num_shards=1024)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert sorted(map(str, tmp_path.iterdir())) == paths
    assert await ad.read_tfrecord(paths[1023]).to_list() == records[1023::1024]
