import gzip
import zlib

import pytest
import zstandard

from aiodata._formats.lines import JsonLines, TextLines
from aiodata._io.file import File
from aiodata.errors import DataLossError, InvalidArgumentError
from tests.formats.reading import read_every_way, read_until_error, saved


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("", []),
        ("\n", [""]),
        ("a\n\nb\n\n", ["a", "", "b", ""]),
        ("\ufeffé\r\n\r\nlast", ["é", "", "last"]),
        ("\ufeff", []),
        ("a\rb\r", ["a", "b"]),
        ("a\rb\nc\u2028d\x0c\ne\rf", ["a\rb", "c\u2028d\x0c", "e\rf"]),
        ("x^2 + 1\n", ["x^2 + 1"]),
    ],
)
@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz"])
def test_text_lines(tmp_path, name, content, lines):
    assert read_every_way(TextLines(), saved(tmp_path / name, content)) == lines


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32", "cp1252", "utf-8-sig"])
def test_encodings(tmp_path, encoding):
    file = saved(tmp_path / "a", "café\r\n€5\n\nend".encode(encoding))
    assert read_every_way(TextLines(encoding), file) == ["café", "€5", "", "end"]


@pytest.mark.parametrize(
    ("content", "encoding", "good", "message"),
    [
        (
            "one\ntwo\ncafé\n".encode("cp1252"),
            "utf-8",
            ["one", "two"],
            "offset 8: line 3: byte 0xe9",
        ),
        ("one\n".encode("utf-16"), "utf-8", [], "encoding='utf-16'"),
        ("one\n".encode("utf-16-le"), "utf-8", [], "encoding='utf-16-le'"),
        (b"one\ntwo\n\x81\n", "cp1252", ["one", "two"], "offset 8: byte 0x81"),
        ("one\ntwo".encode("utf-16")[:-1], "utf-16", ["one"], "not valid utf-16"),
    ],
)
def test_wrong_encoding(tmp_path, content, encoding, good, message):
    file = saved(tmp_path / "a", content)
    assert read_until_error(TextLines(encoding), file, DataLossError, message) == good


@pytest.mark.parametrize("codec", [TextLines, JsonLines])
@pytest.mark.parametrize("end", ["", "\n1\n"])
def test_line_limit(tmp_path, codec, end):
    file = saved(tmp_path / "a", "12345\n1\n123456" + end)
    message = "offset 8: line 3.*max_line_bytes=5"
    assert len(read_until_error(codec(max_line_bytes=5), file, DataLossError, message)) == 2


@pytest.mark.parametrize("module", [gzip, zlib, zstandard])
def test_compressed_file_read_as_plain(tmp_path, module):
    file = saved(tmp_path / "a", module.compress(b"line\n"))
    assert read_until_error(TextLines(), file, DataLossError, "pass compression=") == []


def test_truncated_archive_gives_no_half_line(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"one\ntwo\nthree\n", compresslevel=0)[:-11])
    file = File(str(tmp_path / "a.gz"))
    assert read_until_error(TextLines(), file, DataLossError, "truncated") == ["one", "two"]


@pytest.mark.parametrize("encoding", ["klingon", "hex", None])
def test_unknown_encoding(encoding):
    with pytest.raises(InvalidArgumentError, match="encoding must"):
        TextLines(encoding)


def test_json_lines(tmp_path):
    content = '\ufeff{"a": "é\u2028"}\r\n\r\n  \nnull\n\ufeff[12345678901234567890123]'
    records = [{"a": "é\u2028"}, None, [12345678901234567890123]]
    assert read_every_way(JsonLines(), saved(tmp_path / "a", content)) == records


@pytest.mark.parametrize(
    ("content", "good", "message"),
    [
        ('1\n2\n{"a": oops}\n3\n', [1, 2], "offset 4: line 3.*oops.*column 7"),
        ('[\n  {"a": 1}\n]\n', [], "one whole value a line"),
        ('1 \n 2\n{"a": 3}{"a": 4}\n', [1, 2], "line 3.*Extra data"),
        ("1\n" + "[" * 200_000, [1], "line 2"),
    ],
    ids=["bad value", "one array", "two values", "deep"],
)
def test_bad_json(tmp_path, content, good, message):
    file = saved(tmp_path / "a", content)
    assert read_until_error(JsonLines(), file, DataLossError, message) == good
