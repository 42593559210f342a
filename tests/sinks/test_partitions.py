"""Hive folders, new columns, and rows that do not fit."""

import asyncio
import datetime
import os
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata._elements.columns import Columns
from aiodata._formats.parquet import encoding
from aiodata.testing import MemoryTopic
from tests.kit import CHUNKINGS, Broken, numbers
from tests.sinks.folders import ELEMENTS, READERS, published, session_of, unfinished, write

of = ad.Dataset.from_iterable
TEXTS = [
    *("..", "../../up", "/root", "a/b", "a\\b", "it's", '"', "a=b", "%2F", "a b+c", "*[?]", "é😀"),
    *("", ".", "_a", "a.crc", "a::b", "\n\0", "007", "7", "__HIVE_DEFAULT_PARTITION__", None),
]


def by_n(rows):
    return sorted(rows, key=lambda row: row["n"])


@pytest.mark.parametrize("column", ["key", "../a=b/", "_c"])
def test_names_and_values_stay_text(tmp_path, column):
    rows = [{column: text, "n": n} for n, text in enumerate(TEXTS)]
    paths = write(of(rows), folder := tmp_path / "a" / "b", "parquet", partition_by=[column])
    assert sorted(paths) == published(tmp_path)
    assert {Path(path).parent.parent for path in paths} == {folder}
    followed = ad.Dataset.follow_files(folder, writers=1)
    assert by_n(ad.read_parquet(folder)) == list(ad.read_parquet(followed)) == rows


def test_other_programs_read_the_folders(tmp_path):
    rows = [{"key": text, "n": n} for n, text in enumerate(["a/b", "it's é", "..", "a=%20"])]
    write(of(rows), tmp_path, "parquet", partition_by="key")
    assert by_n(pq.read_table(tmp_path).to_pylist()) == rows
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        query = "select key from read_parquet(?) order by n"
        found = database.execute(query, [f"{tmp_path}/**/*.parquet"]).fetchall()
    assert found == [(row["key"],) for row in rows]


def test_values_come_back_in_their_types(tmp_path):
    day = datetime.date(2026, 1, 31)
    row = {"day": day, "ok": True, "hour": np.int8(-7), "code": "12", "absent": None}
    [path] = write(of([row | {"n": 0}]), tmp_path / "a", "parquet", partition_by=list(row))
    assert "/day=2026-01-31/ok=true/hour=-7/code=12/absent=__HIVE_DEFAULT_PARTITION__/" in path
    assert pq.read_schema(path).names == ["n"]
    copy = write(ad.read_parquet(path), tmp_path / "b", "parquet", partition_by=["day", "ok"])
    assert list(ad.read_parquet(path)) == list(ad.read_parquet(copy)) == [row | {"n": 0}]
    assert next(iter(ad.read_parquet(path, hive_partitioning={"code": int})))["code"] == 12


def test_formats_with_no_folder_columns_keep_them_in_the_rows(tmp_path):
    rows = [{"n": n, "odd": n % 2} for n in range(4)]
    paths = write(of(rows), tmp_path, partition_by="odd")
    assert [list(ad.read_jsonl(path)) for path in paths] == [rows[::2], rows[1::2]]


def test_columns_are_split_as_columns_and_files_keep_to_their_limit(tmp_path, monkeypatch):
    def rows_of(self, real=Columns.__iter__):
        assert "n" not in self.arrays
        return real(self)

    arrays = {"n": np.arange(3000), "key": np.arange(3000) % 3}
    with monkeypatch.context() as patch:
        patch.setattr(Columns, "__iter__", rows_of)
        rows = ad.Dataset.from_tensor_slices(arrays)
        paths = write(rows, tmp_path, "parquet", partition_by="key", rows_per_file=400)
    assert (len(paths), max(pq.read_metadata(path).num_rows for path in paths)) == (9, 400)
    assert by_n(ad.read_parquet(tmp_path)) == list(rows)


def test_few_files_are_open_and_few_rows_are_in_memory(tmp_path, monkeypatch):
    counts, held, real = [], [], encoding._ParquetEncoder.write

    def counted(self, *args):
        counts.append(len(self._encoding.files))
        held.append(sum(file.held for file in self._encoding.files))
        return real(self, *args)

    monkeypatch.setattr(encoding._ParquetEncoder, "write", counted)
    monkeypatch.setattr(encoding, "_ROW_GROUP_BYTES", 100)
    rows = [{"n": n, "key": n % 20} for n in range(200)]
    write(of(rows), tmp_path, "parquet", partition_by="key", max_open_files=8)
    assert max(counts) == 8 and max(held) < 400
    assert by_n(ad.read_parquet(tmp_path)) == rows


def test_all_partitions_have_one_type_for_a_column(tmp_path):
    rows = [{"key": "a", "x": 1}, {"key": "b", "x": 1.5}, {"key": "c", "x": None}]
    paths = write(of(rows), tmp_path, "parquet", partition_by="key")
    assert [pq.read_schema(path).types for path in paths] == [[pa.float64()]] * 3


def test_a_restart_goes_on_and_finds_files_with_no_manifest(tmp_path):
    def row(n):
        if n == stop_at:
            raise Broken
        return {"n": n, "key": n % 2}

    stop_at, rows = 7, ad.Dataset.range(12).map(row)
    with pytest.raises(Broken):
        write(rows, tmp_path, "parquet", partition_by="key", rows_per_file=2)
    stop_at = None
    write(rows, tmp_path, "parquet", partition_by="key")
    assert (by_n(ad.read_parquet(tmp_path)), unfinished(tmp_path)) == (list(rows), [])
    os.rename(tmp_path / "_aiodata", tmp_path / "_lost")
    with pytest.raises(ad.DataLossError, match="no manifest"):
        write(rows, tmp_path, "parquet", partition_by="key")


@pytest.mark.parametrize("scheme", ["", "memory://"])
@pytest.mark.parametrize("rows_per_file", [1, 2, None])
def test_every_row_has_every_column(tmp_path, scheme, rows_per_file):
    rows = [{"n": 0, "late": None}, {"n": 1, "new": 1}, {"n": 2, "late": "a"}, {"n": 3}]
    folder = f"{scheme}{tmp_path}/run=1"
    write(of(rows), folder, "parquet", rows_per_file=rows_per_file)
    write(of([{"n": 4, "own": [1]}]), folder, "parquet", writer="other")
    absent = dict.fromkeys(["late", "new", "own"])
    found = list(ad.read_parquet(folder, hive_partitioning=False))
    assert found[:4] == [absent | row for row in rows] and found[4].keys() == found[0].keys()
    assert [row["new"] for row in ad.read_parquet(folder, columns="new")] == [None, 1, *[None] * 3]


def test_a_new_column_starts_a_file_and_its_first_rows_decide_together(tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_ROW_GROUP_BYTES", 800)

    async def main():
        async with session_of(ad.FileSink(tmp_path, "parquet", partition_by="key")) as session:
            await session.write([{"key": "a", "n": n} for n in range(100)])
            for x in (1, 1.5):
                await session.write([{"key": "a", "n": 100, "x": x}])
            await session.commit({}, False)

    asyncio.run(main())
    assert [pq.read_schema(path).names for path in published(tmp_path)] == [["n"], ["n", "x"]]
    [batch] = ad.read_parquet(tmp_path / "key=a").batch(102)
    np.testing.assert_equal(batch["x"], [*[np.nan] * 100, 1, 1.5])


def test_a_declared_schema_may_gain_a_column(tmp_path):
    async def land(rows, **columns):
        topic = MemoryTopic()
        topic.send(rows)
        topic.close()
        sink = ad.FileSink(tmp_path, "parquet", max_wait=60, schema=pa.schema(columns))
        await ad.Dataset.from_source(topic.source()).write(sink)

    rows = [{"n": 0}, {"n": 1, "text": "a"}, {"n": 2}]
    with pytest.raises(ad.InvalidArgumentError, match="column 'text'"):
        asyncio.run(land(rows, n=pa.int8()))
    asyncio.run(land(rows[:1], n=pa.int8()))
    asyncio.run(land(rows[:2], n=pa.int8(), text=pa.string()))
    asyncio.run(land(rows, n=pa.int8()))
    assert list(ad.read_parquet(tmp_path)) == [{"text": None} | row for row in rows]


@pytest.mark.parametrize(
    "value", [1.5, b"a", ["a"], "\ud800", "é" * 50, 2**63, np.datetime64(1, "s")]
)
def test_what_cannot_name_a_folder_is_a_misfit(tmp_path, value):
    rows = of([{"key": "a", "n": 0}, {"key": value, "n": 1}])
    with pytest.raises(ad.InvalidArgumentError, match="element 1 does not fit column 'key'"):
        write(rows, tmp_path, "parquet", partition_by="key")
    assert published(tmp_path) == unfinished(tmp_path) == []


@pytest.mark.parametrize("format", READERS)
def test_on_error_takes_each_misfit_and_no_other_row(tmp_path, format):
    def element(n):
        return object() if n % 3 == 0 else ELEMENTS[format](n)

    async def keep(row, error):
        errors.append(str(error).split(" ")[1])

    for number, sizes in enumerate(CHUNKINGS):
        errors, rows = [], numbers(10, sizes).map(element)
        paths = write(rows, tmp_path / str(number), format, on_error=keep, rows_per_file=6)
        assert [list(READERS[format](path)) for path in paths] == [
            [element(n) for n in range(10) if n % 3]
        ]
        assert errors[:3] == ["0", "3", "6"] and len(errors) == 4


async def test_a_service_survives_rows_that_do_not_fit(tmp_path):
    good = [{"day": n % 2, "user": "ada", "n": n} for n in range(4)]
    bad = [{"day": 0, "user": "\ud83d"}, {"day": 9, "n": "1"}, {"day": 0.5, "n": 1}, {"day": 1}, 7]
    topic, kept = MemoryTopic(), []
    topic.send([*good[:2], *bad, *good[2:]])
    topic.close()
    rows = ad.Dataset.from_source(topic.source())
    with pytest.raises(ad.InvalidArgumentError, match=r"does not fit column '\w+'"):
        await rows.write(ad.FileSink(tmp_path, "parquet", max_wait=60, partition_by="day"))
    assert (topic.committed, published(tmp_path)) == ([0], [])
    options = {"partition_by": "day", "on_error": lambda row, _: kept.append(row)}
    await (stream := rows.open()).write(ad.FileSink(tmp_path, "parquet", max_wait=60, **options))
    assert (kept, topic.committed, stream.stats().consumer.skipped) == (bad, [9], 5)
    assert by_n(await ad.read_parquet(tmp_path).to_list()) == good
    assert (len(published(tmp_path)), unfinished(tmp_path)) == (2, [])


def test_many_misfits_cost_no_more_than_their_number(tmp_path, monkeypatch):
    converted, real = [], encoding.to_struct
    monkeypatch.setattr(
        encoding, "to_struct", lambda rows, _: converted.append(len(rows)) or real(rows)
    )
    rows = of([{"n": "text" if n % 10 == 9 else n} for n in range(1000)])
    [path] = write(rows, tmp_path, "parquet", on_error=lambda *_: None)
    assert pq.read_metadata(path).num_rows == 900 and sum(converted) < 10 * 1000


@pytest.mark.parametrize(
    ("format", "columns"), [("npy", "a"), ("tfrecord", "a"), ("jsonl", ["a", "a"]), ("jsonl", [1])]
)
def test_bad_columns(tmp_path, format, columns):
    with pytest.raises(ad.InvalidArgumentError, match="partition_by"):
        ad.FileSink(tmp_path, format, partition_by=columns)


def test_folders_that_were_sinks_of_their_own_are_not_overwritten(tmp_path):
    write(of([{"n": 0}]), tmp_path / "day=1", "parquet")
    rows = of([{"n": 1, "day": 1}])
    with pytest.raises(ad.DataLossError, match="choose another writer"):
        write(rows, tmp_path, "parquet", partition_by="day")
    write(rows, tmp_path, "parquet", partition_by="day", writer="all")
    assert list(ad.read_parquet(tmp_path)) == [{"n": 0, "day": 1}, {"n": 1, "day": 1}]
