import csv
import io
import json
import random
import threading

import numpy as np
import pytest

from aiodata._formats.csv.codec import Csv
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.schema import infer_schema
from aiodata._formats.format import Place
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import plain, read, read_every_way, read_until_error, saved

CLEAN = 'id,name,score\n1,"Zoë, ""Z""",0.5\n2,Bob,\n'
ROWS = [{"id": 1, "name": 'Zoë, "Z"', "score": 0.5}, {"id": 2, "name": "Bob", "score": 0.0}]


@pytest.mark.parametrize(
    ("content", "options"),
    [
        (CLEAN, {}),
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
        (CLEAN.replace("\n", "\r"), {}),
        (CLEAN.rstrip(), {}),
        ("\n" + CLEAN.replace("\n", "\n\r\n  \n,,\n"), {}),
        (CLEAN.replace("\n", ",\n"), {}),
        ('sep=;\r\nid;name;score\n1;"Zoë, ""Z""";0.5\n2;Bob;\n', {}),
        ('id, name, score\n1, "Zoë, ""Z""" , 0.5\n 2 , Bob , \n', {}),
        ('id,name ,score\n +1,"Zoë, ""Z""", .5\n2 ,Bob, \n', {}),
        ('id\tname\tscore\n1\tZoë, "Z"\t0,5\n2\tBob\t\n', {"field_delim": "\t", "decimal": ","}),
        ('A "title\r\n\r\n' + CLEAN, {"skip_rows": 2}),
        ('§ a,"b\n' + CLEAN.replace("\n", '\n§,"\n'), {"comment": "§"}),
        (CLEAN.replace("Bob,", "Bob,NA"), {"na_value": ["?", "NA"]}),
        (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
        (CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
    ],
)
def test_reads_like_the_clean_file(tmp_path, content, options):
    file = saved(tmp_path / "a.csv.gz", content)
    schema = infer_schema([file], Dialect(**options), column_defaults={"score": 0.0})
    assert read_every_way(Csv(schema), file) == ROWS


@pytest.mark.parametrize("seed", range(20))
def test_agrees_with_the_csv_module(tmp_path, seed):
    rng = random.Random(seed)

    def cell():
        text = "".join(rng.choices('ab,"\n\r# é\ufeff', k=rng.randrange(5)))
        if rng.random() < 0.5:
            return '"' + text.replace('"', '""') + '"'
        return "x" + text.translate(dict.fromkeys(b",\r\n"))

    names = list("abc"[: 1 + seed % 3])
    lines = [",".join(cell() for _ in names) + rng.choice(["\n", "\r\n", "\r"]) for _ in range(12)]
    expected = list(csv.DictReader(io.StringIO("".join(lines), newline=""), names))
    comments = (rng.choice(["", "", "\n", '#,"\n', '#"a","\r\n']) for _ in lines)
    file = saved(tmp_path / "a", "".join(map(str.__add__, comments, lines)))
    dialect = Dialect(header=False, comment="#", trim_spaces=False)
    schema = infer_schema([file], dialect, column_names=names, column_defaults=[""] * len(names))
    assert read_every_way(Csv(schema), file, [1, 5, 30]) == expected


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (b"x,a,1.0", r"row 3, column 'n': 'x' is not a valid int64.*column_defaults"),
        (b"2.5,a,1.0", "row 3, column 'n'.*num_rows_for_inference"),
        (b"007,a,1.0", "row 3, column 'n'.*leading zero"),
        (b"0x1f,a,1.0", "row 3, column 'n'"),
        (b"9223372036854775808,a,1.0", "row 3, column 'n'.*too large"),
        (b"3,a,9007199254740993", "row 3, column 'x'.*float64 would round"),
        (b"3,a,gone", "row 3, column 'x'.*na_value"),
        (b"3,a", "row 3: expected 3 cells, but '3,a' has 2.*ignore_errors"),
        (b"3,a,1.0,4", "row 3: expected 3 cells"),
        (b"# note", "row 3.*comment='#'"),
        (b"3,caf\xe9,1.0", "row 3: byte 0xe9.*encoding="),
        (b'3,"a,1.0', "row 3.*use_quote_delim=False"),
        (b'3,"a" b,1.0', "row 3.*use_quote_delim=False"),
        (b'3, "a,b",1.0', "row 3.*trim_spaces=True"),
    ],
)
@pytest.mark.parametrize("last", [b"d", b'"d"'])
def test_bad_row(tmp_path, row, message, last):
    good = b"n,s,x\n1,a,1.0\n2,b,2.0\n"
    schema = infer_schema([saved(tmp_path / "good", good)])
    file = saved(tmp_path / "a", good + row + b"\n4," + last + b",4.0\n5,e,5.0")
    rows = read_until_error(Csv(schema), file, InvalidArgumentError, message)
    assert [row["n"] for row in rows] == [1, 2]
    lenient = Csv(schema, ignore_errors=True)
    assert [row["n"] for row in read_every_way(lenient, file, [1, 20])] == [1, 2, 4, 5]
    assert sum(block.skipped for block in lenient.read(file, Place())) == 1


@pytest.mark.parametrize("default", [0, np.uint8(0), 0.0, False, None])
@pytest.mark.parametrize("na_value", ["", "NA", "-9"])
def test_a_cell_reads_the_same_beside_any_other(tmp_path, default, na_value):
    """Clean blocks, doubtful ones and bad ones each have their own way to be parsed."""
    cells = [
        "1",
        " 1",
        "+1",
        "-0",
        "-01",
        "01",
        " 01",
        '"01"',
        "0x1",
        "-0x1",
        "1.",
        ".5",
        "1e2",
        "0e0",
    ]
    cells += ["256", "1e39", "nan", "-Inf", "1_0", "", " ", '""', "NA", " NA", "-9", " -9", "tRue"]
    schema = infer_schema(
        [saved(tmp_path / "a", "n,x\n1,1\n")],
        Dialect(na_value=na_value),
        column_defaults={} if default is None else {"x": default},
    )
    for cell in cells:
        outcomes = {
            repr(
                read(
                    Csv(schema, ignore_errors=True), saved(tmp_path / "a", f"n,x\n1,{cell}\n{bad}")
                )
            )
            for bad in ("", "too,many,cells\n", "1,misfit\n")
        }
        assert len(outcomes) == 1, cell


def test_several_full_blocks(tmp_path):
    file = saved(tmp_path / "a", "n,s\r\n" + "".join(f"{n},é{n}\r\n" for n in range(100_000)))
    assert read(Csv(infer_schema([file])), file) == [{"n": n, "s": f"é{n}"} for n in range(100_000)]


def test_declared_defaults(tmp_path):
    file = saved(tmp_path / "a", "a,b,c,d,e\n007,1.5,x,TRUE,y\n,,,,\n")
    defaults = [np.int32(-1), 2.0, ["?"], False, b"z"]
    [block] = Csv(infer_schema([file], column_defaults=defaults)).read(file, Place())
    columns = block.records.values()
    assert list(map(plain, columns)) == [[7, -1], [1.5, 2], ["x", "?"], [True, False], [b"y", b"z"]]
    assert [column.dtype for column in columns] == [np.int32, np.float64, object, bool, object]
    assert all(column.flags.writeable for column in columns)


@pytest.mark.parametrize("dtype", [np.int64, np.float64, str])
def test_required_column(tmp_path, dtype):
    file = saved(tmp_path / "a", "a,b\n1,2\n3,\n")
    codec = Csv(infer_schema([file], column_defaults={"b": dtype}))
    assert len(read_until_error(codec, file, InvalidArgumentError, "row 2.*'b'.*no default")) == 1


def test_each_file_has_its_header_checked(tmp_path):
    codec = Csv(infer_schema([saved(tmp_path / "a", "a,b\n1,2\n")]), ignore_errors=True)
    other = saved(tmp_path / "b", "b,a\n1,2\n")
    assert read_until_error(codec, other, InvalidArgumentError, "header differs") == []
    assert read(codec, saved(tmp_path / "c", "")) == read(codec, saved(tmp_path / "d", "a,b")) == []


@pytest.mark.parametrize("rest", ["x" * 50, "x" * 50 + "\n2\n", '"' + "x\n" * 50])
def test_row_limit(tmp_path, rest):
    schema = infer_schema([saved(tmp_path / "a", "a\n1\n")])
    file = saved(tmp_path / "b", "a\n1\n" + rest)
    codec = Csv(schema, max_record_bytes=20)
    assert read_until_error(codec, file, DataLossError, "offset 4.*max_record_bytes=20") == [
        {"a": 1}
    ]


@pytest.mark.parametrize(
    ("last", "error"), [("x", InvalidArgumentError), ("1" * 99, DataLossError)]
)
def test_parse_threads_keep_the_order_and_end_with_the_read(tmp_path, last, error):
    file = saved(tmp_path / "a", "n\n" + "".join(f"{n}\n" for n in range(50)) + last)
    schema = infer_schema([file], column_defaults=[0])
    codec = Csv(schema, max_record_bytes=20, block_bytes=1, parse_threads=3)
    before = set(threading.enumerate())
    assert read_until_error(codec, file, error, "row") == [{"n": n} for n in range(50)]
    abandoned = codec.read(file, Place())
    next(abandoned)
    abandoned.close()
    assert set(threading.enumerate()) <= before


def test_row_longer_than_a_block(tmp_path):
    text = "long\n" * 500_000
    file = saved(tmp_path / "a", f'a,b\n"{text}",1\n')
    assert read(Csv(infer_schema([file])), file) == [{"a": text, "b": 1}]


def test_csv_spectrum(public_data):
    paths = sorted((public_data / "csv-spectrum" / "csvs").iterdir())
    assert paths
    for path in paths:
        answer = path.parents[1] / "json" / f"{path.stem}.json"
        expected, file = json.loads(answer.read_bytes()), File(str(path))
        as_text = infer_schema([file], column_defaults=[""] * len(expected[0]))
        assert read_every_way(Csv(as_text), file) == expected
        for row, cells in zip(read(Csv(infer_schema([file])), file), expected, strict=True):
            assert all(str(row[name]) == (cell or "None") for name, cell in cells.items())


@pytest.mark.parametrize(("name", "count"), [("taxi.csv", 5000), ("penguins.csv", 334)])
def test_public_tables(public_data, name, count):
    file = File(str(public_data / name))
    schema = infer_schema([file])
    rows = read(Csv(schema), file)
    with open(file.path, newline="") as stream:
        expected = list(csv.DictReader(stream))
    assert len(rows) == count
    for column in schema.columns:
        values, cells = ([row[column.name] for row in table] for table in (rows, expected))
        if column.type == "str":
            assert values == [cell or None for cell in cells]
        else:
            np.testing.assert_array_equal(
                np.array(values, float), [float(c or "nan") for c in cells]
            )
