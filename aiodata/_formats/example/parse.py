"""Parsing Examples and SequenceExamples into arrays, with the arguments and results of `tf.io`."""

from collections.abc import Iterable, Mapping
from functools import partial
from types import UnionType
from typing import Any, get_args

import numpy as np

from aiodata._checks import require
from aiodata._elements.record_views import RecordViews
from aiodata._formats.example.columns import Records, locate, read_context, read_sequences
from aiodata._formats.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    SequenceFeature,
)
from aiodata._formats.example.shape import only_row, shape_feature, shape_sequence
from aiodata._formats.example.values import Column
from aiodata.errors import InvalidArgumentError

Features = Mapping[str, Feature]
SequenceFeatures = Mapping[str, SequenceFeature]
Parsed = dict[str, Any]

Record = bytes | bytearray | memoryview


def parse_example(serialized: Iterable[Record] | Record, features: Features) -> Parsed:
    """Parse a batch of serialized `tf.train.Example` records into a dict of arrays.

    Each result's first dimension is the batch. Parsing whole batches is many times faster than
    parsing small records singly. An error names the record's index in the batch.

    Args:
        serialized: A list or object array of `bytes`. One `bytes` is parsed as
            `parse_single_example` does it.
        features: A `FixedLenFeature`, `VarLenFeature` or `FixedLenSequenceFeature` for each name to
            read. The result has the same keys.

    Raises:
        DataLossError: A record is damaged.
        InvalidArgumentError: A feature is missing, or has the wrong type or number of values.

    Examples:
        >>> records = [ad.encode_example({"label": n}) for n in range(3)]
        >>> ad.parse_example(records, {"label": ad.FixedLenFeature([], np.int64)})
        {'label': array([0, 1, 2])}
    """
    if isinstance(serialized, Record):
        return parse_single_example(serialized, features)
    _check_features("features", features, Feature)
    return _parse_context(_as_records(serialized), features)


def parse_single_example(serialized: Record, features: Features) -> Parsed:
    """Parse one serialized `tf.train.Example` into a dict with the keys of `features`.

    Args:
        serialized: The record's bytes.
        features: As in `parse_example`. A `FixedLenFeature` of shape `[]` gives a numpy scalar, or
            a `bytes`.

    Raises:
        DataLossError: The record is damaged.
        InvalidArgumentError: A feature is missing, or has the wrong type or number of values.

    Examples:
        >>> record = ad.encode_example({"name": "ada"})
        >>> ad.parse_single_example(record, {"name": ad.FixedLenFeature([], bytes)})
        {'name': b'ada'}
    """
    _check_features("features", features, Feature)
    batch = _parse_context((_as_record(serialized),), features)
    return {name: only_row(value) for name, value in batch.items()}


def parse_sequence_example(
    serialized: Iterable[Record] | Record,
    context_features: Features | None = None,
    sequence_features: SequenceFeatures | None = None,
) -> tuple[Parsed, Parsed, Parsed]:
    """Parse a batch of serialized SequenceExamples into `(context, sequences, lengths)`.

    Args:
        serialized: A list or object array of `bytes`. For one `bytes`, the results have no batch
            dimension.
        context_features: What to read into `context`, as in `parse_example`.
        sequence_features: What to read into `sequences`, by name. A `FixedLenSequenceFeature` gives
            a padded array of shape `[batch, steps, *shape]`, with each record's number of steps in
            `lengths`. A `VarLenFeature` gives a `SparseTensor` of shape `[batch, steps, values]`.

    Raises:
        DataLossError: A record is damaged.
        InvalidArgumentError: No feature is named, or one is missing or has the wrong type or number
            of values.

    Examples:
        >>> records = [ad.encode_sequence_example({}, {"ids": ids}) for ids in ([1, 2], [3])]
        >>> features = {"ids": ad.FixedLenSequenceFeature([], np.int64)}
        >>> context, sequences, lengths = ad.parse_sequence_example(records, None, features)
        >>> sequences["ids"].tolist(), lengths["ids"].tolist()
        ([[1, 2], [3, 0]], [2, 1])
    """
    if isinstance(serialized, Record):
        batch = parse_sequence_example([serialized], context_features, sequence_features)
        context, sequences, lengths = ({k: only_row(v) for k, v in p.items()} for p in batch)
        return context, sequences, lengths
    require(context_features or sequence_features, "name at least one context or sequence feature")
    records = _as_records(serialized)
    context, sequences, lengths = {}, {}, {}
    if context_features:
        _check_features("context_features", context_features, Feature)
        context = _parse_context(records, context_features)
    if sequence_features:
        _check_features("sequence_features", sequence_features, SequenceFeature)
        sequences, lengths = _parse_sequences(records, sequence_features)
    return context, sequences, lengths


def parse_single_sequence_example(
    serialized: Record,
    context_features: Features | None = None,
    sequence_features: SequenceFeatures | None = None,
) -> tuple[Parsed, Parsed]:
    """Parse one serialized `tf.train.SequenceExample` into `(context, sequences)`.

    They are those of `parse_sequence_example`, without the batch dimension.

    Args:
        serialized: The record's bytes.
        context_features, sequence_features: As in `parse_sequence_example`.

    Raises:
        DataLossError: The record is damaged.
        InvalidArgumentError: As in `parse_sequence_example`.

    Examples:
        >>> record = ad.encode_sequence_example({}, {"ids": [1, 2]})
        >>> features = {"ids": ad.FixedLenSequenceFeature([], np.int64)}
        >>> ad.parse_single_sequence_example(record, sequence_features=features)
        ({}, {'ids': array([1, 2])})
    """
    return parse_sequence_example(_as_record(serialized), context_features, sequence_features)[:2]


def _parse_context(records: Records, features: Features) -> Parsed:
    parsed: Parsed = {}
    columns = read_context(records, features)
    for (name, feature), (values, counts) in zip(features.items(), columns, strict=True):
        if isinstance(counts, int):
            if isinstance(feature, FixedLenFeature) and counts == feature._size:
                parsed[name] = values.reshape(-1, *feature.shape) if feature.shape else values
                continue
            counts = np.full(len(records), counts)
        parsed[name] = shape_feature(feature, Column(values, counts), partial(locate, name))
    return parsed


def _parse_sequences(records: Records, features: SequenceFeatures) -> tuple[Parsed, Parsed]:
    sequences, lengths, columns = {}, {}, read_sequences(records, features)
    for (name, feature), (values, counts, steps) in zip(features.items(), columns, strict=True):
        column = Column(values, counts)
        sequences[name] = shape_sequence(feature, column, steps, partial(locate, name))
        if isinstance(feature, FixedLenSequenceFeature):
            lengths[name] = np.maximum(steps, 0)
    return sequences, lengths


def _check_features(argument: str, features: object, allowed: UnionType) -> None:
    if not isinstance(features, (dict, Mapping)) or not features:
        raise InvalidArgumentError(f"{argument} must be a dict of features, not {features!r}")
    for name, feature in features.items():
        if not isinstance(name, str) or not isinstance(feature, allowed):
            listed = " or ".join(option.__name__ for option in get_args(allowed))
            problem = f"must map each str to a {listed}, not {name!r} to {feature!r}"
            raise InvalidArgumentError(f"{argument} {problem}")


def _as_records(serialized: Iterable[Any]) -> Records:
    if type(serialized) is RecordViews:
        return serialized
    # A fixed-width array has already lost the zeros at the end of each record.
    fixed_width = isinstance(serialized, np.ndarray) and serialized.dtype.kind == "S"
    require(not fixed_width, "an array of records must have dtype=object")
    if not np.iterable(serialized):
        raise InvalidArgumentError(f"expected a list of records, not {type(serialized).__name__}")
    records = tuple(serialized.tolist() if isinstance(serialized, np.ndarray) else serialized)
    return records if set(map(type, records)) == {bytes} else tuple(map(_as_record, records))


def _as_record(serialized: object) -> bytes:
    if type(serialized) is bytes:
        return serialized
    if not isinstance(serialized, Record):
        raise InvalidArgumentError(f"a record must be bytes, not {type(serialized).__name__}")
    return bytes(serialized)
