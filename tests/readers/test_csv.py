"""CSV files as people save them, through `read_csv`."""

import json
from decimal import Decimal
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest

import aiodata as ad
from aiodata.queues import Coordinator, FIFOQueue
from tests.fixtures.format_2 import tables
from tests.kit import read, read_with_states
from tests.readers.files import read_across_resumes

SAVED_STATES = json.loads(tables.SAVED.read_text())
LINES = ["id,zip,note", '9007199254740993,007,"two\nlines"', ',012,"a ""b"", c"', "3,120,é"]
ROWS = [
    {"id": 9007199254740993, "zip": "007", "note": "two\nlines"},
    {"id": None, "zip": "012", "note": 'a "b", c'},
    {"id": 3, "zip": "120", "note": "é"},
]
SPELLINGS = {
    "plain": "\n".join(LINES) + "\n",
    "no final newline": "\n".join(LINES),
    "BOM": "\ufeff" + "\n".join(LINES) + "\n",
    "CRLF": "\r\n".join(LINES) + "\r\n",
    "blank lines": "\n" + "\n\n".join(LINES) + "\n\n",
    "rows of delimiters": "\n,,\n".join(LINES),
}


@pytest.fixture
def write(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@pytest.mark.parametrize("spelling", SPELLINGS)
async def test_reads_the_same_across_resumes(write, spelling):
    path = write(SPELLINGS[spelling])
    assert await read_across_resumes(lambda: ad.read_csv([path, path])) == ROWS * 2


async def test_resumes_in_a_later_block_among_quoted_newlines(write):
    note = "x\r\n" * 300
    path = write("n,note\r\n" + "".join(f'{n},"{note}"\r\n' for n in range(3000)))
    dataset = ad.read_csv(path, num_parallel_parser_calls=2).batch(700)
    batches = await read_across_resumes(lambda: dataset)
    assert [n for batch in batches for n in batch["n"]] == list(range(3000))
    assert {text for batch in batches for text in batch["note"]} == {note}


@pytest.mark.parametrize(
    ("text", "encoding", "options"),
    [
        ('a,é\n1,"2,5"\n3,"4,5"\n', "utf-8", {"decimal": ","}),
        ("a,é\n1,2.5\n3,4.5\n", "cp1252", {"encoding": "cp1252"}),
        ("a,é\n1,2.5\n3,4.5\n", "utf-16", {"encoding": "utf-16"}),
    ],
    ids=["decimal comma", "cp1252", "utf-16"],
)
async def test_another_dialect_is_refused_with_the_argument_to_pass(write, text, encoding, options):
    path = write(text, encoding=encoding)
    with pytest.raises(ad.AiodataError, match=next(iter(options))):
        ad.read_csv(path)
    rows = await read_across_resumes(lambda: ad.read_csv(path, **options))
    assert rows == [{"a": 1, "é": 2.5}, {"a": 3, "é": 4.5}]


@pytest.mark.parametrize("known", [True, False])
async def test_semicolons_and_a_title_are_found_across_resumes(write, known):
    files = ad.Dataset.from_iterable([write("Report\n\na;é\n1;2,5\n3;4,5\n")])
    dataset = ad.read_csv(files if known else files.map(str))
    assert await read_across_resumes(lambda: dataset) == [{"a": 1, "é": 2.5}, {"a": 3, "é": 4.5}]


@pytest.mark.parametrize("cell", ["", " ", "NA", "n/a", "NULL", "-", "\u2014", "#DIV/0!", "\\N"])
@pytest.mark.parametrize("rows_for_inference", [1, None])
async def test_a_missing_cell_is_missing(write, cell, rows_for_inference):
    path = write(f"n,x,s,k\n{2**53 + 1},0.1,a,0\n{cell},{cell},{cell},1\n3,4,,2\n")
    dataset = ad.read_csv(path, num_rows_for_inference=rows_for_inference)
    first, last = await dataset.batch(2).to_list()
    assert first["n"].tolist() == [2**53 + 1, None] and last["n"].dtype == np.int64
    assert repr(first["x"].tolist()) == "[0.1, nan]"
    assert [*first["s"], *last["s"]] == ["a", cell or None, None]


async def test_missing_cells_become_nulls_in_parquet(write, tmp_path):
    rows = ad.read_csv(write("n,x,s\n1,nan,a\nNA,,\n"))
    [path] = await rows.write(ad.FileSink(tmp_path / "out", "parquet"))
    assert [column.is_null().to_pylist() for column in pq.read_table(path)] == [[False, True]] * 3


async def test_phone_numbers_keep_their_plus_and_gains_stay_numbers(write):
    path = write("phone,gain\n+4915112345678,+20000000\n,-5\n+12025550100,+30000000\n")
    rows = await read(ad.read_csv(path))
    assert [row["phone"] for row in rows] == ["+4915112345678", None, "+12025550100"]
    assert [row["gain"] for row in rows] == [20_000_000, -5, 30_000_000]


async def test_zeros_are_asked_for_by_name_and_stand_for_no_marker(write):
    path = write("a,b\n1,\nNA,y\n")
    with pytest.raises(ad.InvalidArgumentError, match=r"row 2, column 'a'.*na_value='NA'"):
        ad.read_csv(path, missing_as_zero=True)
    rows = await read(ad.read_csv(path, missing_as_zero=True, na_value="NA"))
    assert rows == [{"a": 1, "b": ""}, {"a": 0, "b": "y"}]


async def test_a_late_fraction_makes_floats(write):
    dataset = ad.read_csv(write("x\n" + "40\n" * 45_000 + "46.5\n"))
    assert await read(dataset.skip(45_000)) == [{"x": 46.5}]


@pytest.mark.parametrize(("floats", "whole"), [(np.float32, 2**24 + 1), (np.float64, 2**53 + 1)])
@pytest.mark.parametrize("ending", ["", ".0"])
async def test_no_whole_number_is_rounded(write, floats, whole, ending):
    path = write(f"x\n0.5\n{whole - 1}\n{whole}{ending}\n")
    reading = partial(ad.read_csv, path, default_float_type=floats)
    assert Decimal((await read(reading()))[-1]["x"]) == whole
    for options in ({"num_rows_for_inference": 1}, {"column_defaults": [0.0]}):
        with pytest.raises(ad.InvalidArgumentError, match=r"row 3.*would round"):
            await read(reading(**options))
    assert (await read(reading(column_defaults=[floats])))[-1]["x"] == whole - 1


async def test_a_stray_word_is_refused_or_skipped_and_never_turns_numbers_into_text(write):
    path = write("n,x\n" + "1,2\n" * 200 + "Total,400\n")
    with pytest.raises(ad.InvalidArgumentError, match=r"row 201, column 'n': 'Total'"):
        ad.read_csv(path)
    assert await read(ad.read_csv(path, ignore_errors=True)) == [{"n": 1, "x": 2}] * 200


@pytest.mark.parametrize("cell", ["\u22127.5", "(7.5)", '"1,234.5"'])
def test_a_number_in_another_spelling_is_not_taken_for_damage_or_a_gap(write, cell):
    with pytest.raises(ad.InvalidArgumentError, match="row 201") as raised:
        ad.read_csv(write("n,x\n" + "1,2\n" * 200 + f"1,{cell}\n"), ignore_errors=True)
    assert "na_value" not in str(raised.value)


@pytest.mark.parametrize("header", ["a,b", "a,b,"])
async def test_a_late_cell_after_the_last_delimiter_is_not_dropped(write, header):
    path = write(f"{header}\n" + "1,2,\n" * 200 + "1,2,5\n")
    with pytest.raises(ad.InvalidArgumentError, match=r"row 201: '5'.*column_names"):
        await read(ad.read_csv(path))
    rows = await read(ad.read_csv(path, column_names=["a", "b", "c"]))
    assert rows[-1] == {"a": 1, "b": 2, "c": 5}


@pytest.mark.parametrize("name", SAVED_STATES)
async def test_an_older_state_goes_on_from_its_row(tmp_path, name):
    saved = SAVED_STATES[name]
    pipelines = tables.every_pipeline(tmp_path, column_defaults={"units": ""})
    dataset = pipelines[name.partition(",")[0]]
    rest, later = await read_with_states(dataset, saved["state"])
    assert rest == saved["rest"]
    assert await read(dataset, later[1]) == rest[1:]


async def test_shuffled_and_repeated_files_share_one_schema(write, tmp_path):
    write("a,b\n1,x\n", "0.csv"), write("a,b\n0.5,7\n", "1.csv")
    dataset = ad.read_csv(ad.Dataset.list_files(tmp_path / "*.csv").repeat(3))
    assert dataset.element_spec["a"].dtype == np.float64
    rows = await dataset.to_list()
    assert {(type(row["a"]), row["b"]) for row in rows} == {(np.float64, "x"), (np.float64, "7")}


async def test_paths_in_memory_share_one_schema(write):
    paths = [write("a,b\n0.5,x\n", "0.csv"), write("a,b\n1,007\n2,8\n", "1.csv")]
    paths.append(write("a,b\n3,9\n", "2.csv"))
    for files in (ad.Dataset.from_iterable(paths), ad.Dataset.from_tensor_slices(paths)):
        [batch] = await ad.read_csv(files).batch(4).to_list()
        assert batch["a"].dtype == np.float64
        assert batch["b"].tolist() == ["x", "007", "8", "9"]


async def test_paths_known_only_when_running_must_agree(write):
    texts = ["a\n1\n", "a\n", "a\n2\n", "a\n0.5\n", "b\n3\n"]
    paths = [write(text, f"{index}.csv") for index, text in enumerate(texts)]

    def reading(*indices, **options):
        return ad.read_csv(ad.Dataset.from_iterable(indices).map(paths.__getitem__), **options)

    assert await read_across_resumes(lambda: reading(0, 1, 2)) == [{"a": 1}, {"a": 2}]
    with pytest.raises(ad.InvalidArgumentError, match=r"3\.csv: column 'a' is float64, but in"):
        await read(reading(0, 3))
    with pytest.raises(ad.InvalidArgumentError, match=r"4\.csv has the columns \['b'\]"):
        await read(reading(0, 4))
    assert await read(reading(0, 3, column_defaults=[0.0])) == [{"a": 1}, {"a": 0.5}]


async def test_files_that_a_filter_drops_are_not_opened(write, tmp_path):
    write("a,b\n1,2\n"), write("About this table\n", "README")
    files = ad.Dataset.list_files(tmp_path / "*").filter(lambda path: path.endswith(".csv"))
    assert await read(ad.read_csv(files)) == [{"a": 1, "b": 2}]


async def test_skipped_rows_are_counted_and_resume(write):
    path = write("a,b\n1,2\n3\n4,5\n6,x\n7,8\n")
    dataset = ad.read_csv(path, column_defaults=[0, 0], ignore_errors=True)
    assert [row["a"] for row in await read_across_resumes(lambda: dataset)] == [1, 4, 7]
    async with dataset.open() as stream:
        assert len([row async for row in stream]) == 3
    assert sum(stage.skipped for stage in stream.stats().stages) == 2


async def test_three_passes_through_a_coordinator(write):
    queue, rows = FIFOQueue(2), []
    async with Coordinator() as coord:
        coord.feed(queue, ad.read_csv(write(SPELLINGS["plain"])).repeat(3))
        while not coord.should_stop():
            rows.append(await queue.dequeue())
    assert rows == ROWS * 3


async def test_an_error_in_the_block_with_two_queues_running(write):
    rows = ad.read_csv(write(SPELLINGS["plain"])).repeat()
    first, second = FIFOQueue(2), FIFOQueue(2)
    with pytest.raises(ZeroDivisionError):
        async with Coordinator() as coord:
            coord.feed(first, rows)
            coord.feed(second, rows)
            for step in range(10):
                assert await first.dequeue() == await second.dequeue()
                if step == 3:
                    raise ZeroDivisionError
    assert first.is_closed() and second.is_closed()
