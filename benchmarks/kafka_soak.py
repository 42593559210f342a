"""Messages through a real Kafka, while three consumers are killed and the broker restarts.

    python -m benchmarks.kafka_soak [--messages 1000000] [--kills 10]

It exits with 1 unless every message is stored and committed.
"""

import argparse
import asyncio
import sqlite3
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NamedTuple

import uvloop

import aiodata as ad
from aiodata.connectors.kafka import Message, TopicSource
from benchmarks.fixtures.kafka import Cluster, KafkaBroker
from benchmarks.fixtures.process import ConsumerProcess
from benchmarks.fixtures.waiting import PATIENCE, wait_until

GROUP, CONSUMERS, PARTITIONS = "store", 3, 6


async def consume(address: str, topic: str, database: str) -> None:
    """Store the number in each message, and count how often it came."""

    async def enrich(message: Message) -> tuple[int]:
        await asyncio.sleep(message.offset % 3 / 1000)  # so that messages finish out of order
        return (int(message.value),)

    def store(rows: list[tuple[int]]) -> None:
        with db:
            db.executemany(
                "INSERT INTO stored VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1", rows
            )

    config = Cluster(address).config(GROUP, group_protocol="consumer", reconnect_backoff_max_ms=500)
    with closing(sqlite3.connect(database, timeout=PATIENCE)) as db:
        db.execute("PRAGMA synchronous = OFF")  # only processes die here, and not the machine
        await (
            ad.Dataset.from_source(TopicSource(config, topic))
            .map(enrich, num_parallel_calls=128, deterministic=False)
            .batch(500, max_wait=0.05, collate=list)
            .for_each(store)
        )


def start_consumer(*arguments: object) -> ConsumerProcess:
    return ConsumerProcess("benchmarks.kafka_soak", lambda starts: list(arguments))


class Result(NamedTuple):
    stored: int
    missing: int
    uncommitted: int
    stored_again: int


def soak(broker: KafkaBroker, folder: Path, messages: int, kills: int) -> Result:
    """The messages are sent in rounds, each cut by a SIGKILL. The middle one is the broker's."""
    with ExitStack() as stack:
        topic, database = broker.create_topic(PARTITIONS), folder / "soak.db"
        db = stack.enter_context(closing(sqlite3.connect(database, timeout=PATIENCE)))
        db.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE stored (number INTEGER PRIMARY KEY, times)"
        )
        consumers = [
            stack.enter_context(closing(start_consumer(broker.address, topic, database)))
            for _ in range(CONSUMERS)
        ]

        def has_stored(numbers: range, count: int) -> bool:
            for consumer in consumers:
                consumer.check()
            query = "SELECT count(*) FROM stored WHERE number >= ? AND number < ?"
            return db.execute(query, (numbers.start, numbers.stop)).fetchone()[0] >= count

        def uncommitted() -> int:
            return messages - sum(broker.committed(GROUP, topic, PARTITIONS))

        rounds = kills + 1
        for turn in range(rounds):
            numbers = range(messages * turn // rounds, messages * (turn + 1) // rounds)
            broker.send(topic, (b"%d" % number for number in numbers), PARTITIONS)
            wait_until(partial(has_stored, numbers, len(numbers) // 3), "a third of a round", 0.1)
            victim = broker if turn == rounds // 2 else consumers[turn % CONSUMERS]
            victim.close()
            victim.start()
            wait_until(partial(has_stored, numbers, len(numbers)), "the rest of a round", 0.1)

        wait_until(lambda: not uncommitted(), "the last commits", 0.1)
        stored, times = db.execute("SELECT count(*), sum(times) FROM stored").fetchone()
        return Result(stored, messages - stored, uncommitted(), times - stored)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=1_000_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--consume", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.consume:
        uvloop.run(consume(*options.consume))
        return
    if not 0 <= options.kills < options.messages:
        parser.error("--kills must be at least 0, and below --messages")
    with tempfile.TemporaryDirectory() as folder, closing(KafkaBroker(Path(folder))) as broker:
        result = soak(broker, Path(folder), options.messages, options.kills)
    for name, value in result._asdict().items():
        print(f"{name.replace('_', ' ')}: {value}")
    sys.exit(1 if result.missing or result.uncommitted else 0)


if __name__ == "__main__":
    main()
