import gzip
from datetime import date

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from aiodata._formats.format import Place
from aiodata._formats.parquet import Parquet
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import read, read_every_way, read_until_error, saved

LONG = 2**62 + 1


def written(path, columns, **options):
    pq.write_table(pa.table(columns), path, **{"row_group_size": 2, **options})
    return File(str(path))


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("values", "kind", "dtype"),
    [
        ([1, 2, LONG], pa.int64(), np.int64),
        ([LONG, 2, None], pa.int64(), object),
        ([0.5, 1.5, 2.5], pa.float32(), np.float32),
        ([True, False, True], pa.bool_(), bool),
        ([True, False, None], pa.bool_(), object),
        (["é", "", None], pa.string(), object),
        ([b"a\0", b"", None], pa.binary(), object),
        (["a", None, "a"], pa.dictionary(pa.int32(), pa.string()), object),
        ([date(2020, 1, n) for n in (1, 2, 3)], pa.date32(), "datetime64[D]"),
        ([[LONG], [LONG, None], None, [], [3]], pa.list_(pa.int64()), object),
        ([[["a"], []], [["b", "c"]], []], pa.large_list(pa.list_(pa.string())), object),
        ([[1, 2], [3, 4], [5, 6]], pa.list_(pa.int16(), 2), np.int16),
        ([[1, 2], [None, 4], [LONG, None]], pa.list_(pa.int64(), 2), object),
        ([{"id": LONG}, {"id": None}, None], pa.struct([("id", pa.int64())]), object),
    ],
)
def test_column_types(tmp_path, values, kind, dtype, statistics):
    file = written(tmp_path / "a", {"x": pa.array(values, kind)}, write_statistics=statistics)
    assert [row["x"] for row in read_every_way(Parquet(), file, [1, 1000])] == values
    assert {block.records["x"].dtype for block in Parquet().read(file, Place())} == {
        np.dtype(dtype)
    }


def test_lists_are_typed_arrays_and_null_floats_are_nan(tmp_path):
    file = written(tmp_path / "a", {"ids": [[1, 2], [None]], "x": [None, 1.0]})
    [block] = Parquet().read(file, Place())
    assert block.records["ids"][0].dtype == np.int64
    assert block.records["ids"][1] == [None]
    np.testing.assert_array_equal(block.records["x"], [np.nan, 1.0])


def test_selection_and_resume_within_a_row_group(tmp_path):
    columns = {"a": range(10), "b": range(10, 20), "c": range(10)}
    file = written(tmp_path / "a.parquet.gzip", columns, row_group_size=4, compression="gzip")
    for start in range(11):
        rows = read(Parquet(["b", "a"]), file, Place(start, start))
        assert [list(row.items()) for row in rows] == [
            [("b", n + 10), ("a", n)] for n in range(start, 10)
        ]
    assert read_until_error(Parquet(["d"]), file, InvalidArgumentError, "no column 'd'") == []


def test_no_rows(tmp_path):
    assert read(Parquet(), written(tmp_path / "a", {"x": pa.array([], pa.int64())})) == []


def test_damaged_page_comes_after_the_good_rows(tmp_path):
    path = tmp_path / "a"
    written(path, {"x": ["a", "b", "spoil"]}, compression=None, write_page_checksum=True)
    file = saved(path, path.read_bytes().replace(b"spoil", b"SPOIL"))
    assert read_until_error(Parquet(), file, DataLossError, "row 3") == [{"x": "a"}, {"x": "b"}]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-10], "truncated"),
        (lambda data: b"", "not Parquet"),
        (gzip.compress, "gzip"),
        (lambda data: data, "max_record_bytes=100"),
    ],
)
def test_bad_files(tmp_path, spoil, message):
    written(tmp_path / "a", {"x": ["x" * 1000]})
    file = saved(tmp_path / "b", spoil((tmp_path / "a").read_bytes()))
    assert read_until_error(Parquet(max_record_bytes=100), file, DataLossError, message) == []


@pytest.mark.parametrize("columns", [[], [1], ["a", "a"]])
def test_arguments(columns):
    with pytest.raises(InvalidArgumentError, match="distinct names"):
        Parquet(columns)


@pytest.mark.parametrize(
    ("column", "row_bytes"),
    [
        (["x" * 5000] * 200, 5000),
        ([None, *[b"x" * 5000] * 200], 5000),
        ([[], *[[{"text": "x" * 2500}] * 2] * 200], 5000),
        (pa.array([b"x" * 5000] * 200, pa.binary(5000)), 5000),
        ([[0] * 625] * 200, 5000),
        ([*map(str, range(100)), *["x" * 5000] * 100], 5000 // 16),
    ],
    ids=range(6),
)
def test_a_block_is_sized_by_what_a_dictionary_stands_for(tmp_path, column, row_bytes):
    file = written(tmp_path / "a.parquet", {"x": column}, row_group_size=None)
    sizes = [len(block.records["x"]) for block in Parquet(block_bytes=20_000).read(file, Place())]
    assert sum(sizes) == len(column)
    assert 10_000 <= max(sizes) * row_bytes <= 30_000
