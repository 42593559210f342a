import pickle

import numpy as np
import pytest

from aiodata._elements.sparse import SparseTensor
from aiodata._formats.example.encode import encode_example, encode_sequence_example
from aiodata._formats.example.features import (
    FixedLenFeature,
    FixedLenSequenceFeature,
    VarLenFeature,
)
from aiodata._formats.example.parse import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
    parse_single_sequence_example,
)
from aiodata.errors import DataLossError, InvalidArgumentError

INTEGER = FixedLenFeature([], np.int64)
RECORD = encode_example({"a": 1})

batch_sizes = pytest.mark.parametrize("size", [1, 20])


def parse(values, feature):
    records = [encode_example({} if value is None else {"a": value}) for value in values]
    return parse_example(records, {"a": feature})["a"]


def test_single_example_types():
    row = {"text": b"a\0", "int": 1, "float": 0.5, "grid": range(4), "list": [b"a", b"b"]}
    features = {
        "text": FixedLenFeature([], bytes),
        "int": INTEGER,
        "float": FixedLenFeature([], np.float32),
        "grid": FixedLenFeature([2, 2], np.int64),
        "list": VarLenFeature(bytes),
        "absent": FixedLenFeature([], bytes, "none"),
    }
    parsed = parse_single_example(encode_example(row), features)
    assert list(parsed) == list(features)
    scalars = [parsed[name] for name in ("text", "int", "float", "absent")]
    assert scalars == [b"a\0", 1, 0.5, b"none"]
    assert list(map(type, scalars)) == [bytes, np.int64, np.float32, bytes]
    assert parsed["grid"].tolist() == [[0, 1], [2, 3]]
    assert parsed["list"] == SparseTensor([[0], [1]], [b"a", b"b"], [2])


@pytest.mark.parametrize("size", [0, 1, 20])
@pytest.mark.parametrize(
    ("value", "dtype", "stored"),
    [(1, np.int64, np.int64), (0.5, np.float32, np.float32), (b"a", bytes, object)],
)
@pytest.mark.parametrize("shape", [(), (1,), (2, 30)])
def test_batch_types(size, value, dtype, stored, shape):
    parsed = parse([np.full(shape, value, stored)] * size, FixedLenFeature(shape, dtype))
    assert (parsed.shape, parsed.dtype) == ((size, *shape), stored)
    assert (parsed == value).all() and parsed.flags.writeable
    assert parse([None] * size, VarLenFeature(dtype)).dtype == stored


@batch_sizes
def test_defaults(size):
    feature = FixedLenFeature([2], np.float32, [7, 8])
    parse([None] * size, feature)[:] = 0
    assert parse([None, [1.0, 2.0]] * size, feature).tolist() == [[7, 8], [1, 2]] * size
    assert parse([[]] * size, FixedLenFeature([2], np.int64, 7)).tolist() == [[7, 7]] * size


@batch_sizes
def test_padding(size):
    feature = FixedLenSequenceFeature([2], np.int64, allow_missing=True, default_value=-1)
    expected = [[[1, 2], [-1, -1]], [[-1, -1], [-1, -1]], [[1, 2], [3, 4]]]
    assert parse([[1, 2], None, [1, 2, 3, 4]] * size, feature).tolist() == expected * size


def test_large_records():
    images = [bytes([index]) * 100_000 for index in range(10)]
    assert parse(images, FixedLenFeature([], bytes)).tolist() == images


@batch_sizes
@pytest.mark.parametrize(
    ("feature", "value", "message"),
    [
        (FixedLenFeature([2], np.int64), None, "it is missing, and has no default_value"),
        (FixedLenFeature([2], np.int64, 0), [1], r"found 1 values, but shape \(2,\) holds 2"),
        (FixedLenFeature([2], np.int64, 0), np.arange(0), "found 0 values"),
        (VarLenFeature(np.int64), 0.5, "expected int64, found float32"),
        (FixedLenSequenceFeature([2], np.int64), None, "it is missing, and allow_missing is False"),
        (FixedLenSequenceFeature([2], np.int64), [1, 2, 3], "3 values do not divide into steps"),
    ],
)
def test_record_that_does_not_fit(size, feature, value, message):
    with pytest.raises(InvalidArgumentError, match=f"feature 'a' of record {size}: {message}"):
        parse([[1, 2]] * size + [value], feature)
    with pytest.raises(InvalidArgumentError, match=message):
        parse_single_example(encode_example({} if value is None else {"a": value}), {"a": feature})


@batch_sizes
@pytest.mark.parametrize("damaged", [RECORD[:-1], b"\xff" * 20, b"\0", b"\x0b", b"plain text"])
def test_damaged_record(size, damaged):
    with pytest.raises(DataLossError, match=f"record {size} is damaged"):
        parse_example([RECORD] * size + [damaged, RECORD], {"a": INTEGER})


def test_forms_of_input():
    features = pickle.loads(pickle.dumps({"a": INTEGER}))
    for batch in (
        np.array([RECORD] * 2, object),
        (bytearray(RECORD), memoryview(RECORD)),
        iter([RECORD] * 2),
    ):
        assert parse_example(batch, features)["a"].tolist() == [1, 1]
    assert parse_example(RECORD, features) == {"a": 1}
    assert parse_single_example(memoryview(RECORD), features) == {"a": 1}


def test_sequence_example_without_a_batch():
    record = encode_sequence_example({"a": 1}, {"b": [5, 6]})
    features = {"b": FixedLenSequenceFeature([], np.int64)}
    context, sequences, lengths = parse_sequence_example(record, {"a": INTEGER}, features)
    assert (context, sequences["b"].tolist(), lengths) == ({"a": 1}, [5, 6], {"b": 2})


@pytest.mark.parametrize(
    ("sequences", "message"),
    [
        ({}, "record 1: it is missing"),
        ({"b": [1, [2, 3]]}, "record 1, step 1: found 2 values"),
        ({"b": [0.5]}, "record 1: expected int64, found float32"),
    ],
)
def test_sequence_that_does_not_fit(sequences, message):
    records = [encode_sequence_example({}, lists) for lists in ({"b": [1]}, sequences)]
    with pytest.raises(InvalidArgumentError, match=f"feature 'b' of {message}"):
        parse_sequence_example(records, None, {"b": FixedLenSequenceFeature([], np.int64)})


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (FixedLenFeature, ([], np.float64), "dtype must be"),
        (FixedLenFeature, ([None], bytes), "shape must be an integer"),
        (FixedLenFeature, ([-1], bytes), "shape must be at least"),
        (FixedLenFeature, ([3], np.int64, [1, 2]), "default_value has 2 values, not 3"),
        (FixedLenFeature, ([], np.int64, 0.5), "default_value must be int64"),
        (VarLenFeature, ("nothing",), "dtype must be"),
        (parse_example, ([RECORD], {}), "must be a dict of features"),
        (parse_example, ([RECORD], {"a": np.int64}), "must map each str"),
        (parse_example, (np.array([RECORD]), {"a": INTEGER}), "dtype=object"),
        (parse_example, (None, {"a": INTEGER}), "expected a list of records"),
        (parse_example, (["text"], {"a": INTEGER}), "must be bytes, not str"),
        (parse_single_example, ([RECORD], {"a": INTEGER}), "must be bytes, not list"),
        (parse_single_example, (RECORD, {1: INTEGER}), "must map each str"),
        (parse_sequence_example, ([RECORD],), "at least one"),
        (parse_single_sequence_example, (RECORD, None, {"a": INTEGER}), "sequence_features must"),
    ],
)
def test_arguments(function, arguments, message):
    with pytest.raises(InvalidArgumentError, match=message):
        function(*arguments)
