"""Tables as sources. Those of Arrow stand for all; the other libraries are slow to import."""

import pickle
import random
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata._elements import tables
from aiodata._elements.columns import Columns
from aiodata._elements.tables import as_indexable
from aiodata._operators.stages import batch
from tests.arrow_tables import comparable, expected_rows, random_table

LONG = 2**53 + 1
SOURCES = [ad.Dataset.from_iterable, ad.Dataset.from_indexable]
TABLE = pa.table(
    {
        "id": np.arange(LONG, LONG + 60),
        "x": np.arange(60, dtype=np.float32) / 2,
        "small": np.arange(60, dtype=np.uint8),
        "flag": np.arange(60) % 2 == 0,
        "text": [f"row {n}" for n in range(60)],
    }
)


@pytest.fixture(params=[0, 1 << 20], ids=["large", "small"])
def any_size(request, monkeypatch):
    monkeypatch.setattr(tables, "_MOST_COPIED_BYTES", request.param)


def library(name):
    return pytest.importorskip(name)


def in_chunks(table, rows):
    return pa.Table.from_batches(table.to_batches(rows), table.schema)


@pytest.fixture(
    params=[
        "arrow",
        "record batch",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("pandas", "polars", "datasets")),
    ]
)
def table(request):
    match request.param:
        case "arrow":
            return in_chunks(TABLE, 7)
        case "record batch":
            return TABLE.to_batches()[0]
        case "pandas":
            return library("pandas") and TABLE.to_pandas().set_axis(range(99, 39, -1))
        case "polars":
            return library("polars").from_arrow(TABLE)
    return library("datasets").Dataset(in_chunks(TABLE, 7))


@pytest.mark.parametrize("source", SOURCES)
def test_rows_are_dicts_with_each_column_in_its_own_type(table, source):
    rows = list(source(table))
    assert comparable(rows) == TABLE.to_pylist()
    assert list(map(type, rows[0].values())) == [np.int64, np.float32, np.uint8, np.bool_, str]
    assert source(table).cardinality() == 60
    assert comparable(list(source(table).skip(5).shard(4, 1))) == TABLE.to_pylist()[6::4]
    assert comparable(list(ad.Dataset.range(1).flat_map(lambda _: table))) == TABLE.to_pylist()


@pytest.mark.parametrize("source", [*SOURCES, partial(SOURCES[1], shuffle=True)])
def test_rows_stay_columns_through_shuffle_and_batch(table, source, monkeypatch):
    joined, concatenate = [], batch.concatenate
    monkeypatch.setattr(batch, "concatenate", lambda p: joined.extend(p) or concatenate(p))
    [whole] = source(table).shuffle(20).batch(60)
    assert set(map(type, joined)) == {Columns}
    assert [str(a.dtype) for a in whole.values()] == ["int64", "float32", "uint8", "bool", "object"]
    order = np.argsort(whole["id"])
    assert {name: column[order].tolist() for name, column in whole.items()} == TABLE.to_pydict()


def test_a_table_goes_to_workers(table):
    ds = ad.Dataset.from_indexable(table, num_parallel_calls=2)
    assert comparable(list(ds)) == TABLE.to_pylist()
    copied = pickle.loads(pickle.dumps(as_indexable(table)))
    assert comparable(list(copied.__getitems__(range(60)))) == TABLE.to_pylist()


@pytest.mark.slow
def test_a_table_in_processes():
    ds = ad.Dataset.from_indexable(TABLE, num_parallel_calls=1, executor="process")
    assert comparable(list(ds)) == TABLE.to_pylist()
    assert comparable(list(ad.Dataset.from_iterable(TABLE).distribute(2))) == TABLE.to_pylist()


@pytest.mark.parametrize("seed", range(45))
def test_random_schemas_in_any_order_and_chunks(seed, any_size):
    rng = random.Random(seed)
    table = in_chunks(random_table(rng, 30), rng.choice([1, 4, 15, 30])).slice(rng.randrange(3))
    expected, rows = expected_rows(table), as_indexable(table)
    everything = range(len(table))
    for indices in (everything, *(rng.choices(everything, k=count) for count in (1, 5, 60))):
        assert comparable(list(rows.__getitems__(indices))) == [expected[i] for i in indices]


def test_sliced_lists_of_fixed_size_in_one_another():
    values = np.arange(400).reshape(100, 2, 2)
    table = pa.table({"x": pa.array(values.tolist(), pa.list_(pa.list_(pa.int64(), 2), 2))})
    backwards = as_indexable(table[3:]).__getitems__(range(50, -1, -1))
    np.testing.assert_array_equal(backwards.arrays["x"], values[53:2:-1])


@pytest.mark.parametrize("rows", [1, 20])
@pytest.mark.parametrize(
    "kind",
    [pa.string_view(), pa.dictionary(pa.int8(), pa.string()), pa.large_string()],
    ids=str,
)
def test_text_in_other_layouts(kind, rows, any_size):
    words = [f"word {n}" for n in range(200)]
    column = pa.chunked_array([pa.array(words[n : n + rows], kind) for n in range(0, 200, rows)])
    [whole] = ad.Dataset.from_indexable(pa.table({"a": column}), shuffle=True).batch(200)
    assert sorted(whole["a"]) == sorted(words)


def test_scattered_rows_of_plain_columns(any_size):
    lists = pa.array([[n] * (n % 3) for n in range(60)], pa.large_list(pa.int16()))
    table = TABLE.append_column("ids", lists).append_column("raw", TABLE["text"].cast("binary"))
    rows = list(ad.Dataset.from_indexable(in_chunks(table, 3)[1:], shuffle=True, seed=0))
    assert sorted(comparable(rows), key=lambda row: row["id"]) == table[1:].to_pylist()
    assert {(type(row["x"]), row["ids"].dtype.type) for row in rows} == {(np.float32, np.int16)}


@pytest.mark.parametrize("source", SOURCES)
def test_a_state_goes_on_in_the_same_table_only(source):
    with source(TABLE).open() as stream:
        rows = [next(stream) for _ in range(9)]
        state = stream.state()
    with source(in_chunks(TABLE, 7)).open(state=state) as stream:
        assert comparable([*rows, *stream]) == TABLE.to_pylist()
    with pytest.raises(ad.StateError):
        source(TABLE.sort_by("flag")).open(state=state)


@pytest.mark.parametrize("source", SOURCES)
def test_no_rows_and_doubled_names(source):
    assert list(source(TABLE[:0])) == []
    with pytest.raises(ad.InvalidArgumentError, match="several columns named 'a'"):
        source(pa.table([[1], [2]], ["a", "a"]))


def test_slices_of_a_table_round_no_integer(table):
    numbers = table[["id", "x"]] if hasattr(table, "dtypes") else TABLE.select(["id", "x"])
    expected = [[LONG + n, n / 2] for n in range(60)]
    assert comparable(list(ad.Dataset.from_tensor_slices(numbers))) == expected
    assert comparable(next(iter(ad.Dataset.from_iterable([numbers]).batch(1)))) == [expected]


def test_slices_of_a_column_with_a_null_round_no_integer():
    assert list(ad.Dataset.from_tensor_slices(pa.array([LONG, None]))) == [LONG, None]


@pytest.mark.slow
def test_types_of_pandas():
    pd = library("pandas")
    frame = pd.DataFrame(
        {
            "int": pd.array([LONG, None], "Int64"),
            "full": pd.array([1, 2], "Int8"),
            "float": pd.array([0.5, None], "Float32"),
            "bool": pd.array([True, None], "boolean"),
            "category": pd.Categorical.from_codes([0, -1], [LONG]),
            "text": pd.array(["a", None], "string[python]"),
            "arrow": pd.array([LONG, None], "int64[pyarrow]"),
            "time": pd.to_datetime([1, None], utc=True).as_unit("ns").tz_convert("Asia/Tokyo"),
            "list": [[1], [2]],
        }
    )
    first, second = ad.Dataset.from_iterable(frame)
    assert comparable([*first.values()]) == [
        LONG,
        1,
        0.5,
        True,
        LONG,
        "a",
        LONG,
        ("M", 1, "ns"),
        [1],
    ]
    assert comparable([*second.values()]) == [None, 2, *[None] * 6, [2]]
    assert (type(first["full"]), type(first["float"])) == (np.int8, np.float32)
    first["list"].append(9)
    assert frame["list"][0] == [1]
    for name in ("int", "category", "arrow"):
        assert next(iter(ad.Dataset.from_tensor_slices({name: frame[name]}))) == {name: LONG}
    assert list(ad.Dataset.from_indexable(frame["full"][::-1])) == [2, 1]


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_a_lazy_frame_is_refused(source):
    with pytest.raises(ad.InvalidArgumentError, match=r"collect\(\)"):
        source(library("polars").LazyFrame({"a": [1]}))


@pytest.mark.slow
def test_types_of_polars():
    pl = library("polars")
    columns = [
        pl.Series("int", [LONG, None]),
        pl.Series("wide", [2**100, None], pl.Int128),
        pl.Series("category", ["a", None], pl.Categorical),
        pl.Series("object", [range(2), None], pl.Object),
        pl.Series("lists", [[[1], []], None]),
    ]
    frame = pl.DataFrame(columns)
    assert comparable(list(ad.Dataset.from_iterable(frame))) == frame.to_dicts()
    assert list(ad.Dataset.from_tensor_slices(frame["int"])) == [LONG, None]


@pytest.mark.slow
@pytest.mark.parametrize("source", SOURCES)
def test_hugging_face_rows_are_those_of_the_dataset(source, any_size):
    datasets = library("datasets")
    columns = {
        "n": list(range(40)),
        "ids": [list(range(n % 3)) for n in range(40)],
        "chat": [[{"role": "user", "text": str(n)}] for n in range(40)],
    }
    whole = datasets.Dataset(in_chunks(pa.table(columns), 2))
    for dataset in (
        whole,
        whole.flatten_indices(keep_in_memory=True),
        whole.shuffle(seed=0, keep_in_memory=True).select(range(3, 30)),
        whole.with_format(None, ["ids"]),
        whole.with_transform(lambda rows: {"twice": [2 * n for n in rows["n"]]}),
    ):
        assert list(source(dataset)) == list(dataset)
    assert list(source(whole))[2]["ids"] + [9] == [0, 1, 9]  # an array would add 9 to each
    with pytest.raises(ad.InvalidArgumentError, match=r"one split.*train"):
        source(datasets.DatasetDict(train=whole))


@pytest.mark.slow
def test_hugging_face_decodes_its_images_and_keeps_its_files(tmp_path):
    datasets, image = library("datasets"), library("PIL.Image").new("L", (3, 2))
    [row] = ad.Dataset.from_indexable(datasets.Dataset.from_dict({"image": [image]}))
    assert row["image"].size == (3, 2)
    datasets.Dataset.from_dict({"n": np.arange(100_000)}).save_to_disk(tmp_path)
    assert len(pickle.dumps(as_indexable(datasets.load_from_disk(tmp_path)))) < 10_000


@pytest.mark.parametrize("source", SOURCES)
async def test_a_sink_keeps_the_zones_and_widths_of_a_table(tmp_path, source):
    noon = pa.array([0, None], pa.timestamp("us", "Europe/Paris"))
    table = pa.table({"at": noon, "small": pa.array([1, None], pa.int8())})
    [path] = await source(table).write(ad.FileSink(tmp_path, "parquet"))
    assert pq.read_table(path).equals(table)
