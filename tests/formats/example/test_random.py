"""The parsers against the protobuf library, on random records both valid and damaged."""

import random

import numpy as np
import pytest
from google.protobuf.internal import api_implementation
from google.protobuf.message import DecodeError

from aiodata._formats.example.encode import encode_example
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
from tests.formats.example.examples import DTYPES, Writer, comparable, damage, decode, random_schema

odd_encodings = pytest.mark.skipif(
    api_implementation.Type() == "python",  # as on a free-threaded Python
    reason="protobuf's pure-Python parser refuses some encodings that its compiled ones read",
)

SEEDS = range(40)
DEFAULTS = {"bytes": b"none", "float32": -0.5, "int64": -5}


def random_batch(seed, oddity):
    """Make records, and features that leave out some of their names and add one that they lack."""
    rng = random.Random(seed)
    schema = random_schema(rng, long_names=oddity)
    count = rng.choice([None, 1, 1, 3])
    if not oddity:
        schema = {name: kind for name, kind in schema.items() if len(name) < 128}
    records = [Writer(rng, oddity).example(schema, count) for _ in range(rng.randint(8, 20))]
    wanted = {name: kind for name, kind in schema.items() if rng.random() < 0.8}
    features = {}
    for name, kind in (wanted | {"absent": "int64"}).items():
        if count and rng.random() < 0.7:
            shape = [] if count == 1 else [count]
            features[name] = FixedLenFeature(shape, DTYPES[kind], DEFAULTS[kind])
        else:
            features[name] = VarLenFeature(DTYPES[kind])
    return records, features


def expected_row(record, features):
    context = decode(record)[0]
    row = {}
    for name, feature in features.items():
        row[name] = context.get(name.encode())
        if row[name] is None and isinstance(feature, FixedLenFeature):
            row[name] = comparable([feature.default_value] * int(np.prod(feature.shape)))
    return {name: values or [] for name, values in row.items()}


def flat(value):
    value = getattr(value, "values", value)
    return comparable([value] if isinstance(value, bytes) else np.asarray(value))


def single_row(record, features):
    return {name: flat(value) for name, value in parse_single_example(record, features).items()}


def batch_rows(records, features):
    parsed = parse_example(records, features)
    rows = zip(*parsed.values(), strict=True)
    return [dict(zip(parsed, map(flat, row), strict=True)) for row in rows]


def outcome(parse, *arguments):
    try:
        return parse(*arguments)
    except (DataLossError, InvalidArgumentError) as error:
        return error


@pytest.mark.parametrize("oddity", [0, 0.002, 0.2])
@odd_encodings
def test_examples(oddity):
    for seed in SEEDS:
        records, features = random_batch(seed, oddity)
        expected = [expected_row(record, features) for record in records]
        assert [single_row(record, features) for record in records] == expected, seed
        assert batch_rows(records, features) == expected, seed
        assert batch_rows(records[:3], features) == expected[:3], seed


def test_thousands_of_names():
    row = {f"feature_{number}": number for number in range(3000)}
    features = {name: FixedLenFeature([], np.int64) for name in list(row)[::2]}
    parsed = parse_example([encode_example(row)] * 16, features)
    assert all(parsed[name].tolist() == [row[name]] * 16 for name in features)


@pytest.mark.parametrize("oddity", [0, 0.2])
@odd_encodings
def test_sequence_examples(oddity):
    for seed in SEEDS:
        rng = random.Random(seed)
        context, sequences = random_schema(rng, oddity), random_schema(rng, oddity)
        count = rng.choice([None, 1, 2])
        writer = Writer(rng, oddity)
        records = [writer.sequence_example(context, sequences, count) for _ in range(8)]
        context = {name: VarLenFeature(DTYPES[kind]) for name, kind in context.items()}
        sequences = {
            name: FixedLenSequenceFeature([count], DTYPES[kind], allow_missing=True)
            if count
            else VarLenFeature(DTYPES[kind])
            for name, kind in sequences.items()
        }
        _, batch, lengths = parse_sequence_example(records, context, sequences)
        rows = {name: list(value) for name, value in batch.items()}
        for index, record in enumerate(records):
            found, single = parse_single_sequence_example(record, context, sequences)
            assert {name: flat(found[name]) for name in found} == expected_row(record, context)
            for name in sequences:
                steps = [step or [] for step in decode(record)[1].get(name.encode(), [])]
                assert list(map(flat, single[name])) == steps, seed
                row = list(map(flat, rows[name][index]))
                assert row[: len(steps)] == steps, seed
                assert lengths[name][index] == len(steps) if count else not any(row[len(steps) :])


@pytest.mark.parametrize("oddity", [0, 0.1])
@odd_encodings
def test_damaged_examples(oddity):
    errors = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        records, features = random_batch(seed, oddity)
        records = records[:8]
        sound = [expected_row(record, features) for record in records]
        for _ in range(15):
            index = rng.choice([0, 3, 7])
            damaged = damage(rng, records[index])
            alone = outcome(single_row, damaged, features)
            batch = [*records[:index], damaged, *records[index + 1 :]]
            together = outcome(batch_rows, batch, features)
            try:
                expected = expected_row(damaged, features)
            except DecodeError:
                expected = None
            if isinstance(alone, Exception):
                errors += 1
                assert type(together) is type(alone) and f"record {index}" in str(together), seed
                assert expected is None or not isinstance(alone, DataLossError), seed
            else:
                assert together == [*sound[:index], alone, *sound[index + 1 :]], seed
                # Damage within a feature that nobody asked for is not looked at.
                assert expected in (alone, None), seed
    assert errors > 100


TABLE = {
    "id": FixedLenFeature([], np.int64, -5),
    "a longer name": FixedLenFeature([], np.float32, -0.5),
    "text": VarLenFeature(bytes),
}


def table_records(count):
    """Records with the same short features in one order."""
    rows = (
        {"id": (-7) ** (n % 22), "a longer name": n / 4, "text": "x" * (n % 9)}
        for n in range(count)
    )
    return [encode_example({**row, "unwanted": 1}) for row in rows]


def test_a_long_table():
    records = table_records(1234)
    assert batch_rows(records, TABLE) == [expected_row(record, TABLE) for record in records]


@pytest.mark.parametrize("index", [0, 3, 7])
def test_any_damaged_byte_in_a_table(index):
    records = table_records(8)
    sound, record = batch_rows(records, TABLE), records[index]
    for at, byte in enumerate(record):
        for changed in (byte + 1, byte - 1, byte ^ 0x80, 0x7F):
            records[index] = record[:at] + bytes([changed % 256]) + record[at + 1 :]
            alone = outcome(single_row, records[index], TABLE)
            together = outcome(batch_rows, records, TABLE)
            if isinstance(alone, Exception):
                assert type(together) is type(alone)
            else:
                assert together == [*sound[:index], alone, *sound[index + 1 :]]


@odd_encodings
def test_damaged_sequence_examples():
    for seed in SEEDS:
        rng = random.Random(seed)
        schema = random_schema(rng, long_names=False)
        record = Writer(rng, 0.05).sequence_example({}, schema)
        features = {name: VarLenFeature(DTYPES[kind]) for name, kind in schema.items()}
        for damaged in (damage(rng, record) for _ in range(15)):
            found = outcome(parse_single_sequence_example, damaged, None, features)
            try:
                lists = decode(damaged)[1]
            except DecodeError:
                continue
            assert not isinstance(found, DataLossError), seed
            for name, value in {} if isinstance(found, Exception) else found[1].items():
                steps = [step or [] for step in lists.get(name.encode(), [])]
                assert list(map(flat, value)) == steps, seed


@pytest.mark.parametrize("value", [300, -1, 1.5, b"text", [1, 300], [1.5, 2.5], [b"a", b"b"]])
def test_no_header_reaches_into_a_neighbour(value):
    record = encode_example({"a": value})
    kind = {int: np.int64, float: np.float32, bytes: bytes}[type(np.ravel(value).tolist()[0])]
    features = {"a": FixedLenFeature(np.shape(value), kind)}
    for at in range(len(record)):
        for byte in {record[at] + 1 & 0xFF, record[at] ^ 0x80, len(record), 0}:
            damaged = record[:at] + bytes([byte]) + record[at + 1 :]
            alone = outcome(single_row, damaged, features)
            together = outcome(batch_rows, [record] * 4 + [damaged] + [record] * 4, features)
            if isinstance(alone, Exception):
                assert type(together) is type(alone) and "record 4" in str(together)
            else:
                assert together[4] == alone == expected_row(damaged, features)
