import gzip

import numpy as np
import pytest

import aiodata as ad
from aiodata._elements.columns import Columns
from aiodata._operators.stages import shuffle
from aiodata.recipes import make_csv_dataset
from tests.kit import read, read_with_states
from tests.readers.files import read_across_resumes

TABLE = "n,x,text\n1,0.5,a\n,,b\n3,1.5,\n"
COLUMNS = {"n": [1, 0, 3], "x": [0.5, 0, 1.5], "text": ["a", "b", ""]}


@pytest.fixture
def write(tmp_path):
    def write(*texts):
        paths = [tmp_path / f"{index}.csv" for index in range(len(texts))]
        for path, text in zip(paths, texts, strict=True):
            path.write_text(text)
        return paths

    return write


def whole(files, **options):
    return make_csv_dataset(files, 1000, num_epochs=1, shuffle=False, **options)


def counting(start, stop):
    return "n,twice\n" + "".join(f"{n},{2 * n}\n" for n in range(start, stop))


async def test_names_and_types_are_inferred_and_empty_cells_default(write):
    columns = await whole(write(TABLE)).get_single_element()
    assert {name: values.tolist() for name, values in columns.items()} == COLUMNS
    assert [values.dtype for values in columns.values()] == [np.int64, np.float32, object]


async def test_label(write):
    dataset = whole(write(TABLE), label_name="x", default_float_type=np.float64)
    assert await read(dataset) == [[{"n": COLUMNS["n"], "text": COLUMNS["text"]}, COLUMNS["x"]]]
    features, label = dataset.element_spec
    assert (list(features), label) == (["n", "text"], ad.TensorSpec((None,), np.float64))


async def test_selected_columns_with_defaults(write):
    dataset = whole(write(TABLE), select_columns=["text", 0], column_defaults=[-1, "none"])
    assert await read(dataset) == [{"n": [1, -1, 3], "text": ["a", "b", "none"]}]


async def test_a_dtype_makes_a_column_required(write):
    with pytest.raises(ad.InvalidArgumentError, match=r"0\.csv, row 2, column 'n'.* is missing"):
        await read(whole(write(TABLE), column_defaults=[np.int32, 0.0, ""]))


async def test_a_column_that_starts_empty_is_typed_from_later_rows(write):
    files = write("n,x\n" + "1,\n" * 300 + "1,2.5\n")
    assert (await read(whole(files)))[0]["x"] == [0] * 300 + [2.5]


async def test_a_late_misfit_names_its_place_and_the_remedy(write):
    files = write(counting(0, 200) + "oops,1\n7,14\n")
    with pytest.raises(ad.InvalidArgumentError, match=r"0\.csv, row 201, column 'n'.*_defaults"):
        await read(whole(files))
    assert (await read(whole(files, ignore_errors=True)))[0]["n"] == [*range(200), 7]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("1,2.5\n", {"header": False, "column_names": ["a", "b"]}),
        ("x,y\n1,2.5\n", {"column_names": ["a", "b"]}),
        ("% note\na,b\n% note\n1,2.5\n", {"comment": "%"}),
        ("Title\n\na;b\n1;2,5\n", {"skip_rows": 2, "field_delim": ";", "decimal": ","}),
        ("a,b\n1,2.5\n", {"retry": ad.Retry(2), "storage_options": {}}),
        ("a ,b\n1 , 2.5\n", {"trim_spaces": True, "max_record_bytes": 20}),
        ("a,b\n?,2.5\n", {"na_value": "?", "column_defaults": [1, 0.0]}),
    ],
)
async def test_options_reach_the_reader(write, text, options):
    assert await read(whole(write(text), **options)) == [{"a": [1], "b": [2.5]}]


@pytest.mark.parametrize(("name", "method"), [("a.csv.gz", None), ("a", "GZIP")])
async def test_compression(tmp_path, name, method):
    (tmp_path / name).write_bytes(gzip.compress(TABLE.encode()))
    assert await read(whole(tmp_path / name, compression_type=method)) == [COLUMNS]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (["a,a\n1,2\n"], {}, "duplicate column names"),
        ([TABLE], {"column_names": ["a", "b", "a"]}, "duplicate column names"),
        ([TABLE], {"header": False}, "pass column_names"),
        ([TABLE, "n,y,text\n1,2,c\n"], {}, r"1\.csv: the header differs"),
        ([TABLE], {"label_name": "y"}, "label_name 'y' is not one of"),
        ([TABLE], {"label_name": "x", "select_columns": ["n"]}, "label_name 'x' is not one of"),
        ([TABLE], {"comment": "//"}, "comment must be one character"),
    ],
)
def test_errors_when_built(write, texts, options, message):
    with pytest.raises(ad.InvalidArgumentError, match=message):
        whole(write(*texts), **options)


async def test_shuffled_epochs_keep_rows_whole_and_resume(write):
    files = write(counting(0, 10), counting(10, 20))
    options = {"label_name": "twice", "num_epochs": 2, "shuffle_buffer_size": 6}
    batches = await read_across_resumes(lambda: make_csv_dataset(files, 7, **options))
    numbers = [n for features, _ in batches for n in features["n"]]
    assert sorted(numbers[:20]) == sorted(numbers[20:]) == list(range(20))
    assert numbers[:20] != numbers[20:]
    assert [label for _, labels in batches for label in labels] == [2 * n for n in numbers]


async def test_shuffle_also_shuffles_the_files(write):
    files = write(*(counting(n, n + 1) for n in range(8)))
    dataset = make_csv_dataset(files, 8, shuffle_buffer_size=1, shuffle_seed=0)
    first, second = (batch["n"] for batch in await read(dataset.take(2)))
    assert sorted(first) == sorted(second) == list(range(8))
    assert sorted(first) != first != second


async def test_sloppy_reads_lose_nothing(write):
    files = write(counting(0, 10), counting(10, 20))
    [batch] = await read(whole(files, num_parallel_reads=2, sloppy=True, prefetch_buffer_size=0))
    assert sorted(batch["n"]) == list(range(20))


async def test_a_restore_after_sloppy_reads_and_a_shuffle_loses_nothing(write):
    files = write(counting(0, 10), counting(10, 20))
    options = {"num_parallel_reads": 2, "sloppy": True, "shuffle_buffer_size": 4}
    dataset = make_csv_dataset(files, 3, num_epochs=1, **options)
    batches, states = await read_with_states(dataset)
    for k, state in enumerate(states):
        both = batches[:k] + await read(dataset, state)
        assert {n for batch in both for n in batch["n"]} == set(range(20))


async def test_builds_no_rows(write, monkeypatch):
    built, iterate = [], Columns.__iter__
    monkeypatch.setattr(Columns, "__iter__", lambda self: built.append(len(self)) or iterate(self))
    files = write(counting(0, 3000), counting(3000, 5000))
    dataset = make_csv_dataset(files, 64, label_name="n", num_epochs=2, shuffle_buffer_size=500)
    batches = await dataset.to_list()
    assert sum(labels.sum() for _, labels in batches) == 2 * sum(range(5000))
    assert sum(built) <= 2 * len(batches), "only whole batches may become objects"


def test_the_shuffle_buffer_is_emptied_a_batch_at_a_time(tmp_path, monkeypatch):
    taken, rows = [], shuffle._Buffer.places
    monkeypatch.setattr(
        shuffle._Buffer, "places", lambda self, slots: taken.append(len(slots)) or rows(self, slots)
    )
    (tmp_path / "a.csv").write_text("a\n" + "1\n" * 3000)
    assert len(list(make_csv_dataset(tmp_path / "a.csv", 1000, num_epochs=1))) == 3
    assert len(taken) <= 4  # One is for the order of the files.
