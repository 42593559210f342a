"""Sinks and followers, against an S3-compatible server on loopback."""

import asyncio
import itertools
import random
import subprocess
import sys

import pytest

import aiodata as ad
from aiodata._io.store import ObjectStore
from tests.connectors.test_s3 import another_client, options, pytestmark  # noqa: F401
from tests.kit import Broken, read, through_json
from tests.sinks.folders import READERS, held_at, numbers_in, rows, write
from tests.sinks.test_group import fail_at_every_request, through_faults


@pytest.fixture
def s3(options):  # noqa: F811
    return {"storage_options": options}


def unfinished(s3, folder):
    return [path for path in another_client(*s3.values()).find(folder) if path.endswith(".tmp")]


@pytest.mark.parametrize("format", READERS)
def test_each_format_is_read_back(s3, format):
    folder = f"s3://bucket/formats/{format}"
    paths = write(rows(5, format), folder, format, rows_per_file=3, compression="gzip", **s3)
    assert numbers_in(paths, format, **s3) == numbers_in(folder, format, **s3) == list(range(5))
    assert unfinished(s3, folder) == []


def test_a_file_that_is_uploaded_in_parts(s3):
    records = [random.Random(n).randbytes(1 << 20) for n in range(12)]
    in_parts = {"storage_options": {**s3["storage_options"], "default_block_size": 5 << 20}}
    paths = write(ad.Dataset.from_iterable(records), "s3://bucket/large", "tfrecord", **in_parts)
    assert list(ad.read_tfrecord(paths, **s3)) == records


class Killed(BaseException):
    pass


def test_a_kill_at_every_request(s3):
    """From the chosen request on, the writer can change nothing, and so cleans nothing up."""
    client = another_client(*s3.values())
    for step in itertools.count():
        folder, calls = f"s3://bucket/killed/{step}", itertools.count()

        def dying(real, step=step, calls=calls):
            def call(*arguments, **keywords):
                if next(calls) >= step:
                    raise Killed
                return real(*arguments, **keywords)

            return call

        with pytest.MonkeyPatch.context() as patch:
            for name in ("open", "create", "move", "remove"):
                patch.setattr(ObjectStore, name, dying(getattr(ObjectStore, name)))
            try:
                write(rows(3), folder, rows_per_file=2, **s3)
                break
            except Killed:
                client.invalidate_cache()
        seen = {path: client.modified(path) for path in client.glob(f"{folder}/part-*")}
        assert numbers_in(write(rows(3), folder, rows_per_file=2, **s3), **s3) == [0, 1, 2]
        client.invalidate_cache()
        assert {path: client.modified(path) for path in seen} == seen
        assert (len(client.glob(f"{folder}/part-*")), unfinished(s3, folder)) == (2, [])
    assert step > 8


KILLED = """
import asyncio, signal, sys, aiodata as ad
from aiodata._io.store import ObjectStore

ObjectStore.move = lambda *_: signal.raise_signal(9)
options = {"key": "test", "secret": "test", "endpoint_url": sys.argv[1]}
sink = ad.FileSink("s3://bucket/sigkill", "jsonl", rows_per_file=2, storage_options=options)
asyncio.run(ad.Dataset.range(5).map(lambda n: {"n": n}).write(sink))
"""


def test_sigkill_between_the_manifest_and_the_name(s3):
    command = [sys.executable, "-c", KILLED, s3["storage_options"]["endpoint_url"]]
    assert subprocess.run(command).returncode == -9
    paths = write(rows(5), "s3://bucket/sigkill", **s3)
    assert [numbers_in([path], **s3) for path in paths] == [[0, 1], [2, 3, 4]]


def test_of_two_writers_the_older_fails_and_a_follower_resumes(s3):
    async def main():
        folder, released = "s3://bucket/rivals", asyncio.Event()
        sink = ad.FileSink(folder, "jsonl", rows_per_file=2, **s3)
        followed = ad.read_jsonl(ad.Dataset.follow_files(folder, writers=1, **s3), **s3)
        older = asyncio.create_task(held_at(3, released).write(sink))
        async with followed.open() as stream:
            first = await anext(stream)
        await held_at(None, released).write(sink)
        released.set()
        with pytest.raises(ad.AiodataError, match="in use"):
            await older
        rest = await read(followed, through_json(stream.state()))
        assert [first, *rest] == [{"n": n} for n in range(7)]

    asyncio.run(main())
    assert numbers_in("s3://bucket/rivals", **s3) == list(range(7))
    assert unfinished(s3, "s3://bucket/rivals") == []


def test_a_failure_leaves_no_object(s3):
    def row(n):
        if n == 3:
            raise Broken
        return {"n": n}

    with pytest.raises(Broken):
        write(ad.Dataset.range(5).map(row), "s3://bucket/failed", rows_per_file=2, **s3)
    assert numbers_in("s3://bucket/failed", **s3) == [0, 1]
    assert unfinished(s3, "s3://bucket/failed") == []


def test_no_bucket_is_created(s3):
    with pytest.raises(FileNotFoundError):
        write(rows(1), "s3://misspelt/events", **s3)
    assert not another_client(*s3.values()).exists("misspelt")


def test_a_group_stores_each_row_once(s3, monkeypatch):
    asyncio.run(through_faults("s3://bucket/group", 60, monkeypatch, **s3))


def test_a_lost_reply_at_each_step_of_a_commit(s3, monkeypatch):
    failing = fail_at_every_request("s3://bucket/steps", ObjectStore, "after", monkeypatch, **s3)
    assert asyncio.run(failing) >= 8


def test_the_values_of_partitions_stay_text(s3):
    rows = [{"key": text, "n": n} for n, text in enumerate(["../a", "%2F", "a b+c?#", "", None])]
    write(ad.Dataset.from_iterable(rows), "s3://bucket/keys", "parquet", partition_by="key", **s3)
    assert sorted(ad.read_parquet("s3://bucket/keys", **s3), key=lambda row: row["n"]) == rows
