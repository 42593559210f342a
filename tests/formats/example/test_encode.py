import random

import numpy as np
import pytest

from aiodata._formats.example.encode import encode_example, encode_sequence_example
from aiodata.errors import InvalidArgumentError
from tests.formats.example.examples import comparable, decode


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        (-1, [-1]),
        (-(2**63), [-(2**63)]),
        (True, [1]),
        (np.uint8(200), [200]),
        (np.array([[True], [False]]), [1, 0]),
        (np.arange(6).reshape(2, 3).T, [0, 3, 1, 4, 2, 5]),
        (np.zeros(200, ">i2"), [0] * 200),
        (0.1, [float(np.float32(0.1))]),
        (np.float32(0.5), [0.5]),
        (float("nan"), [float("nan")]),
        (float("-inf"), [float("-inf")]),
        ([1, 0.5], [1.0, 0.5]),
        ("é", [b"\xc3\xa9"]),
        (b"a\0", [b"a\0"]),
        (bytearray(300), [bytes(300)]),
        (["a", b"b\0"], [b"a", b"b\0"]),
        (np.array(["a", "bc"]), [b"a", b"bc"]),
        (np.zeros(0), []),
        ([], None),
    ],
)
def test_values(value, stored):
    expected = stored and comparable(stored)
    assert decode(encode_example({"a": value})) == ({b"a": expected}, {})


@pytest.mark.parametrize("count", [1, 127, 128, 1000])
def test_integers_of_every_size(count):
    rng = random.Random(count)
    values = [rng.choice([1, -1]) * rng.getrandbits(rng.randrange(64)) for _ in range(count)]
    assert decode(encode_example({"a": values}))[0] == {b"a": values}


def test_sequences():
    record = encode_sequence_example({"a": 1}, {"b": np.eye(2, dtype=int), "c": [[], "x"], "d": []})
    assert decode(record) == ({b"a": [1]}, {b"b": [[1, 0], [0, 1]], b"c": [None, [b"x"]], b"d": []})


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (None, "leave the feature out"),
        (2**63, "does not fit in int64"),
        (np.uint64(2**63), "does not fit in int64"),
        (1e39, "too large for float32"),
        (np.float64(1e39), "too large for float32"),
        ([2**24 + 1, 0.5], "float32 cannot hold it"),
        ([1, "a"], "cannot mix"),
        ([[1], [2, 3]], "regular shape"),
        ({"b": 1}, "a dict cannot be stored"),
        (np.array([1j]), "complex128 cannot be stored"),
        (np.timedelta64(1, "s"), "cannot be stored"),
        (np.ma.array([1], mask=True), "masked"),
        ("\ud800", "valid Unicode"),
    ],
)
def test_value_that_cannot_be_stored(value, message):
    with pytest.raises(InvalidArgumentError, match=f"feature 'a': .*{message}"):
        encode_example({"a": value})


@pytest.mark.parametrize(
    ("context", "sequences", "message"),
    [
        ([1], {}, "expected a dict"),
        ({1: 1}, {}, "name must be a str"),
        ({}, {"a": "text"}, "list or array of steps"),
        ({}, {"a": [1, 0.5]}, "one type"),
    ],
)
def test_arguments(context, sequences, message):
    with pytest.raises(InvalidArgumentError, match=message):
        encode_sequence_example(context, sequences)
