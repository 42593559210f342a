import gzip

import numpy as np
import pytest

from aiodata._formats.csv.codec import Csv
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.schema import infer_schema
from aiodata.errors import AiodataError, InvalidArgumentError
from tests.formats.reading import read, saved

TABLE = "a,b,c\n1,2,3\n4,5,6\n"


@pytest.mark.parametrize(
    ("cells", "kind", "values"),
    [
        (["1", "", "-3"], "int64", [1, None, -3]),
        (["9007199254740993", ""], "int64", [9007199254740993, None]),
        (["1", "18446744073709551617", ""], "str", ["1", "18446744073709551617", None]),
        (["007", "12"], "str", ["007", "12"]),
        (["0", "0.5", "1e3", "-inf"], "float64", [0, 0.5, 1000, -np.inf]),
        (["17031081001.0", "1"], "float64", [17031081001, 1]),
        (["9007199254740993.0"], "str", ["9007199254740993.0"]),
        (["1e300", "0.5"], "float64", [1e300, 0.5]),
        (["NA", "US", " x "], "str", ["NA", "US", " x "]),
        (["2020-01-02", "1.2.3"], "str", ["2020-01-02", "1.2.3"]),
        (["", ""], "str", [None, None]),
        ([""] * 60_000 + ["5", "NA"], "int64", [None] * 60_000 + [5, None]),
        (["+1", "NaN", " 2 "], "int64", [1, None, 2]),
        (["+1.5", ".5", "5.", "1E+2", "Infinity"], "float64", [1.5, 0.5, 5, 100, np.inf]),
        (["$5", "7%"], "str", ["$5", "7%"]),
        (["-", "NA"], "str", ["-", "NA"]),
    ],
)
def test_types(tmp_path, cells, kind, values):
    file = saved(tmp_path / "a", "n,x\n" + "".join(f"1,{cell}\n" for cell in cells))
    schema = infer_schema([file])
    assert schema.columns[1].type == kind
    assert [row["x"] for row in read(Csv(schema), file)] == values


def test_how_far_inference_looks(tmp_path):
    files = [saved(tmp_path / str(n), text) for n, text in enumerate(["", "x\n1\n2\n", "x\n2.5\n"])]

    def kind(**options):
        return infer_schema(files, **options).columns[0].type

    assert kind(num_rows_for_inference=2) == "int64"
    assert kind(num_rows_for_inference=None) == "float64"
    assert kind(default_float_type=np.float32) == "float32"


@pytest.mark.parametrize(
    ("content", "dialect", "options", "first"),
    [
        (TABLE, {}, {"select_columns": ["c", 0]}, {"a": 1, "c": 3}),
        (TABLE, {}, {"select_columns": [1], "column_defaults": [""]}, {"b": "2"}),
        (TABLE, {}, {"column_defaults": {"b": ""}}, {"a": 1, "b": "2", "c": 3}),
        (TABLE, {}, {"column_names": list("xyz")}, {"x": 1, "y": 2, "z": 3}),
        ("1,2\n", {"header": False}, {"column_names": ["x", "y"]}, {"x": 1, "y": 2}),
        (",a\n0,5\n", {}, {}, {"Unnamed: 0": 0, "a": 5}),
        ("0.5,1\n5,6\n", {}, {"header_given": True}, {"0.5": 5, "1": 6}),
        ("0,1\n5,6\n", {}, {}, {"0": 5, "1": 6}),
        ("full name\nAda King\n", {}, {}, {"full name": "Ada King"}),
        ("a;b\n1;2\n", {}, {"column_names": ["line"]}, {"line": "1;2"}),
        ('a,b\n"x,y"\n', {"use_quote_delim": False}, {}, {"a": '"x', "b": 'y"'}),
        ('a\n"1,234.5"\n', {"thousands": ","}, {}, {"a": 1234.5}),
        (
            "a\n1.234,5\n",
            {"field_delim": "\t", "thousands": ".", "decimal": ","},
            {"column_names": ["a"]},
            {"a": 1234.5},
        ),
    ],
)
def test_options(tmp_path, content, dialect, options, first):
    file = saved(tmp_path / "a", content)
    row = read(Csv(infer_schema([file], Dialect(**dialect), **options)), file)[0]
    assert list(row.items()) == list(first.items())


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    "title",
    ["", "Report\n", "Report,,\n", "# made today\n", '\n"Sales, May"\r\nMonth,5\n,,\n', "A\nB\n\n"],
)
@pytest.mark.parametrize("table", [TABLE, '"a","b","c"\r\n"1",2,3\r\n\r\n4,5,6'])
def test_plain_delimiters_and_titles_need_no_argument(tmp_path, delimiter, title, table):
    files = [saved(tmp_path / name, (title + table).replace(",", delimiter)) for name in "ab"]
    rows = read(Csv(infer_schema(files)), files[1])
    assert rows == [{"a": 1, "b": 2, "c": 3}, {"a": 4, "b": 5, "c": 6}]


@pytest.mark.parametrize(
    ("content", "dialect", "options", "first"),
    [
        ("a;b\nx, y;2,5\n", {}, {}, {"a": "x, y", "b": 2.5}),
        ("a;b\n1.234;0.5\n", {}, {}, {"a": 1.234, "b": 0.5}),
        ("a;b\n1.234;5\n", {"decimal": ",", "thousands": "."}, {}, {"a": 1234, "b": 5}),
        ("Report\na;b\n1.125;5\n", {"field_delim": ";"}, {}, {"a": 1.125, "b": 5}),
        ("# Source: me\na,b\nx,y\n", {}, {}, {"a": "x", "b": "y"}),
        ("sep=;\na;b\n1;2,5\n", {}, {}, {"a": 1, "b": 2.5}),
        ("Names\n\na,b\nx,y\n", {}, {}, {"a": "x", "b": "y"}),
        ("a,b\nx;y,z|w\n", {}, {}, {"a": "x;y", "b": "z|w"}),
        ("1;2\n", {"header": False}, {"column_names": ["x", "y"]}, {"x": 1, "y": 2}),
        ("p;q\na;b\n1;2\n", {"skip_rows": 1}, {}, {"a": 1, "b": 2}),
        ("Report\na:b\n1:2\n", {"field_delim": ":"}, {"delimiter_given": True}, {"a": 1, "b": 2}),
        ("sep=;\nReport\na;b\n1;2\n", {}, {}, {"a": 1, "b": 2}),
    ],
)
def test_found_layouts(tmp_path, content, dialect, options, first):
    file = saved(tmp_path / "a", content)
    assert read(Csv(infer_schema([file], Dialect(**dialect), **options)), file) == [first]


@pytest.mark.parametrize("delimiter", ";\t|")
@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("name;price, net\ntea;1,5\n", None),
        ("name, first;price, net\nKing, Ada;1,5\n", None),
        ("tea;1,5\nrice;2,5\n", ["name", "price"]),
    ],
)
def test_two_delimiters_that_fit_are_refused_and_either_can_be_chosen(
    tmp_path, delimiter, content, names
):
    file = saved(tmp_path / "a", content.replace(";", delimiter))

    def first_row(field_delim=None, **dialect):
        dialect = Dialect(field_delim or ",", header=not names, **dialect)
        given = bool(field_delim)
        schema = infer_schema([file], dialect, column_names=names, delimiter_given=given)
        return list(read(Csv(schema), file)[0].values())

    with pytest.raises(InvalidArgumentError, match=r"field_delim=.* or field_delim=','"):
        first_row()
    assert first_row(delimiter, decimal=",")[1:] == [1.5]
    assert first_row(",")[-1] == 5


@pytest.mark.parametrize(
    "cells", [["fine", "ok; good", "bad; 3"], ["a", "b", "c", "d|e", "f|g"], ["a;b", "c", "d"]]
)
def test_delimiters_within_one_column_are_text(tmp_path, cells):
    file = saved(tmp_path / "a", "\n".join(["note", *cells]))
    assert read(Csv(infer_schema([file])), file) == [{"note": cell} for cell in cells]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TABLE.replace(",", " "), "field_delim=' '"),
        ('"a";"b"\n1;2;3;4\n', "field_delim=';'"),
        ("a;b|c\n1;2|3\n", "field_delim=';'"),
        ("a;b;price, net\n1;2;3,5\n", "field_delim=';'"),
        ("name\nKing, Ada\nHopper, Grace\n", "skip_rows"),
        ("name\n\nKing, Ada\n\nHopper, Grace\n", "skip_rows"),
        ("tags\na|b\nc|d\ne|f\n", r"field_delim='\|'.*skip_rows"),
        ("Report\n1,2\n3,4\n", "skip_rows"),
        ("a,b\nrow,x,y\nother,1,2\n", "skip_rows"),
        ("a,b\nsame,1,2\nsame,3,4\n", "skip_rows"),
        ("a\n1\n\u22122\n(3.5)\n4-\n($5)\n", "row 2.*among numbers"),
        ("1.5,x\n2.5,y\n", "header=True.*header=False"),
        ("a\nkg\n1\n2\n3\n", "row 1, column 'a': 'kg'.*column_defaults"),
        ("a;b\n1;1,234\n", "decimal="),
        ("text\tlabels\nx\t8,20\n", "decimal="),
        ("a;b\n1.234;1,5\n", "decimal="),
        ("a;b\n1.234;5\n", "thousands='.'.*field_delim=';'"),
        (TABLE.encode("utf-16"), "encoding="),
        (TABLE.replace(",", "\t").encode("utf-16"), "encoding='utf-16'"),
        (TABLE.encode("utf-16-le"), "encoding="),
        ("é,b\n1,2\n".encode("cp1252"), "encoding="),
        (gzip.compress(TABLE.encode(), mtime=0), "compression='gzip'"),
        ('a,b\n1,"2,5"\n', "row 1, column 'b'.*decimal="),
        ("", "no header"),
    ],
)
def test_file_that_needs_an_argument_names_it(tmp_path, content, message):
    file = saved(tmp_path / "a", content)
    with pytest.raises(AiodataError, match=message) as raised:
        infer_schema([file])
    assert file.path in str(raised.value)


@pytest.mark.parametrize("delimiter", ",;\t|")
@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("a,b\n1,2,\n3,4,\n", None, {"a": 1, "b": 2}),
        ("Report\n\na,b\n1,2,\n3,4,\n", None, {"a": 1, "b": 2}),
        ("a,b\n1,2,\n3,4,\n", ["x", "y"], {"x": 1, "y": 2}),
        ("a,b,\n1,2,\n3,4,\n", ["x", "y"], {"x": 1, "y": 2}),
        ("a,b\np,1,2\nq,3,4\n", None, {"Unnamed: 0": "p", "a": 1, "b": 2}),
        ("a,b\np,1,2\nq,3,4\n", ["x", "y", "z"], {"x": "p", "y": 1, "z": 2}),
        ('"a"\n"1","p"\n"2","q"\n', None, {"Unnamed: 0": 1, "a": "p"}),
    ],
)
def test_rows_with_one_cell_more_than_the_header(tmp_path, delimiter, content, names, first):
    file = saved(tmp_path / "a", content.replace(",", delimiter))
    assert read(Csv(infer_schema([file], column_names=names)), file)[0] == first


@pytest.mark.parametrize("name", ["a.tsv", "A.TSV.gz"])
@pytest.mark.parametrize(
    ("content", "first"),
    [
        ("a, b\tc\nx, y\tz\n", {"a, b": "x, y", "c": "z"}),
        ("a\nx, y\nz, w\nu, v\n", {"a": "x, y"}),
        ("a,b\nx,y\n", {"a": "x", "b": "y"}),
    ],
)
def test_a_tsv_has_tabs_unless_it_plainly_has_not(tmp_path, name, content, first):
    file = saved(tmp_path / name, content)
    assert read(Csv(infer_schema([file])), file)[0] == first


@pytest.mark.parametrize(
    ("contents", "options", "message"),
    [
        (["a,a\n1,2\n"], {}, "duplicate column names"),
        ([TABLE], {"column_names": list("xxy")}, "duplicate column names"),
        ([TABLE], {"column_names": list("xy")}, "2 names, but the header has 3"),
        ([TABLE], {"column_names": "xyz"}, "must be a list"),
        ([TABLE], {"dialect": Dialect(header=False)}, "pass column_names"),
        ([TABLE, "a,c,b\n"], {}, "header differs.*column 1 is 'c', not 'b'"),
        ([TABLE, "a,b\n"], {}, "header differs"),
        (["Report\n" + TABLE, TABLE], {}, "titles separately"),
        (["Report\n\n" + TABLE, "a,b,c\n1,2,3\n"], {}, "no header where the first file has it"),
        (["Report\n" + TABLE], {"column_names": list("xyz")}, "skip_rows"),
        (["a;b\n1;2\n"], {"delimiter_given": True}, "field_delim=';'"),
        ([TABLE], {"select_columns": ["z"]}, "no column 'z'"),
        ([TABLE], {"select_columns": [3]}, "no column 3"),
        ([TABLE], {"select_columns": ["a", 0]}, "twice"),
        ([TABLE], {"column_defaults": [0]}, "1 entries for the 3 columns"),
        ([TABLE], {"column_defaults": {"z": 0}}, "'z'"),
        ([TABLE], {"default_float_type": np.int32}, "float dtype"),
        ([TABLE], {"num_rows_for_inference": 0}, "at least 1"),
    ],
)
def test_arguments_that_do_not_fit(tmp_path, contents, options, message):
    files = [saved(tmp_path / str(n), content) for n, content in enumerate(contents)]
    with pytest.raises(InvalidArgumentError, match=message):
        infer_schema(files, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("comment", "//"),
        ("comment", ""),
        ("field_delim", '"'),
        ("field_delim", "\\t"),
        ("encoding", "klingon"),
        ("skip_rows", -1),
        ("header", 0),
        ("na_value", -1),
        ("decimal", ";"),
        ("thousands", "."),
    ],
)
def test_dialect_arguments(name, value):
    with pytest.raises(InvalidArgumentError, match=name):
        Dialect(**{name: value})


@pytest.mark.parametrize(
    ("cell", "options", "value"),
    [
        ("-2,5", {"decimal": ","}, -2.5),
        ("1,234", {"thousands": ","}, 1234),
        ("1,234.25", {"thousands": ",", "decimal": "."}, 1234.25),
        ("1.234,25", {"thousands": ".", "decimal": ","}, 1234.25),
        ("1\xa0234,25", {"thousands": "\xa0", "decimal": ","}, 1234.25),
        ("1'234", {"thousands": "'", "decimal": "."}, 1234),
        ("1.234.567", {"thousands": ".", "decimal": ","}, 1234567),
    ],
)
def test_a_punctuated_number_is_refused_with_its_own_marks(tmp_path, cell, options, value):
    file = saved(tmp_path / "a", f'a,b\n1,"{cell}"\n')
    with pytest.raises(InvalidArgumentError) as raised:
        infer_schema([file])
    assert " and ".join(f"{name}={mark!r}" for name, mark in options.items()) in str(raised.value)
    assert read(Csv(infer_schema([file], Dialect(**options))), file) == [{"a": 1, "b": value}]
