"""From a real broker into a real database, with each row once."""

import asyncio
import tempfile
import time
import uuid
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, closing, contextmanager, suppress
from operator import itemgetter
from pathlib import Path

from benchmarks.fixtures.shards import DATA
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload
from benchmarks.workloads.kafka import MAX_WAIT, USERS, WARM_UPS, config, parse

with suppress(ImportError):  # free-threaded Python has none, and needs only this workload's text
    import orjson

BATCH = 10_000
COLUMNS = {"id": "bigint", "user": "text", "price": "double precision", "page": "text"}
ADDRESS = DATA / "postgres-servers.txt"  # tells the contestants of the servers and the topic
JOB = Job(size=300_000, step=USERS, digest=tuple, checksum=lambda size: size)


@contextmanager
def servers(scale: float) -> Iterator[None]:
    """Start both, fill a topic, and warm them up."""
    from benchmarks.fixtures.kafka import KafkaBroker
    from benchmarks.fixtures.postgres import PostgresServer

    events = (
        {"id": n, "user": f"user-{n % USERS}", "price": n / 100, "page": f"/items/{n}"}
        for n in range(Trial(JOB, scale).size)
    )
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(KafkaBroker(Path(folder))) as kafka,
        closing(PostgresServer()) as postgres,
    ):
        topic = kafka.create_topic()
        kafka.send(topic, map(orjson.dumps, events))
        DATA.mkdir(exist_ok=True)
        ADDRESS.write_text(f"{kafka.address} {topic} {postgres.create_database()}")
        for _ in range(WARM_UPS):
            asyncio.run(hand_written(Trial(JOB, scale)))
        yield


workload = Workload(
    "A new group reads JSON events from 4 partitions of a real, warmed broker, and copies them "
    "into a PostgreSQL table of four columns, with its offsets in the same transaction. Both use "
    "asyncpg, and the time runs from connecting to closing. The hand-written loop commits up to "
    "10,000 rows at a time. It checks no value, and fences no consumer that was paused.",
    [Target("aiodata", ["hand-written COPY"], at_least=0.7)],
    jobs=[JOB],
    service=servers,
)


@asynccontextmanager
async def timed(trial: Trial) -> AsyncIterator[tuple[dict, str, str, str]]:
    """Gives a client's settings, the topic, the DSN and a new table, whose rows it then counts."""
    import asyncpg

    address, topic, dsn = ADDRESS.read_text().split()
    table, connection = f"t{uuid.uuid4().hex}", await asyncpg.connect(dsn)
    columns = ", ".join(f'"{name}" {kind}' for name, kind in COLUMNS.items())
    await connection.execute(
        f"CREATE TABLE {table} ({columns});"
        f"CREATE TABLE {table}_offsets (partition integer PRIMARY KEY, next bigint); CHECKPOINT"
    )
    trial.start()
    yield config(address, table), topic, dsn, table
    trial.figure = trial.size / (time.perf_counter() - trial.started)
    trial.add(await connection.fetchrow(f"SELECT count(*), count(DISTINCT id) FROM {table}"))
    await connection.execute(f"DROP TABLE {table}")
    await connection.close()


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad
    from aiodata.connectors.kafka import TopicSource
    from aiodata.connectors.postgres import TableSink

    async with timed(trial) as (settings, topic, dsn, table):
        messages = ad.Dataset.from_source(TopicSource(settings, topic)).take(trial.size)
        await messages.map(parse).write(TableSink(dsn, table))


@workload.contestant("hand-written COPY", "reference")
async def hand_written(trial: Trial):
    import asyncpg
    from confluent_kafka import Consumer

    def seek(consumer, partitions):
        for partition in partitions:
            partition.offset = offsets.get(partition.partition, partition.offset)
        consumer.assign(partitions)

    async with timed(trial) as (settings, topic, dsn, table):
        connection, values, left = await asyncpg.connect(dsn), itemgetter(*COLUMNS), trial.size
        offsets = dict(await connection.fetch(f"SELECT * FROM {table}_offsets"))
        save = (
            f"INSERT INTO {table}_offsets VALUES ($1, $2) "
            "ON CONFLICT (partition) DO UPDATE SET next = $2"
        )
        with closing(Consumer(settings)) as consumer:
            consumer.subscribe([topic], on_assign=seek)
            while left:
                if messages := consumer.consume(min(BATCH, left), MAX_WAIT):
                    rows = [values(orjson.loads(message.value())) for message in messages]
                    offsets |= {message.partition(): message.offset() + 1 for message in messages}
                    async with connection.transaction():
                        await connection.copy_records_to_table(table, records=rows)
                        await connection.executemany(save, offsets.items())
                    left -= len(rows)
        await connection.close()
