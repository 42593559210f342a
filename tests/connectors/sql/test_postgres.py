"""PostgreSQL's types, outages, lost replies and stalled writers, on a real server."""

import asyncio
from contextlib import asynccontextmanager, suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from ipaddress import ip_address
from uuid import UUID

import asyncpg
import pytest

from aiodata import Dataset, FencedError, InvalidArgumentError
from aiodata.connectors.postgres import TableSink, TransactionSink, _database
from aiodata.testing import MemoryTopic, check_sink
from benchmarks.fixtures.waiting import HOST
from tests.connectors.sql.test_tables import all_of, numbers, sent, write

pytestmark = pytest.mark.postgres
NOON = datetime(2024, 1, 2, 12, tzinfo=UTC)
NAIVE = NOON.replace(tzinfo=None)

# A value that fits, what is read back, and values that do not fit.
TYPES = {
    "boolean": (True, True, [1, "t"]),
    "smallint": (-32768, -32768, [32768, True]),
    "real": (0.5, 0.5, [0.123456789, 1e300, 1e-300, 2**24 + 1]),
    "numeric(5, 2)": (0.1, Decimal("0.10"), [Decimal("0.001"), 1000, 0.1 + 0.2]),
    "numeric": (10**40, 10**40, ["1"]),
    "text": ("\\N", "\\N", ["a\0b", b"a"]),
    "varchar(2)": ("éé", "éé", ["ab ", "abc"]),
    "short": ("ab", "ab", ["ab "]),
    "bytea": (b"\0", b"\0", ["a"]),
    "timestamptz": ("2024-01-02T13:00+01:00", NOON, [NAIVE, 0, "2024-01-02T12:00:00.0000001Z"]),
    "timestamp(0)": (NAIVE, NAIVE, [NOON, NAIVE.replace(microsecond=1), NOON.date()]),
    "date": ("2024-01-02", date(2024, 1, 2), [NAIVE, "1/2/2024"]),
    "time": (time(1), time(1), [time(1, tzinfo=UTC)]),
    "interval": (timedelta(-1, 2, 3), timedelta(-1, 2, 3), [1]),
    "uuid": (str(UUID(int=1)), UUID(int=1), ["x", 1]),
    "jsonb": ({"a": ["\\u0000"]}, r'{"a": ["\\u0000"]}', [{1: 1}, [float("nan")], ["\0"], [NOON]]),
    "integer[]": ([1, None], [1, None], [[1.5], "1"]),
    "mood": ("fine", "fine", [1]),
    "inet": ("10.0.0.1", ip_address("10.0.0.1"), [1]),
    "money": (None, None, ["1.005"]),
}


@pytest.mark.parametrize("key", [None, "k"])
async def test_each_type_takes_only_what_it_keeps_whole(postgres_db, key):
    await postgres_db.run("CREATE DOMAIN short AS varchar(2)")
    await postgres_db.run("CREATE TYPE mood AS ENUM ('fine')")
    columns = ", ".join(f'"{name}" {name}' for name in TYPES)
    await postgres_db.run(f"CREATE TABLE t (k bigint PRIMARY KEY, {columns})")
    good = [{"k": k, name: value} for k, (name, (value, _, _)) in enumerate(TYPES.items())]
    bad = [{"k": -1, name: value} for name, (_, _, values) in TYPES.items() for value in values]
    refused = await write(postgres_db, [*bad, *good, unknown := {"k": -1, "mood": "?"}], key=key)
    assert [row for row, _ in refused] == [*bad, unknown]
    assert all(repr([*row][1]) in error for row, error in refused[:-1])
    found = await postgres_db.run("SELECT * FROM t ORDER BY k")
    assert [row[row[0] + 1] for row in found] == [stored for _, stored, _ in TYPES.values()]


async def test_a_new_table_gives_back_each_kind_of_value(postgres_db):
    values = (
        True,
        1,
        0.1,
        Decimal("0.10"),
        "a",
        b"a",
        NOON,
        NAIVE,
        NOON.date(),
        time(1),
        UUID(int=1),
    )
    await write(postgres_db, [{f"c{n}": value for n, value in enumerate([*values, [1]])}])
    assert await postgres_db.run("SELECT * FROM t") == [(*values, "[1]")]


async def test_a_name_that_would_be_cut_or_is_the_servers_is_refused(postgres_db):
    bad = [{"to": "é" * 32}, {"to": "pg_class"}, {"to": "t", "a" * 64: 1}, {"to": "t", "xmin": 1}]
    refused = await write(postgres_db, bad, lambda row: row["to"], name="x")
    assert [row for row, error in refused if "cannot name" in error] == bad


async def test_rows_of_several_tables_may_refer_to_earlier_ones(postgres_db):
    await postgres_db.run("CREATE TABLE a (a bigint PRIMARY KEY)")
    await postgres_db.run("CREATE TABLE b (b bigint REFERENCES a)")
    rows = [{"b": None}, {"a": 1}, {"b": 1}]
    assert await write(postgres_db, rows, lambda row: next(iter(row)), name="x") == []
    assert await postgres_db.run("SELECT count(*) FROM b") == [(2,)]


async def insert(connection, rows):
    async with connection.transaction():
        await connection.executemany("INSERT INTO t VALUES ($1)", [(row["n"],) for row in rows])


async def test_a_transaction_sink_passes_the_check_of_sinks(postgres_db):
    await postgres_db.run("CREATE TABLE t (n bigint)")
    await check_sink(TransactionSink(postgres_db.dsn, "x", insert), lambda: numbers(postgres_db))


async def test_a_transaction_sink_tells_bad_rows_from_errors_of_its_function(postgres_db):
    await postgres_db.run("CREATE TABLE t (n bigint CHECK (n <> 2))")
    topic, refused = sent({"n": n} for n in [1, 2, "x", 3]), []

    async def fail(connection, rows):
        await insert(connection, rows[:1])
        raise ConnectionError("of another service")

    def sink(fn):
        return TransactionSink(postgres_db.dsn, "x", fn, on_error=lambda r, _: refused.append(r))

    with pytest.raises(ConnectionError, match="another service"):
        await all_of(topic).write(sink(fail))
    await all_of(topic).write(sink(insert))
    assert (refused, await numbers(postgres_db)) == ([{"n": 2}, {"n": "x"}], [1, 3])


async def test_a_wrong_database_is_an_error_and_no_outage(postgres_db):
    with pytest.raises(asyncpg.InvalidCatalogNameError):
        await Dataset.range(1).write(TableSink(postgres_db.dsn.replace("/test_", "/none_"), "t"))
    with pytest.raises(InvalidArgumentError, match="must be a URL"):
        TableSink("dbname=site", "t")


async def until(condition, task):
    while not condition():
        await asyncio.wait([task], timeout=0.01)
        assert condition() or not task.done(), task.result()


async def test_an_outage_is_waited_out(postgres, postgres_db, caplog):
    topic, refused = MemoryTopic(), []
    sink = postgres_db.sink(max_wait=0.01, on_error=lambda row, _: refused.append(row))
    writing = asyncio.create_task(all_of(topic).write(sink))
    topic.send([{"n": 0}])
    await until(lambda: topic.committed == [1], writing)
    await asyncio.to_thread(postgres.stop)
    try:
        topic.send([{"n": 1}])
        await until(lambda: caplog.text.count("will try again") > 1, writing)
    finally:
        await asyncio.to_thread(postgres.start)
    topic.close()
    await writing
    assert (refused, await numbers(postgres_db)) == ([], [0, 1])


@asynccontextmanager
async def proxy(server, dsn, mark, fault):
    """Gives a DSN, and an event that is set at the fault.

    That comes once, at the first request with `mark` in it after rows have been sent. "request"
    drops it and hangs up. "reply" passes it on and hangs up at its reply. "silence" drops that
    reply and all that follows. "stall" holds the request back for ever.
    """
    struck, tasks = asyncio.Event(), []

    async def serve(client_in, client_out):
        server_in, server_out = await asyncio.open_connection(HOST, server.port)
        has_rows = is_muted = False

        async def requests():
            nonlocal has_rows, is_muted
            while data := await client_in.read(1 << 16):
                has_rows |= b'"t"' in data and (b"COPY" in data or b"INSERT" in data)
                if has_rows and mark in data and not struck.is_set():
                    struck.set()
                    is_muted = True
                    if fault == "stall":
                        await asyncio.Future()
                    if fault == "request":
                        return
                server_out.write(data)

        async def replies():
            while (data := await server_in.read(1 << 16)) and not (is_muted and fault == "reply"):
                if not is_muted:
                    client_out.write(data)

        tasks.extend(both := [asyncio.create_task(requests()), asyncio.create_task(replies())])
        tasks.append(asyncio.current_task())
        await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
        client_out.close()
        server_out.close()

    async with await asyncio.start_server(serve, HOST, 0) as listener:
        yield dsn.replace(f":{server.port}/", f":{listener.sockets[0].getsockname()[1]}/"), struck
        for task in tasks:
            if task.get_coro().__name__ != "serve":
                task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@pytest.mark.parametrize(
    ("mark", "fault"),
    [
        (b"COMMIT;", "request"),
        (b"COMMIT;", "reply"),
        (b"COMMIT;", "silence"),
        (b"PGCOPY", "request"),
    ],
)
async def test_it_finds_out_whether_a_commit_took_place(
    postgres, postgres_db, monkeypatch, mark, fault
):
    monkeypatch.setattr(_database, "SILENCE_SECONDS", 1)
    async with proxy(postgres, postgres_db.dsn, mark, fault) as (dsn, struck):
        # An iterator cannot be read again, so only the sink can get this right.
        await Dataset.from_iterable({"n": n} for n in range(3)).write(TableSink(dsn, "t"))
    assert struck.is_set()
    assert await numbers(postgres_db) == [0, 1, 2]


@pytest.mark.parametrize(("mark", "key"), [(b"PGCOPY", None), (b"COMMIT;", "n")])
async def test_a_writer_that_stalls_in_a_transaction_is_ended(
    postgres, postgres_db, monkeypatch, mark, key
):
    monkeypatch.setattr(_database, "LOCK_SECONDS", 0.2)
    topic = MemoryTopic()
    topic.send({"n": n} for n in range(3))
    async with proxy(postgres, postgres_db.dsn, mark, "stall") as (dsn, struck):
        paused = asyncio.create_task(
            all_of(topic).write(TableSink(dsn, "t", key=key, max_wait=0.01))
        )
        await until(struck.is_set, paused)
        topic.close()
        # The first tries again once it has been ended, so either of them may store the rows.
        with suppress(FencedError):
            await all_of(topic).write(postgres_db.sink(key=key))
        with suppress(FencedError):
            await paused
    assert await numbers(postgres_db) == [0, 1, 2]
