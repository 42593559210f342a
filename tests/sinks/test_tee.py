"""The first sink of a `Tee` has each row once, and the others lose none."""

import sqlite3
from collections import Counter
from contextlib import closing

import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError
from aiodata.connectors.sqlite import TableSink
from aiodata.testing import MemorySink, MemoryTopic, check_sink
from tests.virtual_clock import on_virtual_clock


def sent(values):
    topic = MemoryTopic()
    topic.send(values)
    topic.close()
    return topic


@on_virtual_clock
async def test_it_passes_the_check_of_sinks():
    first, other = MemorySink(), MemorySink()
    await check_sink(ad.Tee(first, other), lambda: first.rows, int)
    assert set(first.rows) <= set(other.rows)


@pytest.mark.parametrize("step", ["claim", "write", "commit", "reply"])
@pytest.mark.parametrize("failing", [0, 1, 2])
@on_virtual_clock
async def test_a_failure_anywhere_loses_nothing(failing, step):
    topic, sinks = sent("abc"), [MemorySink() for _ in range(3)]
    rows = Dataset.from_source(topic.source())
    sinks[failing].fail(step)
    with pytest.raises(ConnectionError):
        await rows.write(ad.Tee(*sinks))
    first, *others = await rows.write(ad.Tee(*sinks))
    assert first == list("abc")
    assert [set(rows) for rows in others] == [set("abc")] * 2


async def test_files_fill_by_their_own_limits(tmp_path):
    first, other = (ad.FileSink(tmp_path / str(n), "jsonl", rows_per_file=n) for n in (3, 4))
    tee = ad.Tee(first, other, route=lambda n: [other, first, first] if n % 2 else [other])
    for _ in range(2):
        paths = await Dataset.range(12).map(int).write(tee)
        odd, every = ([list(ad.read_jsonl(path)) for path in each] for each in paths)
        assert odd == [[1, 3, 5], [7, 9, 11]]
        assert [n for rows in every for n in rows] == list(range(12))
        assert max(map(len, every)) == 4


async def test_on_error_is_given_the_row_that_its_sink_refused(tmp_path):
    refused = []

    def note(name):
        return lambda row, error: refused.append((name, row["id"]))

    table = TableSink(tmp_path / "rows.db", "t", on_error=note("table"))
    files = ad.FileSink(tmp_path / "files", "jsonl", on_error=note("files"))
    rows = [{"id": n, "x": object() if n in (5, 6) else n} for n in range(9)]
    tee = ad.Tee(table, files, route=lambda row: files if row["id"] % 2 else table)
    await Dataset.from_source(sent(rows).source()).write(tee)
    assert Counter(refused) == {("files", 5): 1, ("table", 6): 1}
    with closing(sqlite3.connect(tmp_path / "rows.db")) as database:
        assert database.execute("SELECT id FROM t").fetchall() == [(0,), (2,), (4,), (8,)]
    assert [row["id"] for row in ad.read_jsonl(tmp_path / "files")] == [1, 3, 7]


async def test_only_the_first_is_told_of_the_sources():
    told = []

    class Listening(MemorySink):
        def open(self, context):
            told.append(len(context.sources))
            return super().open(context)

    await Dataset.from_source(sent("a").source()).write(ad.Tee(MemorySink(), Listening()))
    await Dataset.from_source(sent("a").source()).write(ad.Tee(Listening(), MemorySink()))
    assert told == [0, 1]


@pytest.mark.parametrize("chosen", [None, 0, "first", MemorySink()])
async def test_a_route_to_nowhere_is_an_error(chosen):
    with pytest.raises(InvalidArgumentError, match="route must give"):
        await Dataset.range(1).write(ad.Tee(MemorySink(), route=lambda _: chosen))


def test_its_arguments():
    sink = MemorySink(max_wait=2)
    assert ad.Tee(sink, MemorySink(max_wait=1)).max_wait == 1
    assert ad.Tee(sink, max_wait=5).max_wait == 5
    for other in (sink, "folder"):
        with pytest.raises(InvalidArgumentError):
            ad.Tee(sink, other)
