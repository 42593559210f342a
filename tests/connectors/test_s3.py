"""Reading and writing through fsspec, against an S3-compatible server on loopback."""

from urllib.request import urlopen

import pytest

import aiodata as ad
from aiodata._core.processes.pool import POOL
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
    url = "http://{}:{}".format(*server.get_host_and_port())
    try:
        options = {"key": "test", "secret": "test", "endpoint_url": url}
        s3fs.S3FileSystem(**options).mkdir("bucket")
        yield options
    finally:
        POOL.retire_idle()
        # All servers of a process share their buckets.
        urlopen(f"{url}/moto-api/reset", b"").close()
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


async def test_writing_creates_no_bucket(options):
    with pytest.raises(FileNotFoundError):
        await write("s3://misspelt/train/part", options)
    assert not another_client(options).exists("misspelt")


def another_client(options):
    return import_isolated("s3fs").S3FileSystem(**options, skip_instance_cache=True)


@pytest.mark.parametrize("tail", ["", "/", "/*.txt", "/**/*.txt"])
def test_listings_and_sizes_are_fresh(options, tail):
    folder, other = f"s3://bucket/fresh{len(tail)}", another_client(options)
    other.pipe({f"{folder}/a.txt": b"1\n", f"{folder}/_SUCCESS": b"x", f"{folder}/.b.txt": b"x"})
    before = ad.read_text_lines(folder + tail, storage_options=options)
    other.pipe({f"{folder}/a.txt": b"1\n2\n", f"{folder}/b.txt": b"3\n"})
    assert list(before) == ["1", "2"]
    assert list(ad.read_text_lines(folder + tail, storage_options=options)) == ["1", "2", "3"]


def test_a_restore_refuses_an_object_of_the_same_size(options):
    url, other = "s3://bucket/replaced.txt", another_client(options)
    other.pipe_file(url, b"1\n2\n")
    dataset = ad.read_text_lines(url, storage_options=options)
    with dataset.open() as stream:
        next(stream)
    other.pipe_file(url, b"3\n4\n")
    state = stream.state()
    with pytest.raises(ad.StateError, match="has changed"), dataset.open(state=state) as restored:
        next(restored)
