"""Reading and writing through fsspec, against an S3-compatible server on loopback."""

import pytest

import aiodata as ad
from aiodata._processes.pool import POOL
from tests.connectors import import_isolated
from tests.kit import read, through_json

pytestmark = [
    pytest.mark.isolated,
    pytest.mark.filterwarnings("default::ResourceWarning", "default::DeprecationWarning"),
]

RECORDS = [b"%04d" % number * 500 for number in range(900)]


@pytest.fixture(scope="module")
def options():
    s3fs = import_isolated("s3fs")
    server = import_isolated("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        url = "http://{}:{}".format(*server.get_host_and_port())
        options = {"key": "test", "secret": "test", "endpoint_url": url}
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield options
    finally:
        POOL.retire_idle()
        server.stop()


async def write(url, options):
    records = ad.Dataset.from_iterable(RECORDS)
    return await records.write_tfrecord(url, num_shards=3, storage_options=options)


@pytest.mark.parametrize("name", ["plain", "packed.gz"])
async def test_shards_are_written_read_and_resumed(options, name):
    paths = await write(f"s3://bucket/{name}", options)
    dataset = ad.read_tfrecord(paths, num_parallel_reads=3, storage_options=options)
    async with dataset.open() as stream:
        before = [await anext(stream) for _ in range(700)]
    assert before + await read(dataset, through_json(stream.state())) == RECORDS


@pytest.mark.parametrize("sharding", ["static", "dynamic"])
async def test_workers_read_what_a_pattern_matches(options, sharding):
    await write("s3://bucket/train/part", options)
    dataset = ad.read_tfrecord("s3://bucket/train/part-*", storage_options=options)
    assert sorted(await dataset.distribute(2, sharding=sharding).to_list()) == RECORDS


def test_a_pattern_with_no_match_is_shown(options):
    with pytest.raises((FileNotFoundError, ad.InvalidArgumentError), match="absent-"):
        ad.read_tfrecord("s3://bucket/absent-*", storage_options=options)
