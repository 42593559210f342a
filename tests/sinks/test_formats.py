"""What each format stores, where files are cut, and what other programs make of them."""

import asyncio
import os
import subprocess

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest
import trio

import aiodata as ad
from tests.kit import CHUNKINGS, numbers
from tests.sinks.folders import ELEMENTS, READERS, numbers_in, published, rows, unfinished, write


@pytest.mark.parametrize("compression", [None, "gzip", "zstd"])
@pytest.mark.parametrize("format", READERS)
def test_the_reader_gives_back_what_was_written(tmp_path, format, compression):
    paths = write(rows(25, format), tmp_path, format, rows_per_file=10, compression=compression)
    assert paths == published(tmp_path)
    assert [len(numbers_in([path], format)) for path in paths] == [10, 10, 5]
    assert list(READERS[format](tmp_path)) == list(rows(25, format))
    assert unfinished(tmp_path) == []


@pytest.mark.parametrize("compression", ["zlib", "bz2", "xz"])
def test_the_suffix_names_the_compression(tmp_path, compression):
    paths = write(rows(3), tmp_path, compression=compression)
    assert numbers_in(paths) == numbers_in(paths, compression=compression) == [0, 1, 2]


@pytest.mark.parametrize(
    ("format", "limit", "length"),
    [("parquet", 80, 10), ("jsonl", 30, 4), ("tar", 5000, 5), ("tfrecord", 100, 6)],
)
def test_a_file_ends_with_the_row_that_fills_it(tmp_path, format, limit, length):
    for number, sizes in enumerate(CHUNKINGS):
        dataset = numbers(23, sizes).map(lambda n: ELEMENTS[format](n + 10))
        paths = write(dataset, tmp_path / str(number), format, bytes_per_file=limit)
        whole = list(range(10, 33))
        expected = [whole[start : start + length] for start in range(0, 23, length)]
        assert [numbers_in([path], format) for path in paths] == expected


def test_one_chunk_may_fill_a_thousand_files(tmp_path):
    paths = write(ad.Dataset.range(1100), f"memory://{tmp_path}", rows_per_file=1)
    assert (len(paths), list(ad.read_jsonl(paths[-2:]))) == (1100, [1098, 1099])


def test_an_empty_dataset_finishes_with_no_file(tmp_path):
    assert write(rows(0), tmp_path, "parquet") == []
    assert list(ad.Dataset.follow_files(tmp_path, writers=1)) == []


def test_other_programs_read_the_folder_and_skip_what_is_unfinished(tmp_path):
    for format in ("parquet", "jsonl", "tar"):
        write(rows(25, format), tmp_path / format, format, rows_per_file=10)
        (tmp_path / format / "_aiodata/0/00000004.0123456789abcdef.tmp").write_bytes(b"half a file")
    whole = list(range(25))
    assert pq.read_table(tmp_path / "parquet")["n"].to_pylist() == whole
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        for reader, files in [
            ("parquet", "parquet"),
            ("parquet", "parquet/*"),
            ("json", "jsonl/*"),
        ]:
            found = database.execute(f"from read_{reader}(?)", [f"{tmp_path}/{files}"]).fetchall()
            assert found == [(n,) for n in whole]
    for path in published(tmp_path / "tar"):
        done = subprocess.run(["tar", "xf", path, "-C", tmp_path], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert [int(path.read_bytes()) for path in sorted(tmp_path.glob("*.n"))] == whole


def test_json_takes_numpy_values_and_any_text(tmp_path):
    row = {
        "a": np.arange(2),
        "b": np.float32(0.5),
        "c": np.uint64(2**63 + 1),
        "d": "é\n\r\u2028\ud83d",
    }
    paths = write(ad.Dataset.from_iterable([row, None, [1]]), tmp_path)
    assert list(ad.read_jsonl(paths)) == [{**row, "a": [0, 1]}, None, [1]]


@pytest.mark.parametrize("value", [b"a", np.datetime64(1, "ns"), {1}])
def test_what_is_not_json_is_refused_by_row_and_column(tmp_path, value):
    dataset = ad.Dataset.from_iterable([{"n": 0}, {"n": 1}, {"n": 2}, {"n": 3, "bad": value}])
    with pytest.raises(ad.InvalidArgumentError, match="element 3 is not JSON in column 'bad'"):
        write(dataset, tmp_path, rows_per_file=2)
    assert (numbers_in(tmp_path), unfinished(tmp_path)) == ([0, 1], [])


@pytest.mark.parametrize("key", ["a/b", "./a", "v1.2/é " + "x" * 200, "12:30"])
def test_tar_keys_come_back(tmp_path, key):
    sample = {"__key__": key, "seg.png": b"\0", "txt": "é"}
    paths = write(ad.Dataset.from_iterable([sample]), tmp_path, "tar")
    assert list(ad.read_tar(paths)) == [{**sample, "txt": "é".encode()}]


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        *(
            ({"__key__": key, "txt": b""}, "must be a relative name")
            for key in ("../a", "a/../../b", "/a", "C:/a", "..\\a", "a.b", "a/", "", "a\0b", 7)
        ),
        ({"__key__": "a", "txt/../../b": b""}, "not a file extension"),
        ({"__key__": "a", "JPG": b""}, "in lower case"),
        ({"__key__": "a", "cls": 7}, "bytes or text in 'cls', not int"),
        ({"__key__": "first", "jpg": b""}, "would read as one"),
        ({"__key__": "__meta__/a", "txt": b""}, "skip as metadata"),
        ({"__key__": "__a", "b__": b""}, "skip as metadata"),
        ({"__key__": "a"}, "must be like"),
        (b"a", "must be like"),
    ],
)
def test_a_sample_that_would_not_read_back_is_refused(tmp_path, sample, message):
    dataset = ad.Dataset.from_iterable([{"__key__": "first", "txt": b""}, sample])
    with pytest.raises(ad.InvalidArgumentError, match=f"element 1 .*{message}"):
        write(dataset, tmp_path, "tar")
    assert published(tmp_path) == unfinished(tmp_path) == []


@pytest.mark.parametrize(
    "options",
    [
        {"format": "csv"},
        {"folder": ""},
        {"folder": 7},
        {"folder": "http://127.0.0.1/a"},
        {"rows_per_file": 0},
        {"bytes_per_file": 1.5},
        {"max_wait": 0},
        {"compression": "auto"},
        {"compression": "snappy"},
        {"compression": "xz", "format": "parquet"},
        {"schema": {"a": int}, "format": "parquet"},
        {"schema": object()},
        *({"writer": name} for name in ("", "../a", "a/b", ".a", None)),
    ],
)
def test_bad_arguments(tmp_path, options):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(options))):
        ad.FileSink(**{"folder": tmp_path, "format": "jsonl", **options})


def test_what_could_never_be_published_is_refused(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match="infinite"):
        write(rows(1).repeat(), tmp_path)
    with pytest.raises(ad.InvalidArgumentError, match="needs a sink"):
        asyncio.run(rows(1).write(tmp_path))
    assert os.listdir(tmp_path) == []


def test_on_trio(tmp_path):
    paths = trio.run(rows(25).write, ad.FileSink(tmp_path, "jsonl", rows_per_file=10))
    assert numbers_in(paths) == list(range(25))


@pytest.mark.parametrize("scheme", ["file://", "memory://"])
def test_urls(tmp_path, scheme):
    url = f"{scheme}{tmp_path}/set [1]"
    paths = write(rows(5, "parquet"), url, "parquet", rows_per_file=2)
    assert paths == list(ad.Dataset.follow_files(url, writers=1))
    assert numbers_in(paths, "parquet") == list(range(5))
