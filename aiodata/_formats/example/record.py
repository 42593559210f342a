"""Reading one Example in plain Python. This explains damage, and is the kernel's oracle.

    Example          1: Features
    SequenceExample  1: Features    2: FeatureLists
    Features         1: repeated {1: name, 2: Feature}
    FeatureLists     1: repeated {1: name, 2: {1: repeated Feature}}
    Feature          one of 1: BytesList, 2: FloatList, 3: Int64List, each {1: repeated value}

As in any protocol buffer, unknown fields are passed over, a message that comes in several parts is
merged, and of two entries with one name the later wins.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.example.values import BYTES, FLOAT, INT64, KIND_NAMES, object_array
from aiodata._formats.example.wire import (
    FIELD_1,
    FIELD_2,
    FIXED32,
    VARINT,
    read_fields,
    unpack_integers,
)
from aiodata.errors import DataLossError, InvalidArgumentError

CONTEXT, SEQUENCES = FIELD_1, FIELD_2

Parts = list[tuple[int, int]]  # where each part of one message starts and ends

_UNPACKED_TAGS = {BYTES: FIELD_1, FLOAT: 1 << 3 | FIXED32, INT64: 1 << 3 | VARINT}


def find_entries(record: bytes, section: int) -> dict[bytes, Parts]:
    """Locate the value of each name in the record's CONTEXT or SEQUENCES."""
    entries = {}
    maps = _find(record, [(0, len(record))], section)
    for entry_start, entry_end in _find(record, maps, FIELD_1):
        name, parts = b"", []
        for tag, start, end in read_fields(record, entry_start, entry_end):
            if tag == FIELD_1:
                name = record[start:end]
            elif tag == FIELD_2:
                parts.append((start, end))
        entries[name] = parts
    return entries


def read_steps(record: bytes, feature_list: Parts, kind: int) -> list[NDArray[Any] | None]:
    return [read_values(record, [step], kind) for step in _find(record, feature_list, FIELD_1)]


def read_values(record: bytes, feature: Parts, kind: int) -> NDArray[Any] | None:
    """Decode a Feature that should be of `kind`. One that holds no list at all gives None."""
    found, fields = None, []
    for part_start, part_end in feature:
        for tag, start, end in read_fields(record, part_start, part_end):
            if tag == found:
                fields += read_fields(record, start, end)
            elif tag in KIND_NAMES:
                found, fields = tag, read_fields(record, start, end)
    if found is None:
        return None
    if found != kind:
        raise InvalidArgumentError(f"expected {KIND_NAMES[kind]}, found {KIND_NAMES[found]}")

    # A number that is not packed is encoded just as a packed list of one is.
    pieces = []
    for tag, start, end in fields:
        if tag == FIELD_1 or tag == _UNPACKED_TAGS[kind]:
            pieces.append(record[start:end])
    return _DECODERS[kind](pieces)


def _decode_floats(pieces: list[bytes]) -> NDArray[np.float32]:
    for piece in pieces:
        if len(piece) % 4:
            raise DataLossError("a list ends in the middle of a float")
    return np.frombuffer(bytearray().join(pieces), "<f4")


def _decode_integers(pieces: list[bytes]) -> NDArray[np.int64]:
    for piece in pieces:
        if piece and piece[-1] >= 0x80:
            raise DataLossError("a list ends in the middle of an integer")
    return unpack_integers(b"".join(pieces))


_DECODERS = {BYTES: object_array, FLOAT: _decode_floats, INT64: _decode_integers}


def _find(record: bytes, message: Parts, wanted: int) -> Parts:
    found = []
    for part_start, part_end in message:
        for tag, start, end in read_fields(record, part_start, part_end):
            if tag == wanted:
                found.append((start, end))
    return found
