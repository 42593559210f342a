"""The types of a Parquet sink's columns."""

import asyncio
import datetime
import random
import tracemalloc
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata._elements.columns import Columns
from aiodata._formats.parquet import encoding as parquet
from aiodata._operators import writing
from tests.arrow_tables import comparable, expected_rows, random_table
from tests.kit import Broken, failing_at, plain
from tests.sinks.folders import published, unfinished, write

NOON = datetime.datetime(2024, 1, 2, 12)
IMAGES = np.arange(18, dtype="u1").reshape(3, 2, 3)
COLUMNS = {
    "int8": pa.array([1, 2, -3], pa.int8()),
    "id": pa.array([2**62 + 1, None, 3]),
    "small": pa.array([1, None, 3], pa.int8()),
    "score": pa.array([1.5, None, 3], pa.float32()),
    "point": pa.array([{"x": 0.1}, None, {"x": None}], pa.struct({"x": pa.float32()})),
    "unsigned": pa.array([1, None, 2**64 - 1], pa.uint64()),
    "float32": pa.array([0.1, 2, 3], pa.float32()),
    "bool": pa.array([True, None, False]),
    "text": pa.array([None, "é\0", ""]),
    "bytes": pa.array([b"\0a\0", b"", None]),
    "decimal": pa.array([Decimal("1.50"), None, Decimal("12345.25")]),
    "nanoseconds": pa.array([1, None, 3], pa.timestamp("ns")),
    "zoned": pa.array([1, None, 3], pa.timestamp("us", "Asia/Tokyo")),
    "date": pa.array([NOON.date(), None, NOON.date()]),
    "time": pa.array([NOON.time(), None, NOON.time()]),
    "duration": pa.array([1, 2, None], pa.duration("ms")),
    "category": pa.array(["a", "b", None]).dictionary_encode(),
    "tokens": pa.array([[], [1, None], [2, 3]], pa.list_(pa.int32())),
    "words": pa.array([None, [], ["a", None]]),
    "nested": pa.array([[[1], []], None, [[2, 3]]]),
    "embedding": pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float32(), 2)),
    "image": pa.FixedShapeTensorArray.from_numpy_ndarray(IMAGES),
    "clock": pa.array([1000, None, 1001], pa.time64("ns")),
    "struct": pa.array([{"a": None, "b": [1.5]}, None, {"a": "x", "b": None}]),
    "chat": pa.array([[], [{"role": "user", "text": "hi"}], None]),
    "map": pa.array([[], [("a", 1), ("b", None)], None], pa.map_(pa.string(), pa.int64())),
}


def write_values(folder, values, **options):
    dataset = ad.Dataset.from_iterable([{"x": value} for value in values])
    return write(dataset, folder, "parquet", **options)


@pytest.mark.parametrize("as_rows", [False, True])
@pytest.mark.parametrize("declared", [False, True])
def test_the_rows_of_read_parquet_go_back(tmp_path, as_rows, declared):
    pq.write_table(pa.table(COLUMNS), tmp_path / "in.parquet")
    table = pq.read_table(tmp_path / "in.parquet")
    source = ad.read_parquet(tmp_path / "in.parquet")
    dataset = source.map(dict) if as_rows else source
    paths = write(dataset, tmp_path / "out", "parquet", schema=table.schema if declared else None)
    assert comparable(list(ad.read_parquet(paths))) == comparable(list(source))
    assert pq.read_table(paths[0]).equals(table)


ROUTES = {
    "shuffled": lambda rows: rows.shuffle(4, seed=0),
    "batched": lambda rows: rows.batch(1).unbatch(),
    "filtered": lambda rows: rows.filter(lambda row: True),
    "mapped": lambda rows: rows.map(lambda row: {**row}, 2),
    "nested": lambda rows: ad.Dataset.range(1).flat_map(lambda _: rows),
    "distributed": pytest.param(lambda rows: rows.distribute(1), marks=pytest.mark.slow),
}


@pytest.mark.parametrize("route", ROUTES.values(), ids=ROUTES)
def test_a_copy_keeps_types_and_nulls(tmp_path, route):
    pq.write_table(pa.table({"n": range(3), **COLUMNS}), tmp_path / "in.parquet")
    rows = route(ad.read_parquet(tmp_path / "in.parquet"))
    paths = write(rows, tmp_path / "out", "parquet", rows_per_file=1)
    tables = sorted(map(pq.read_table, paths), key=lambda table: table["n"][0].as_py())
    source = pq.read_table(tmp_path / "in.parquet")
    assert [table.schema for table in tables] == [source.schema] * 3
    assert [expected_rows(table)[0] for table in tables] == expected_rows(source)


@pytest.mark.parametrize("kind", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("convert", [lambda x: x, float, lambda x: -2 * x / -2])
def test_a_null_stays_apart_from_nan(tmp_path, kind, convert):
    values = np.array([1.5, 0, np.nan], kind)
    pq.write_table(pa.table({"x": pa.array(values, mask=values == 0)}), tmp_path / "in.parquet")
    rows = ad.read_parquet(tmp_path / "in.parquet").map(lambda row: {"x": convert(row["x"])})
    column = pq.read_table(*write(rows, tmp_path / "parquet", "parquet"))["x"]
    assert column.is_null().to_pylist() == [False, True, False]
    write(rows, tmp_path / "jsonl", "jsonl")
    assert repr([row["x"] for row in ad.read_jsonl(tmp_path / "jsonl")]) == "[1.5, None, nan]"


@pytest.mark.parametrize(
    ("name", "change", "kind"),
    [
        ("int8", int, pa.int64()),
        ("small", lambda x: x and x * 1000, pa.int64()),
        ("small", lambda x: x and x / 1, pa.float64()),
        ("float32", np.float64, pa.float64()),
        ("zoned", str, pa.string()),
        ("image", lambda x: x[0], pa.list_(pa.uint8())),
    ],
)
def test_a_column_that_a_map_has_changed_gets_the_type_of_its_values(tmp_path, name, change, kind):
    pq.write_table(pa.table(COLUMNS), tmp_path / "in.parquet")
    rows = ad.read_parquet(tmp_path / "in.parquet").map(lambda row: {name: change(row[name])})
    assert pq.read_schema(*write(rows, tmp_path / "out", "parquet")).types == [kind]


@pytest.mark.parametrize("seed", range(30))
def test_random_schemas_go_back(tmp_path, seed):
    pq.write_table(random_table(random.Random(seed), 8), tmp_path / "in.parquet")
    table, source = pq.read_table(tmp_path / "in.parquet"), ad.read_parquet(tmp_path / "in.parquet")
    dataset = source.map(dict) if seed % 2 else source
    [inferred] = write(dataset, tmp_path / "inferred", "parquet")
    [declared] = write(dataset, tmp_path / "declared", "parquet", schema=table.schema)
    assert comparable(list(ad.read_parquet([inferred, declared]))) == 2 * expected_rows(table)
    assert pq.read_schema(declared) == pq.read_schema(inferred) == table.schema


def test_only_columns_that_repeat_get_a_dictionary(tmp_path):
    unique, few = np.arange(2000), np.arange(2000) % 3
    nested = {"unique": unique.reshape(-1, 1), "few": few.reshape(-1, 1)}
    rows = ad.Dataset.from_tensor_slices({"unique": unique, "few": few, "nested": nested})
    group = pq.read_metadata(*write(rows, tmp_path, "parquet")).row_group(0)
    columns = map(group.column, range(4))
    found = {column.path_in_schema for column in columns if column.has_dictionary_page}
    assert found == {"few", "nested.few.list.element"}


def test_small_files_do_not_convert_their_rows_many_times(tmp_path, monkeypatch):
    converted, real = [], parquet.to_struct
    monkeypatch.setattr(
        parquet, "to_struct", lambda rows, _: converted.append(len(rows)) or real(rows)
    )
    rows = ad.Dataset.from_tensor_slices({"n": np.arange(4000)})
    assert len(write(rows, tmp_path, "parquet", bytes_per_file=1600)) == 20
    assert sum(converted) < 2 * 4000


def test_a_column_of_empty_dicts_is_stored_as_nulls_until_it_has_keys(tmp_path):
    values = [{"a": {}, "b": [{}]}, {"a": {"c": 1}, "b": []}]
    paths = write_values(tmp_path, values, rows_per_file=1)
    assert [row["x"] for row in ad.read_parquet(paths)] == [{"a": None, "b": [None]}, values[1]]


def test_columns_are_never_made_into_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(Columns, "__iter__", lambda self: map(pytest.fail, ["a row was made"]))
    arrays = {
        "a": np.arange(9000, dtype=">i4"),
        "b": {"c": np.ones((9000, 2, 3), np.float32)},
        "d": np.array([b"a\0b"] * 9000),
    }
    write(ad.Dataset.from_tensor_slices(arrays), tmp_path, "parquet", rows_per_file=5000)
    table = pq.read_table(tmp_path)
    assert table["a"].type == pa.int32()
    assert table["a"].to_pylist() == list(range(9000))
    assert table.slice(8999).to_pylist() == [{"a": 8999, "b": {"c": [[1] * 3] * 2}, "d": b"a\0b"}]


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([None, None, 2**62 + 1], pa.int64()),
        ([1, None, 1.5], pa.float64()),
        ([np.int8(1), 300], pa.int64()),
        ([1, 2**63], pa.uint64()),
        ([[], None, ["a"]], pa.list_(pa.string())),
        ([Decimal("1.5"), Decimal("1000.125")], pa.decimal128(38, 3)),
        ([np.zeros((1, 2)), np.zeros((2, 3))], pa.list_(pa.list_(pa.float64()))),
        ([np.ma.array([1, 2], mask=[0, 1])], pa.list_(pa.int64())),
        ([np.array(1.5), np.array(2.5)], pa.float64()),
    ],
)
def test_the_first_rows_decide_the_type_together(tmp_path, values, kind):
    write_values(tmp_path, values)
    column = pq.read_table(tmp_path)["x"]
    assert (column.type, column.to_pylist()) == (kind, plain(values))


@pytest.mark.parametrize("value", ["a", [1], {"a": {"b": 1}}])
def test_a_column_that_gets_its_type_late_starts_a_new_file(tmp_path, monkeypatch, value):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1000)
    monkeypatch.setattr(writing, "_BACKLOG_ELEMENTS", 1)
    rows = ad.Dataset.range(9000).map(lambda n: {"n": n, "x": value if n == 8900 else None})
    first, second = map(pq.read_table, write(rows, tmp_path, "parquet"))
    assert (first["x"].type, second["x"].type) == (pa.null(), pa.scalar(value).type)
    assert first.to_pylist() + second.to_pylist() == list(rows)


def test_a_file_of_nulls_fixes_no_type_and_a_later_one_keeps_it(tmp_path):
    values = [None, "a", None]
    paths = write_values(tmp_path / "a", values, rows_per_file=1)
    assert [pq.read_schema(path).types for path in paths] == [[pa.null()], *[[pa.string()]] * 2]
    assert [row["x"] for row in ad.read_parquet(paths)] == values
    write_values(tmp_path / "b", values, rows_per_file=1, schema=pa.schema({"x": pa.string()}))
    assert pq.read_table(tmp_path / "b")["x"].to_pylist() == values


@pytest.mark.parametrize("rows_per_file", [3, 100])
@pytest.mark.parametrize(
    ("good", "bad", "column"),
    [
        (1, "1", "x"),
        (1.5, True, "x"),
        (b"a", "a", "x"),
        (0.5, 2**60 + 1, "x"),
        (2**60 + 1, 0.5, "x"),
        (-1, 2**63, "x"),
        (1, 2**64, "x"),
        (1, object(), "x"),
        ("a", "\ud800", "x"),
        (["a"], ["\ud800"], "x"),
        ({"a": 1}, {"a": 1, "\ud800": 2}, r"x.\\ud800"),
        (NOON.replace(tzinfo=datetime.UTC), NOON, "x"),
        (NOON.date(), NOON, "x"),
        ([1], [1, "a"], "x"),
        ([("a", 1)], [("a", 1), ("a", 2)], "x"),
        ({"a": [{"b": 1}]}, {"a": [{"b": "1"}]}, "x.a.b"),
    ],
)
def test_a_misfit_is_named_by_row_and_column(tmp_path, good, bad, column, rows_per_file):
    with pytest.raises(ad.InvalidArgumentError, match=f"element 4 does not fit column '{column}'"):
        write_values(tmp_path, [good] * 4 + [bad, good], rows_per_file=rows_per_file)
    assert (len(published(tmp_path)), unfinished(tmp_path)) == (int(rows_per_file == 3), [])


@pytest.mark.parametrize(
    ("good", "bad", "column"),
    [
        (1, 1.5, "x"),
        (np.int8(1), 300, "x"),
        (np.float32(1), 0.1, "x"),
        (Decimal("1.5"), Decimal("1.25"), "x"),
        ({"a": 1}, {"a": 1, "b": 2}, "x.b"),
    ],
)
def test_published_files_settle_the_schema_also_for_a_restart(tmp_path, good, bad, column):
    def dataset(*failing):
        return ad.Dataset.range(2).map(failing_at(*failing)).map(lambda n: {"x": [good, bad][n]})

    with pytest.raises(Broken):
        write(dataset(1), tmp_path, "parquet", rows_per_file=1)
    with pytest.raises(ad.InvalidArgumentError, match=f"element 1 does not fit column '{column}'"):
        write(dataset(), tmp_path, "parquet", rows_per_file=1)
    with pytest.raises(ad.StateError, match="schema="):
        write(dataset(), tmp_path, "parquet", schema=pa.schema({"x": pa.string()}))
    assert pq.read_table(tmp_path)["x"].to_pylist() == [good]


def test_a_declared_schema_is_kept_to(tmp_path):
    schema = pa.schema([pa.field("x", pa.float32(), nullable=False), ("absent", pa.string())])
    with pytest.raises(ad.InvalidArgumentError, match=r"element 2 .*'x'.*not nullable"):
        write_values(tmp_path, [0.1, 2, None], rows_per_file=2, schema=schema)
    assert pq.read_table(tmp_path).equals(pa.table([[0.1, 2], [None, None]], schema))


@pytest.mark.parametrize(
    ("kind", "bad"),
    [
        (pa.list_(pa.int8(), 2), [1, 2, 3]),
        (pa.fixed_shape_tensor(pa.int8(), [2, 3]), np.zeros((3, 2), "i1")),
        (pa.time64("ns"), np.timedelta64(-1, "ns")),
        (pa.timestamp("ms"), np.datetime64(1, "ns")),
        (pa.uint8(), -1),
    ],
)
def test_a_declared_type_changes_no_value(tmp_path, kind, bad):
    with pytest.raises(ad.InvalidArgumentError, match="element 0 does not fit column 'x'"):
        write_values(tmp_path, [bad], schema=pa.schema({"x": kind}))


def test_a_new_writer_takes_over_with_another_schema(tmp_path):
    dataset = ad.Dataset.from_iterable([{"x": 1}, {"x": 1.5}])
    with pytest.raises(ad.InvalidArgumentError, match="element 1"):
        write(dataset, tmp_path / "old", "parquet", rows_per_file=1)
    stream = dataset.open(state=ad.FileSink(tmp_path / "old", "parquet").state())
    paths = asyncio.run(stream.write(ad.FileSink(tmp_path / "new", "parquet")))
    assert list(ad.read_parquet(paths)) == [{"x": 1.5}]


@pytest.mark.parametrize("element", [7, (1, 2), {}])
def test_a_row_is_a_dict(tmp_path, element):
    with pytest.raises(ad.InvalidArgumentError, match="element 1 must be a dict"):
        write(ad.Dataset.from_iterable([{"x": 1}, element]), tmp_path, "parquet")


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_ROW_GROUP_BYTES", 1 << 20)
    held = []

    def row(n):
        held.append(pa.total_allocated_bytes() + tracemalloc.get_traced_memory()[0])
        return {"x": bytes(1 << 18), "never": None}

    tracemalloc.start()
    try:
        stream = ad.Dataset.range(400).map(row).open(memory_limit=32 << 20)
        [path] = asyncio.run(stream.write(ad.FileSink(tmp_path, "parquet")))
    finally:
        tracemalloc.stop()
    assert pq.read_metadata(path).num_rows == 400
    assert max(held) - held[0] < 40 << 20
