import gzip
import json
import random
import zlib

import pytest
import zstandard

from aiodata._formats.format import Place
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


ODD_JSON = [
    *["1" * 30, str(2**64), str(-(2**63) - 1), "-0", "-0.0", "1e400", "1e-400", "1" * 5000],
    *["NaN", "-NaN", "-Infinity", '"\\ud800"', '"\\udc00\\ud83d\\ude00"', '"\t"', '"\\u0000"'],
    *['{"a": 1, "b": 2, "a": 3}', "[" * 300 + "]" * 300, "[" * 10**5 + "]" * 10**5, "1 2", "[1,]"],
]


@pytest.mark.parametrize("line", ODD_JSON, ids=lambda line: f"{line[:12]}-{len(line)}")
def test_a_line_is_what_json_makes_of_it(tmp_path, line):
    file = saved(tmp_path / "a", f"0\r\n\n{line}\n")
    try:
        expected = json.loads(line)
    except (ValueError, RecursionError):
        assert read_until_error(JsonLines(), file, DataLossError, "line 2 .* is not JSON") == [0]
        with pytest.raises(DataLossError, match="is not JSON"):
            JsonLines().decode(line.encode(), "a", 0)
    else:
        [block] = JsonLines().read(file, Place())
        assert repr(block.records) == repr([0, expected])
        assert repr(JsonLines().decode(line.encode(), "a", 0)) == repr(expected)


def test_floats_are_rounded_as_json_rounds_them(tmp_path):
    rng = random.Random(0)
    digits = [rng.getrandbits(rng.randint(1, 150)) for _ in range(2000)]
    lines = [f"0.{number}e{rng.randint(-330, 310)}" for number in digits]
    [block] = JsonLines().read(saved(tmp_path / "a", "\n".join(lines) + "\n"), Place())
    assert block.records == list(map(json.loads, lines))
