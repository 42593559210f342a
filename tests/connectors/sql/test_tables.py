"""What the `TableSink`s of SQLite and PostgreSQL both promise."""

import asyncio
import re
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, StateError
from aiodata.connectors._sql import session
from aiodata.connectors.sqlite import TableSink
from aiodata.testing import MemoryTopic, check_sink

STORED = Path(__file__).parents[2] / "fixtures" / "tables_1" / "dump.sql"


def sent(rows):
    topic = MemoryTopic()
    topic.send(rows)
    topic.close()
    return topic


def all_of(topic):
    return Dataset.from_source(topic.source(group=False))


async def write(db, rows, table="t", **options):
    """The rows that did not fit, each with its error's message."""
    refused = []
    sink = db.sink(table, on_error=lambda row, error: refused.append((row, str(error))), **options)
    await Dataset.from_iterable(rows).write(sink)
    return refused


async def numbers(db):
    return [n for [n] in await db.run("SELECT n FROM t ORDER BY n")] if await db.tables() else []


async def test_it_passes_the_check_of_sinks(db):
    await check_sink(db.sink(), lambda: numbers(db))


async def test_a_table_that_it_made_gains_columns(db):
    topic = sent([{"n": 1, "later": None}, {"n": 2.5}])
    await all_of(topic).write(db.sink())
    topic.send([{"later": "x", "n": 3, "new": b"y"}])
    await all_of(topic).write(db.sink())
    found = await db.run("SELECT n, later, new FROM t ORDER BY n")
    assert found == [(1, None, None), (2.5, None, None), (3, "x", b"y")]


async def test_writers_that_start_together_make_one_table_and_may_share_keys(db):
    def rows(name, step):
        return [{"n": n, name: n} for n in range(200)][::step]

    writers = [write(db, rows(*each), key="n", name=each[0]) for each in [("a", 1), ("b", -1)]]
    assert await asyncio.gather(*writers) == [[], []]
    assert await db.run("SELECT n, a, b FROM t ORDER BY n") == [(n, n, n) for n in range(200)]


async def test_one_bad_row_does_not_choose_a_new_columns_type(db):
    [(row, _)] = await write(db, [{"n": "x"}, {"n": 1}, {"n": np.int8(2)}])
    assert (row, await numbers(db)) == ({"n": "x"}, [1, 2])


async def test_the_last_row_of_a_key_wins_in_the_columns_that_it_has(db):
    rows = [
        {"k": 1, "j": "a", "x": 1, "y": 1},
        {"k": 1, "j": "b", "x": 2, "y": 2},
        {"k": 1, "j": "a", "x": 3},
        {"k": 1, "j": "b", "x": 4, "y": 4},
        {"k": 1, "j": "b", "x": 5, "y": 5},
        {"k": None, "j": "b"},
        {"k": 1},
    ]
    refused = await write(db, rows, "excluded", key=["k", "j"])
    assert await db.run("SELECT j, x, y FROM excluded ORDER BY j") == [("a", 3, 1), ("b", 5, 5)]
    assert [row for row, error in refused if "in the key" in error] == rows[-2:]


@pytest.mark.parametrize("key", [False, True])
async def test_names_and_values_stay_text(db, key):
    texts = ['a"b', "a'); DROP TABLE t; --", "../a/b", "a.b", "%s ? $1 \\N\t\n", "é" * 31]
    rows = [{text: text, "k": 1} for text in texts]
    options = {"name": "a'b", "key": "k" if key else None}
    assert await write(db, rows, lambda row: next(iter(row)), **options) == []
    assert await db.tables() == set(texts)
    for text in texts:
        name = '"' + text.replace('"', '""') + '"'
        assert await db.run(f"SELECT {name} FROM {name}") == [(text,)]


async def test_what_cannot_be_a_name_or_a_row_is_refused(db):
    tables = ["a\0b", "", None, ["t"], "\ud800", "aiodata_owners"]
    bad = [{"to": table} for table in tables] + [
        {},
        "text",
        {"to": "t", 1: 1},
        {"to": "t", "\0": 1},
    ]
    refused = await write(db, [*bad, {"to": "t"}], lambda row: row["to"], name="x")
    assert [row for row, _ in refused] == bad
    assert await db.run("SELECT * FROM t") == [("t",)]
    with pytest.raises(InvalidArgumentError, match="cannot name a table"):
        await write(db, [{"n": 1}], "aiodata_sinks")


MISFITS = [
    ("n", 1.5),
    ("n", "7"),
    ("n", 2**63),
    ("n", float("nan")),
    ("n", np.datetime64(1, "ns")),
    ("x", 2**53 + 1),
    ("x", 10**400),
    ("x", Decimal("0.1234567890123456789")),
    ("s", 7),
    ("s", "\ud800"),
    ("s", object()),
    ("s", {1: 2}),
    ("typo", 1),
]


async def test_a_value_that_would_change_is_refused_by_its_column(db):
    await db.run("CREATE TABLE t (n bigint, x double precision, s text)")
    good = [{"n": 2**63 - 1, "x": 2**53, "s": "007"}, {"n": 2.0, "x": np.float32(0.5), "s": None}]
    refused = await write(db, [good[0], *({name: value} for name, value in MISFITS), good[1]])
    assert [re.search(r"column '(\w+)'", error)[1] for _, error in refused] == [
        n for n, _ in MISFITS
    ]
    assert await db.run("SELECT * FROM t ORDER BY n") == [(2, 0.5, None), (2**63 - 1, 2**53, "007")]


async def test_rows_that_break_constraints_are_found_among_many_writes(db):
    await db.run("CREATE TABLE t (n bigint UNIQUE CHECK (n % 50 <> 7), must bigint NOT NULL)")
    rows = [{"n": n, "must": None if n == 99 else 0} for n in [*range(300), 3]]
    topic, refused = sent(rows), []

    async def keep(row, error):
        await db.run("DELETE FROM aiodata_owners WHERE false")  # no lock is held
        refused.append((row["n"], str(error)))

    await all_of(topic).batch(9, collate=list).flat_map(list).write(db.sink(on_error=keep))
    assert [n for n, _ in refused] == [7, 57, 99, 107, 157, 207, 257, 3]
    assert "must" in refused[2][1]
    assert await numbers(db) == [n for n in range(300) if n % 50 != 7 and n != 99]
    assert topic.committed == [301]


@pytest.mark.parametrize("value", ["x", None])
async def test_with_no_on_error_the_run_fails_uncommitted(db, value):
    await db.run("CREATE TABLE t (n bigint, price bigint NOT NULL)")
    topic = sent([{"n": 1, "price": 1}, {"n": 2, "price": value}])
    with pytest.raises(InvalidArgumentError, match="price"):
        await all_of(topic).write(db.sink())
    assert (await numbers(db), topic.committed) == ([], [0])


async def test_a_fault_of_the_table_is_not_blamed_on_rows(db):
    await db.run("CREATE TABLE t (n bigint)")
    with pytest.raises(Exception, match="ON CONFLICT"):
        await write(db, [{"n": 1}], key="n")


async def test_a_dropped_table_is_not_taken_for_finished(db):
    rows = [{"n": 1}]
    for _ in range(2):
        await write(db, rows)
    assert await numbers(db) == [1]
    await db.run("DROP TABLE t")
    with pytest.raises(StateError, match="another name="):
        await write(db, rows)
    await write(db, rows, name="again")
    assert await numbers(db) == [1]


async def test_it_asks_for_a_commit_before_its_rows_fill_memory(db, monkeypatch):
    monkeypatch.setattr(session, "_FULL_BYTES", 1000)
    topic = MemoryTopic()
    topic.send([{"n": 1, "s": "x" * 1000}])
    async with all_of(topic).open() as stream:
        writing = asyncio.create_task(stream.write(db.sink(max_wait=999)))
        while not (topic.committed[0] or writing.done()):
            await asyncio.wait([writing], timeout=0.01)
        topic.close()
        await writing
    assert await db.run("SELECT * FROM aiodata_commits") == []


async def test_a_checkpoint_of_format_1_goes_on_and_a_newer_one_is_refused(db):
    for statement in STORED.read_text().split(";\n")[:-1]:
        await db.run(statement)
    await all_of(sent({"n": n, "new": n} for n in range(4))).write(db.sink())
    assert await db.run("SELECT * FROM t ORDER BY n") == [(0, None), (1, None), (2, 2), (3, 3)]
    await db.run("UPDATE aiodata_sinks SET format = 2")
    with pytest.raises(StateError, match="format 2"):
        await write(db, [])


async def test_sqlite_stores_other_types_as_text_and_lets_no_affinity_change_them(sqlite_db):
    await sqlite_db.run("CREATE TABLE t (d DATETIME, r REAL, s TEXT, Free)")
    noon = datetime(2024, 1, 2, 12, tzinfo=UTC)
    good = {"d": noon, "r": 1, "s": {"a": np.arange(2)}, "free": "1\0"}
    bad = [{"d": " 007"}, {"d": "1e3"}, {"r": float("nan")}, {"s": "a", "S": "b"}]
    assert [row for row, _ in await write(sqlite_db, [good, *bad])] == bad
    found = await sqlite_db.run("SELECT * FROM t")
    assert found == [("2024-01-02T12:00:00+00:00", 1.0, '{"a": [0, 1]}', "1\0")]


async def test_sqlite_waits_for_another_writer(sqlite_db, monkeypatch, caplog):
    monkeypatch.setattr("aiodata.connectors.sqlite._database._BUSY_SECONDS", 0)
    with closing(sqlite3.connect(sqlite_db.path)) as other:
        other.execute("BEGIN IMMEDIATE")
        writing = asyncio.create_task(write(sqlite_db, [{"n": 1}]))
        while "will try again" not in caplog.text and not writing.done():
            await asyncio.wait([writing], timeout=0.01)
    assert (await writing, await numbers(sqlite_db)) == ([], [1])


@pytest.mark.parametrize(
    "arguments",
    [{"table": len}, {"table": 1}, {"key": []}, {"max_wait": 0}, {"path": ":memory:"}],
)
def test_bad_arguments_are_refused(arguments):
    with pytest.raises(InvalidArgumentError):
        TableSink(**{"path": "rows.db", "table": "t"} | arguments)
