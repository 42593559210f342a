"""CSV files as people save them, through `read_csv`."""

import numpy as np
import pytest

import aiodata as ad
from aiodata.queues import Coordinator, FIFOQueue
from tests.kit import read
from tests.readers.files import read_across_resumes

LINES = ["id,zip,note", '9007199254740993,007,"two\nlines"', ',012,"a ""b"", c"', "3,120,é"]
ROWS = [
    {"id": 9007199254740993, "zip": "007", "note": "two\nlines"},
    {"id": 0, "zip": "012", "note": 'a "b", c'},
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


async def test_a_marker_among_numbers_is_refused(write):
    path = write("a,b\n1,x\nNA,y\n")
    with pytest.raises(ad.InvalidArgumentError, match="na_value='NA'"):
        ad.read_csv(path)
    assert [row["a"] for row in await read(ad.read_csv(path, na_value="NA"))] == [1, 0]


async def test_whole_floats_that_float32_would_round_are_float64(write):
    dataset = ad.read_csv(write("small,large\n2.0,16777217.0\n"))
    assert dataset.element_spec == {
        "small": ad.TensorSpec((), np.float32),
        "large": ad.TensorSpec((), np.float64),
    }
    assert await read(dataset) == [{"small": 2, "large": 16777217}]


async def test_shuffled_and_repeated_files_share_one_schema(write, tmp_path):
    write("a,b\n1,x\n", "0.csv"), write("a,b\n0.5,7\n", "1.csv")
    dataset = ad.read_csv(ad.Dataset.list_files(tmp_path / "*.csv").repeat(3))
    assert dataset.element_spec["a"].dtype == np.float32
    rows = await dataset.to_list()
    assert {(type(row["a"]), row["b"]) for row in rows} == {(np.float32, "x"), (np.float32, "7")}


async def test_paths_in_memory_share_one_schema(write):
    paths = [write("a,b\n0.5,x\n", "0.csv"), write("a,b\n1,007\n2,8\n", "1.csv")]
    paths.append(write("a,b\n3,9\n", "2.csv"))
    for files in (ad.Dataset.from_iterable(paths), ad.Dataset.from_tensor_slices(paths)):
        [batch] = await ad.read_csv(files).batch(4).to_list()
        assert batch["a"].dtype == np.float32
        assert batch["b"].tolist() == ["x", "007", "8", "9"]


async def test_paths_known_only_when_running_must_agree(write):
    texts = ["a\n1\n", "a\n", "a\n2\n", "a\n0.5\n", "b\n3\n"]
    paths = [write(text, f"{index}.csv") for index, text in enumerate(texts)]

    def reading(*indices, **options):
        return ad.read_csv(ad.Dataset.from_iterable(indices).map(paths.__getitem__), **options)

    assert await read_across_resumes(lambda: reading(0, 1, 2)) == [{"a": 1}, {"a": 2}]
    with pytest.raises(ad.InvalidArgumentError, match=r"3\.csv: column 'a' is float32, but in"):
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
