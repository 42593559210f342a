"""Messages through a real Redis, while the consumer is killed and the server restarts.

    python -m benchmarks.redis_soak [--messages 100000] [--kills 10]

It exits with 1 unless every message is stored and none is pending.
"""

import argparse
import asyncio
import random
import socket
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import ExitStack, aclosing, closing
from pathlib import Path
from typing import NamedTuple

import redis
import redis.asyncio
import uvloop
from redis.asyncio.retry import Retry
from redis.backoff import ConstantBackoff

import aiodata as ad
from aiodata.connectors.redis import Message, StreamSource
from benchmarks.fixtures.process import ConsumerProcess
from benchmarks.fixtures.waiting import HOST, PATIENCE, wait_until

STREAM, GROUP = "soak", "store"


class RedisServer:
    """A `redis-server` on a free port of loopback, with its append-only file in `folder`."""

    def __init__(self, folder: Path) -> None:
        with socket.create_server((HOST, 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://{HOST}:{self.port}"
        self._folder = folder
        self.start()

    def start(self) -> None:
        command = ["redis-server", "--bind", HOST, "--port", str(self.port), "--save", ""]
        command += ["--appendonly", "yes", "--appendfsync", "always"]
        self._process = subprocess.Popen(command, cwd=self._folder, stdout=subprocess.DEVNULL)
        wait_until(self._answers, "redis-server to start")

    def close(self) -> None:
        self._process.kill()
        self._process.wait()

    def _answers(self) -> bool:
        if self._process.poll() is not None:
            raise RuntimeError(f"redis-server exited with {self._process.returncode}")
        try:
            with redis.from_url(self.url) as client:
                return client.ping()
        except redis.ConnectionError:
            return False


async def consume(url: str, database: str, name: str) -> None:
    """Store the number in each message, and count how often it came."""

    async def enrich(message: Message) -> tuple[int]:
        await asyncio.sleep(random.random() / 500)  # so that messages finish out of order
        return (int(message.fields[b"number"]),)

    def store(rows: list[tuple[int]]) -> None:
        with db:
            db.executemany(
                "INSERT INTO stored VALUES (?, 1) ON CONFLICT DO UPDATE SET times = times + 1", rows
            )

    patience = Retry(ConstantBackoff(0.1), 10 * PATIENCE)
    client = redis.asyncio.from_url(url, retry=patience, retry_on_error=[redis.ConnectionError])
    with closing(sqlite3.connect(database)) as db:
        async with aclosing(client):
            await (
                ad.Dataset.from_source(StreamSource(client, STREAM, GROUP, name, claim_idle=0.5))
                .map(enrich, num_parallel_calls=32, deterministic=False)
                .batch(100, max_wait=0.05, collate=list)
                .for_each(store)
            )


def start_consumer(url: str, database: Path) -> ConsumerProcess:
    """Every second one has a new name, and must claim what was left."""
    return ConsumerProcess(
        "benchmarks.redis_soak", lambda starts: [url, database, f"consumer-{starts // 2}"]
    )


class Result(NamedTuple):
    stored: int
    missing: int
    pending: int
    stored_again: int
    pending_at_kills: list[int]


def soak(folder: Path, messages: int, kills: int) -> Result:
    """The messages are sent in rounds, each cut by a SIGKILL. The middle one is the server's."""
    with ExitStack() as stack:
        server = stack.enter_context(closing(RedisServer(folder)))
        client = stack.enter_context(redis.from_url(server.url))
        db = stack.enter_context(closing(sqlite3.connect(folder / "soak.db")))
        db.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE stored (number INTEGER PRIMARY KEY, times)"
        )
        consumer = stack.enter_context(closing(start_consumer(server.url, folder / "soak.db")))

        def stored() -> int:
            consumer.check()
            return db.execute("SELECT count(*) FROM stored").fetchone()[0]

        def pending() -> int:
            return client.xpending(STREAM, GROUP)["pending"]

        rounds, pending_at_kills = kills + 1, []
        for turn in range(rounds):
            numbers = range(messages * turn // rounds, messages * (turn + 1) // rounds)
            with client.pipeline() as sending:
                for number in numbers:
                    sending.xadd(STREAM, {"number": number})
                sending.execute()
            target = numbers[len(numbers) // 3]
            wait_until(lambda target=target: stored() > target, f"{target} messages")
            victim = server if turn == rounds // 2 else consumer
            victim.close()
            if victim is consumer:
                pending_at_kills.append(pending())
            else:
                client.connection_pool.disconnect()
            victim.start()

        wait_until(lambda: stored() >= messages and not pending(), "the last messages")
        times = dict(db.execute("SELECT number, times FROM stored"))
        missing = len(set(range(messages)) - times.keys())
        again = sum(times.values()) - len(times)
        return Result(len(times), missing, pending(), again, pending_at_kills)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--kills", type=int, default=10)
    parser.add_argument("--consume", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.consume:
        uvloop.run(consume(*options.consume))
        return
    if not 0 <= options.kills < options.messages:
        parser.error("--kills must be at least 0, and below --messages")
    with tempfile.TemporaryDirectory() as folder:
        result = soak(Path(folder), options.messages, options.kills)
    for name, value in result._asdict().items():
        print(f"{name.replace('_', ' ')}: {value}")
    sys.exit(1 if result.missing or result.pending else 0)


if __name__ == "__main__":
    main()
