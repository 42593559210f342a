"""The pipelines and destinations of `kafka_soak`."""

import asyncio
import sqlite3
import sys
from collections.abc import Hashable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path

import aiodata as ad
from aiodata.connectors import postgres, sqlite
from aiodata.connectors.kafka import Message, TopicSink, TopicSource
from benchmarks.fixtures.kafka import Cluster, KafkaBroker
from benchmarks.fixtures.postgres import PostgresServer
from benchmarks.fixtures.waiting import PATIENCE

PARTITIONS = 6  # message n is in partition n % 6
USERS, BURST = 10 * PARTITIONS, 10  # message n is of user n % 60, who sends ten for each window
MAX_WAIT = 0.1
QUERY = "SELECT number, copy FROM rows"


class Case:
    """A message gives up to three rows, through an unordered map and a `flat_map`.

    `rows` and `store` run in the consumers, which know the destination only as `where`.
    """

    is_exact = True

    def message(self, number: int) -> bytes:
        return b"%d" % number

    def rows(self, messages: ad.Dataset) -> ad.Dataset:
        async def enrich(message: Message) -> int:
            await asyncio.sleep(message.offset % 5 / 200)  # so that messages finish out of order
            return int(message.value)

        def split(number: int) -> list[dict]:
            return [{"number": number, "copy": copy} for copy in range(number // PARTITIONS % 4)]

        return messages.map(enrich, 32, deterministic=False).flat_map(split)

    def expect(self, messages: int) -> Iterable[Hashable]:
        """What `read` must give after that many messages."""
        return ((n, copy) for n in range(messages) for copy in range(n // PARTITIONS % 4))

    def prepare(self, broker: KafkaBroker, folder: Path, stack: ExitStack) -> str:
        """Make the destination, and return where it is."""
        return str(folder / "rows")

    async def store(self, stream: ad.Stream, where: str, config: dict) -> None:
        raise NotImplementedError

    def restart(self, broker: KafkaBroker) -> None:
        broker.close()
        broker.start()

    def read(self, where: str) -> Iterable[Hashable]:
        raise NotImplementedError


class Files(Case):
    async def store(self, stream, where, config):
        await stream.write(ad.FileSink(where, "parquet", max_wait=MAX_WAIT, partition_by="copy"))

    def read(self, where):
        import pyarrow.parquet

        table = pyarrow.parquet.read_table(where)
        return zip(table["number"].to_pylist(), table["copy"].to_pylist(), strict=True)


class SQLite(Case):
    async def store(self, stream, where, config):
        await stream.write(sqlite.TableSink(where, "rows", max_wait=MAX_WAIT))

    def read(self, where):
        with closing(sqlite3.connect(where)) as database:
            return database.execute(QUERY).fetchall()


class Postgres(Case):
    def prepare(self, broker, folder, stack):
        self._server = stack.enter_context(closing(PostgresServer()))
        return self._server.create_database()

    async def store(self, stream, where, config):
        await stream.write(postgres.TableSink(where, "rows", max_wait=MAX_WAIT))

    def restart(self, broker):
        self._server.restart()

    def read(self, where):
        import asyncpg

        async def fetch():
            connection = await asyncpg.connect(where)
            try:
                return list(map(tuple, await connection.fetch(QUERY)))
            finally:
                await connection.close()

        return asyncio.run(fetch())


class Topic(Case):
    def rows(self, messages):
        return super().rows(messages).map(lambda row: (str(row["number"]), str(row["copy"])))

    def prepare(self, broker, folder, stack):
        self._cluster: Cluster = broker
        return broker.create_topic()

    async def store(self, stream, where, config):
        await stream.write(TopicSink(config, where, max_wait=MAX_WAIT))

    def read(self, where):
        source = TopicSource(self._cluster.config(), where, partitions="all", stop="end")
        return ad.Dataset.from_source(source).map(lambda m: (int(m.key), int(m.value)))


class ForEach(SQLite):
    """No sink, so delivery is at least once."""

    is_exact = False

    def rows(self, messages):
        return super().rows(messages).batch(500, max_wait=MAX_WAIT, collate=list)

    async def store(self, stream, where, config):
        def insert(rows: list[dict]) -> None:
            with closing(sqlite3.connect(where, timeout=PATIENCE)) as database, database:
                database.execute("CREATE TABLE IF NOT EXISTS rows (number, copy)")
                database.executemany("INSERT INTO rows VALUES (:number, :copy)", rows)

        await stream.for_each(lambda rows: asyncio.to_thread(insert, rows))


class Windowed(Case):
    """A row has the sum and the count of the numbers in one window."""

    window: ad.Tumbling | ad.Sessions = ad.Tumbling(2 * BURST)

    def rows(self, messages):
        windows = messages.map(lambda message: int(message.value)).reduce_by_window(
            (0, 0),
            lambda value, number: (value[0] + number, value[1] + 1),
            merge=lambda earlier, later: (earlier[0] + later[0], earlier[1] + later[1]),
            window=self.window,
            key=lambda number: number % USERS,
            time=lambda number: number // USERS + number // USERS // BURST * BURST,
            on_late=lambda number: sys.exit(f"message {number} was late"),
        )
        return windows.map(lambda window: {"number": window.value[0], "copy": window.value[1]})

    def expect(self, messages):
        """A window stays open until its partition has had a message of the next."""
        size = USERS * BURST
        for start in range(0, messages, size):
            for user in range(USERS):
                if start + size + user % PARTITIONS < messages:
                    yield sum(range(start + user, start + size, USERS)), BURST


class WindowsInTopic(Topic, Windowed):
    pass


class SessionsInPostgres(Postgres, Windowed):
    window = ad.Sessions(3)


CASES: dict[str, type[Case]] = {
    "files": Files,
    "sqlite": SQLite,
    "postgres": Postgres,
    "topic": Topic,
    "windows": WindowsInTopic,
    "sessions": SessionsInPostgres,
    "for_each": ForEach,
}
