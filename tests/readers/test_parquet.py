import datetime as dt
import json
import random
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from fsspec.implementations.local import LocalFileSystem

import aiodata as ad
from tests.arrow_tables import comparable, expected_rows, random_table

LONG = 2**53 + 1


def written(path, columns, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, **options)
    return path


def described(value):
    """A batch with its dtypes and shapes."""
    if isinstance(value, dict):
        return {key: described(part) for key, part in value.items()}
    return value.dtype, value.shape, comparable(value)


def outcome(batches):
    try:
        return list(map(described, batches))
    except ad.InvalidArgumentError as error:
        return str(error)


@pytest.mark.parametrize(
    "seed", [*range(40), *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 80))]
)
def test_random_schemas_read_as_pyarrow_reads_them(tmp_path, seed):
    rng = random.Random(seed)
    options = {"row_group_size": rng.choice([2, 5, 20]), "write_statistics": rng.random() < 0.5}
    path = written(tmp_path / "a.parquet", random_table(rng, 12), **options)
    expected, ds = expected_rows(pq.ParquetFile(path).read()), ad.read_parquet(path)
    with ds.open() as stream:
        rows = [next(stream) for _ in range(rng.randrange(12))]
        state = stream.state()
    with ds.open(state=state) as stream:
        rows += stream
    assert comparable(rows) == expected
    cached = ds.cache(tmp_path / "cache")
    assert comparable(list(cached)) == comparable(list(cached)) == expected
    batches = outcome(ds.batch(3))
    assert batches == outcome(ad.Dataset.from_iterable(rows).batch(3))
    if isinstance(batches, str):
        assert "different shapes in component ['c" in batches
    else:
        assert comparable(list(ds.batch(3).unbatch())) == expected


@pytest.mark.parametrize("operator", ["batch", "padded_batch"])
@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [3, 4]],
        [[1], [2, 3]],
        [[LONG, None], [1]],
        [[1], None],
        [["a"], ["b"]],
        [["a"], ["b", "c"], []],
        [[[1, 2]], [[3, 4]]],
        [[[1, 2]], [], [[3, 4], [5, 6]]],
        [[[1], [2, 3]], [[4]]],
        [[{"role": "user", "text": "hi"}], [{"role": "a", "text": ""}, {"role": "b", "text": ""}]],
        [{"ids": [1], "n": 1}, {"ids": [2, 3], "n": None}],
        [{"id": 1}, None],
        [None, {"id": 1}],
        [LONG, None],
    ],
)
def test_rows_batch_as_they_do_from_jsonl(tmp_path, values, operator):
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"x": x}) + "\n" for x in values))
    parquet = ad.read_parquet(written(tmp_path / "a.parquet", {"x": values}))
    jsonl = ad.read_jsonl(tmp_path / "a.jsonl")
    assert outcome(getattr(parquet, operator)(3)) == outcome(getattr(jsonl, operator)(3))


def test_boxes_are_padded_also_where_there_are_none(tmp_path):
    ds = ad.read_parquet(written(tmp_path / "a", {"boxes": [[[1, 2]], [], []]}))
    first, second = ds.padded_batch(2, {"boxes": [None, 2]})
    assert described(first["boxes"]) == (np.int64, (2, 1, 2), [[[1, 2]], [[0, 0]]])
    assert second["boxes"].shape == (1, 0, 2)


def test_a_struct_with_a_null_stays_whole_in_a_batch(tmp_path):
    [batch] = ad.read_parquet(written(tmp_path / "a", {"x": [{"a": 1}, None]})).batch(2)
    assert batch["x"].tolist() == [{"a": 1}, None]


@pytest.mark.parametrize("axes", [[0, 1, 2], [2, 0, 1]])
def test_tensors_keep_their_shape_at_any_depth(tmp_path, axes):
    stored = np.arange(48, dtype=np.uint8).reshape(2, 2, 3, 4)
    kind = pa.fixed_shape_tensor(pa.uint8(), [2, 3, 4], permutation=axes)
    column = kind.wrap_array(pa.FixedSizeListArray.from_arrays(stored.ravel(), 24))
    columns = {"x": column, "in": pa.StructArray.from_arrays([column], ["x"])}
    [batch] = ad.read_parquet(written(tmp_path / "a", columns)).batch(2)
    assert described(batch["x"]) == described(batch["in"]["x"])
    assert described(batch["x"]) == described(np.stack([row.transpose(axes) for row in stored]))


def test_int96_keeps_far_dates_and_nanoseconds(tmp_path):
    far = [dt.datetime(2020, 1, 1), dt.datetime(9999, 12, 31), dt.datetime(1, 1, 1)]
    columns = {
        "far": far,
        "inside": [{"at": [at]} for at in far],
        "fine": pa.array([1, 2, None], pa.timestamp("ns")),
    }
    path = written(tmp_path / "a", columns, use_deprecated_int96_timestamps=True, row_group_size=1)
    [batch] = ad.read_parquet(path).batch(3)
    assert batch["far"].tolist() == [at.item() for [at] in batch["inside"]["at"]] == far
    assert described(batch["fine"]) == described(np.array([1, 2, "NaT"], "M8[ns]"))


def test_a_dot_in_a_name_selects_no_field(tmp_path):
    path = written(tmp_path / "a", {"a": [{"b": None}], "a.b": [Decimal("1.50")]})
    assert list(ad.read_parquet(path, columns=["a.b"])) == [{"a.b": Decimal("1.50")}]


def test_hive_partitions_are_columns_of_one_type(tmp_path):
    columns = {"x": [1, 2, 3], "year": [2023, 2024, None], "zip": ["08123", "94110", "a/b c"]}
    root = tmp_path / "lr=0.1" / "table"
    pq.write_to_dataset(pa.table(columns), root, partition_cols=["year", "zip"])
    assert list(ad.read_parquet(root)) == pa.table(columns).to_pylist()
    assert list(ad.read_parquet(f"file://{root}", columns=["zip"])) == [
        {"zip": code} for code in columns["zip"]
    ]
    assert list(ad.read_parquet(root, hive_partitioning=False)) == [{"x": x} for x in (1, 2, 3)]
    [batch] = ad.read_parquet(root / "year=2023", hive_partitioning={"zip": int}).batch(1)
    assert described(batch) == {
        name: (np.int64, (1,), [value])
        for name, value in {"x": 1, "year": 2023, "zip": 8123}.items()
    }
    with pytest.raises(ad.InvalidArgumentError, match="column 'zip' is 'a/b c'"):
        list(ad.read_parquet(root, hive_partitioning={"zip": int}))


def test_hive_partitions_of_paths_that_come_as_it_runs(tmp_path):
    path = written(tmp_path / "x=9" / "n=7" / "a.parquet", {"x": [1]})
    assert list(ad.read_parquet(ad.Dataset.from_iterable(iter([path])))) == [{"x": 1, "n": 7}]


def test_damage_names_the_file_and_the_column(tmp_path):
    path = written(tmp_path / "a", {"n": [1], "text": ["spoil"]}, compression=None)
    path.write_bytes(path.read_bytes().replace(b"spoil", b"spo\xff\xff"))
    with pytest.raises(ad.DataLossError, match="row 1, column 'text'") as raised:
        list(ad.read_parquet(path))
    assert raised.value.path == str(path)


def test_a_sound_file_that_cannot_be_read_is_not_called_damaged(tmp_path):
    twice = pa.StructArray.from_arrays([pa.array([1]), pa.array([2])], ["a", "a"])
    path = written(tmp_path / "a", {"n": [1], "x": twice})
    with pytest.raises(ad.InvalidArgumentError, match=f"{path}: row 1, column 'x'"):
        list(ad.read_parquet(path))
    assert list(ad.read_parquet(path, columns=["n"])) == [{"n": 1}]


def test_the_size_limit_counts_only_the_columns_that_are_read(tmp_path):
    path = written(tmp_path / "a", {"n": [1], "blob": [bytes(10_000)]})
    assert list(ad.read_parquet(path, columns=["n"], max_record_bytes=1000)) == [{"n": 1}]


@pytest.mark.parametrize(
    ("rows", "options", "columns"),
    [
        (600_000, {"use_dictionary": False}, ["a"]),  # a column that takes several requests
        (20_000, {"row_group_size": 1000}, ["at", "a"]),
        (20_000, {"row_group_size": 1000}, None),
        (600_000, {"use_dictionary": False, "write_statistics": False}, ["a"]),
        (20_000, {"row_group_size": 5000, "use_deprecated_int96_timestamps": True}, ["b", "at"]),
    ],
)
def test_only_the_columns_that_are_read_are_fetched(tmp_path, monkeypatch, rows, options, columns):
    a, b = np.random.default_rng(0).integers(2**62, size=(2, rows))
    table = {"a": a, "b": b, "at": a.view("M8[ns]")}
    path, fetched = written(tmp_path / "a", table, **options), []
    cat_file = LocalFileSystem.cat_file

    def counting(*args, **kwargs):
        fetched.append(len(data := cat_file(*args, **kwargs)))
        return data

    monkeypatch.setattr(LocalFileSystem, "cat_file", counting)
    [batch] = ad.read_parquet(f"file://{path}", columns=columns).batch(rows)
    assert all(np.array_equal(batch[name], table[name]) for name in columns or table)
    footer = pq.read_metadata(path)
    groups = list(map(footer.row_group, range(footer.num_row_groups)))
    chunks = [group.column(number) for group in groups for number in range(group.num_columns)]
    wanted = [chunk.total_compressed_size for chunk in chunks if chunk.path_in_schema in batch]
    assert sum(wanted) <= sum(fetched) <= 1.05 * sum(wanted)
    assert len(fetched) <= 2 + (len(groups) if columns is None else 2 * len(wanted))


@pytest.mark.parametrize(
    ("values", "advice", "mend", "padded"),
    [
        ([[1, 2], None], "replace None", lambda x: [] if x is None else x, [[1, 2], [0, 0]]),
        (
            [[[1], [2, 3]], [[4]]],
            "pad its inner lists",
            lambda x: [[*inner, 0][:2] for inner in x],
            [[[1, 0], [2, 3]], [[4, 0], [0, 0]]],
        ),
    ],
)
async def test_lists_that_cannot_be_padded_get_advice_that_works(
    tmp_path, values, advice, mend, padded
):
    pq.write_table(pa.table({"x": values}), tmp_path / "a")
    rows = ad.read_parquet(tmp_path / "a")
    with pytest.raises(ad.InvalidArgumentError, match=f"{advice}.*collate=list"):
        await rows.padded_batch(2).to_list()
    [batch] = await rows.map(lambda row: mend(row["x"])).padded_batch(2).to_list()
    assert batch.tolist() == padded
    assert len(await rows.batch(2, collate=list).get_single_element()) == 2
