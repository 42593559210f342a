"""Sinks of a real Kafka broker and a real Redis server, killed while they publish."""

import asyncio
import json
import subprocess
import sys
from functools import cache

import pyarrow.parquet as pq
import pytest
import redis.asyncio as redis

import aiodata as ad
from aiodata.connectors.redis import StreamSource
from tests.connectors.kafka.members import PROTOCOLS, Topic, until
from tests.sinks.folders import numbers_in, published, unfinished

NEVER = 3600
ALL = [0, 1, 2, 3]
KILLED = """
import asyncio, itertools, json, os, signal, sys
import confluent_kafka, pyarrow.compute, pyarrow.parquet, redis.asyncio
import aiodata as ad
from aiodata.connectors.kafka import TopicSource
from aiodata.connectors.redis import StreamSource

def rows(address, *where, **options):
    if isinstance(address, dict):
        messages = ad.Dataset.from_source(TopicSource(address, *where, **options))
        return messages.map(lambda message: {"n": int(message.value)})
    messages = ad.Dataset.from_source(StreamSource(redis.asyncio.from_url(address), *where))
    return messages.map(lambda message: {"n": int(message.fields[b"n"])})

pyarrow.array([0])  # which makes its slow imports, once for all writers
folder, rows_per_file, steps, source, options = json.load(sys.stdin)
for step in steps:
    if not os.fork():
        calls, fsync = itertools.count(), os.fsync
        os.fsync = lambda fd: fsync(fd) if next(calls) != step else signal.raise_signal(9)
        sink = ad.FileSink(folder, "parquet", rows_per_file=rows_per_file, max_wait=3600)
        asyncio.run(rows(*source, **options).write(sink))
    print(os.waitstatus_to_exitcode(os.wait()[1]))
"""


def write_and_kill(folder, rows_per_file, steps, *source, **options):
    """Start a writer for each of `steps`, and kill it at that sync. A file takes five."""
    job = json.dumps([str(folder), rows_per_file, list(steps), source, options])
    done = subprocess.run([sys.executable, "-c", KILLED], input=job, capture_output=True, text=True)
    assert done.stdout.split() == ["-9"] * len(steps), done.stderr


async def write_the_rest(rows, count, folder, **options):
    """Drain once the numbers up to `count` are in the folder or on their way."""
    sink = ad.FileSink(folder, "parquet", max_wait=NEVER, **options)

    @cache  # asked at the first message, when the writer has recovered its last file
    def missing():
        return set(range(count)).difference(stored(folder))

    def note(number):
        missing().discard(number)
        if not missing():
            stream.drain()
        return {"n": number}

    stream = rows(note).open(state=sink.state())
    await stream.write(sink)


def stored(folder):
    return pq.read_table(folder)["n"].to_pylist()


def from_topic(topic, **options):
    return lambda note: topic.messages(**options).map(lambda message: note(int(message.value)))


@pytest.mark.kafka
def test_fixed_partitions_give_each_message_once_through_ten_kills(kafka, tmp_path):
    topic = Topic(kafka, kafka.create_topic())
    topic.send(range(200_000))
    config = kafka.config(topic.group, **topic.settings)
    write_and_kill(tmp_path, 5000, range(12, 22), config, topic.name, partitions=ALL)
    assert 100_000 < len(stored(tmp_path)) < 200_000
    asyncio.run(write_the_rest(from_topic(topic, partitions=ALL), 200_000, tmp_path))
    numbers = stored(tmp_path)
    assert sorted(numbers, key=lambda n: n % 4) == sorted(range(200_000), key=lambda n: n % 4)
    assert (topic.committed(), unfinished(tmp_path)) == ([50_000] * 4, [])


@pytest.mark.kafka
def test_a_group_gives_each_message_once_through_kills(kafka, tmp_path):
    quick = {"session_timeout_ms": 1000, **PROTOCOLS["eager"]}
    topic = Topic(kafka, kafka.create_topic(), **quick)
    topic.send(range(4000))
    config = kafka.config(topic.group, **topic.settings)
    write_and_kill(tmp_path, 300, [21, 23, 24], config, topic.name)
    asyncio.run(write_the_rest(from_topic(topic), 4000, tmp_path))
    assert sorted(stored(tmp_path)) == list(range(4000))


@pytest.mark.kafka
@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_a_revoke_publishes_the_open_file_so_that_no_row_repeats(kafka, tmp_path, protocol):
    topic, seen = Topic(kafka, kafka.create_topic(), **PROTOCOLS[protocol]), set()

    def join(group):
        rows = topic.numbers(revoke_timeout=60).map(lambda n: seen.add(n) or {"n": n})
        stream = rows.open()
        group.create_task(stream.write(ad.FileSink(tmp_path, "jsonl", max_wait=NEVER)))
        return stream

    async def main():
        async with asyncio.TaskGroup() as group:
            topic.send(range(100))
            first = join(group)
            await until(lambda: len(seen) == 100)
            assert (published(tmp_path), topic.committed()) == ([], [0] * 4)
            second = join(group)
            await until(lambda: topic.committed() == [25] * 4)
            assert sorted(await asyncio.to_thread(numbers_in, tmp_path)) == list(range(100))
            topic.send(range(100, 200))
            await until(lambda: len(seen) == 200)
            first.drain()
            second.drain()

    asyncio.run(main())
    assert (sorted(numbers_in(tmp_path)), topic.committed()) == (list(range(200)), [50] * 4)


@pytest.mark.slow
def test_redis_gives_each_message_once_through_kills(redis_server, tmp_path):
    where = ("events", "group", "consumer")

    async def main():
        async with redis.from_url(redis_server.url) as client:
            async with client.pipeline() as sending:
                for n in range(2000):
                    sending.xadd("events", {"n": n})
                await sending.execute()
            write_and_kill(tmp_path, 100, range(15, 20), redis_server.url, *where)
            messages = ad.Dataset.from_source(StreamSource(client, *where))
            await write_the_rest(
                lambda note: messages.map(lambda message: note(int(message.fields[b"n"]))),
                2000,
                tmp_path,
            )
            assert (await client.xpending("events", "group"))["pending"] == 0

    asyncio.run(main())
    assert (sorted(stored(tmp_path)), unfinished(tmp_path)) == (list(range(2000)), [])
