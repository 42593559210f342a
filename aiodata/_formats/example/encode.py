"""Writing `tf.train.Example` and `tf.train.SequenceExample` messages."""

import struct
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from aiodata._checks import require
from aiodata._formats.example.values import BYTES, FLOAT, INT64, KINDS, as_bytes, as_values
from aiodata._formats.example.wire import FIELD_1, FIELD_2, delimited, pack_integer, pack_integers
from aiodata.errors import InvalidArgumentError

_NUMPY_SCALARS = frozenset({np.int32, np.int64, np.float32, np.float64})


def encode_example(features: Mapping[str, Any]) -> bytes:
    """Serialize a dict as a `tf.train.Example`.

    Integers and bools are stored as int64, floats as float32, and text as UTF-8. An empty list has
    no type, so it reads back as a missing feature; an empty array of numbers keeps its type.

    Args:
        features: Values by name. Each is an integer, float, `bytes` or `str`, or a list or array of
            those, which is flattened.

    Raises:
        InvalidArgumentError: A value cannot be stored, such as `None`, an integer past int64, or a
            list of both strings and numbers.

    Examples:
        >>> record = ad.encode_example({"ids": [1, 2]})
        >>> ad.parse_single_example(record, {"ids": ad.FixedLenFeature([2], np.int64)})
        {'ids': array([1, 2])}
    """
    return delimited(FIELD_1, _encode_map(features, _encode_feature))


def encode_sequence_example(
    context: Mapping[str, Any], sequences: Mapping[str, Iterable[Any]]
) -> bytes:
    """Serialize a `tf.train.SequenceExample`.

    Args:
        context: The features of the whole record, as `encode_example` takes them.
        sequences: A list or array of steps for each name. Each step is a value of that same sort.

    Raises:
        InvalidArgumentError: A value cannot be stored, or the steps of a sequence differ in type.

    Examples:
        >>> record = ad.encode_sequence_example({"user": "ada"}, {"clicks": [4, 5]})
        >>> ad.parse_single_sequence_example(record, {"user": ad.FixedLenFeature([], bytes)})
        ({'user': b'ada'}, {})
    """
    return encode_example(context) + delimited(FIELD_2, _encode_map(sequences, _encode_steps))


def _encode_map(values: Mapping[str, Any], encode: Callable[[Any], bytes]) -> bytes:
    require(isinstance(values, Mapping), f"expected a dict, not a {type(values).__name__}")
    entries = []
    for name, value in values.items():
        if not isinstance(name, str):
            raise InvalidArgumentError(f"a feature's name must be a str, not {name!r}")
        try:
            entry = delimited(FIELD_1, as_bytes(name)) + delimited(FIELD_2, encode(value))
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"feature {name!r}: {error}") from None
        entries.append(delimited(FIELD_1, entry))
    return b"".join(entries)


def _encode_steps(steps: Any) -> bytes:
    listed = isinstance(steps, Iterable) and not isinstance(steps, bytes | str | Mapping)
    require(listed and getattr(steps, "ndim", 1), "a sequence must be a list or array of steps")
    features = [_encode_feature(step) for step in steps]
    kinds = {feature[0] for feature in features if feature}
    require(len(kinds) <= 1, "the steps of a sequence must all have one type")
    return b"".join([delimited(FIELD_1, feature) for feature in features])


def _encode_feature(value: Any) -> bytes:
    # Scalars are the usual case, and numpy would take several times as long over them.
    if type(value) in _NUMPY_SCALARS:
        value = value.item()
    if type(value) is bytes:
        return delimited(BYTES, delimited(FIELD_1, value))
    if type(value) is str:
        return delimited(BYTES, delimited(FIELD_1, as_bytes(value)))
    if type(value) is int and abs(value) < 1 << 63:
        return delimited(INT64, delimited(FIELD_1, pack_integer(value)))
    if type(value) is float and abs(value) < 1e38:
        return delimited(FLOAT, delimited(FIELD_1, struct.pack("<f", value)))

    values = as_values(value)
    kind = KINDS[values.dtype]
    if len(values) == 0:
        return b"" if kind == BYTES else delimited(kind, b"")
    if kind == BYTES:
        return delimited(kind, b"".join([delimited(FIELD_1, string) for string in values]))
    packed = pack_integers(values) if kind == INT64 else values.astype("<f4").tobytes()
    return delimited(kind, delimited(FIELD_1, packed))
