import numpy as np
import pytest

from aiodata._formats.csv.decode import decode_csv
from aiodata.errors import InvalidArgumentError


def test_one_line():
    values = decode_csv(' 007,,"a, ""b""",é,true\r\n', [0, [np.float32(1.5)], "", b"", bool])
    assert values == [7, 1.5, 'a, "b"', "é".encode(), True]
    assert list(map(type, values)) == [np.int64, np.float32, str, bytes, np.bool_]


def test_batch_keeps_its_shape():
    ids, words = decode_csv([[b"9007199254740993,a"], [b",b"]], [-1, str])
    assert (ids.tolist(), ids.dtype) == ([[9007199254740993], [-1]], np.int64)
    assert (words.tolist(), words.dtype) == ([["a"], ["b"]], object)
    assert decode_csv([], [0.0])[0].shape == (0,)


@pytest.mark.parametrize(
    ("line", "defaults", "options", "expected"),
    [
        ('"a|b"|', ["", "x"], {"field_delim": "|"}, ["a|b", "x"]),
        ('"a,b"', ["", ""], {"use_quote_delim": False}, ['"a', 'b"']),
        ("NA,", [1, 2], {"na_value": "NA"}, [1, 2]),
        ("a,1,b,2,c", [0, 0], {"select_cols": [1, 3]}, [1, 2]),
        ("", [5], {}, [5]),
        ('5" disk,"x\ny"', ["", ""], {}, ['5" disk', "x\ny"]),
    ],
)
def test_options(line, defaults, options, expected):
    assert decode_csv(line, defaults, **options) == expected


@pytest.mark.parametrize(
    ("records", "defaults", "options", "message"),
    [
        (["1", "x"], [0], {}, "record 1: column 0: 'x' is not a valid int64"),
        ("1_0", [0], {}, "not a valid"),
        ("128", [np.int8], {}, "too large for int8"),
        ("1e39", [np.float32], {}, "too large for float32"),
        ("1,", [0, np.array([], np.int32)], {}, "column 1 is required"),
        ("1,2", [0], {}, "expected 1 cells"),
        ("1", [0], {"select_cols": [1]}, "expected 2 cells"),
        ('"a', [""], {}, "does not end at its quote"),
        ('"a"b', [""], {}, "does not end at its quote"),
        (b"\xff", [""], {}, "record 0.*utf-8"),
        (7, [0], {}, "must be text"),
        ("1", [], {}, "needs an entry"),
        ("1", [None], {}, "must be a number, text or a dtype"),
        ("1", [[1, 2]], {}, "must be a number, text or a dtype"),
        ("1,2", [0, 0], {"select_cols": [1, 0]}, "increasing"),
        ("1,2", [0, 0], {"select_cols": [1]}, "differ in length"),
        ("1", [0], {"field_delim": "::"}, "field_delim"),
    ],
)
def test_errors(records, defaults, options, message):
    with pytest.raises(InvalidArgumentError, match=message):
        decode_csv(records, defaults, **options)
