"""As much of the protocol buffer wire format as Examples need."""

import numpy as np
from numpy.typing import NDArray

from aiodata.errors import DataLossError

# A tag is a field's number times eight, plus its wire type.
VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
FIELD_1, FIELD_2, FIELD_3 = (number << 3 | DELIMITED for number in (1, 2, 3))

Field = tuple[int, int, int]  # a tag, and where the field's content starts and ends

_SHORT_DELIMITED_TAGS = frozenset(range(FIELD_1, 0x80, 8))
_MAX_VARINT_BYTES = 10
_UINT64_MAX = (1 << 64) - 1
# Below this many values, a Python loop beats numpy's fixed costs.
_SHORT = 128


def read_fields(data: bytes, at: int, end: int) -> list[Field]:
    """Split the message `data[at:end]` into its fields."""
    fields = []
    open_groups = 0  # Examples have no groups, so all that is inside one is unknown.
    while at < end:
        tag = data[at]
        if tag in _SHORT_DELIMITED_TAGS and at + 1 < end:
            size, start = data[at + 1], at + 2
            if size >= 0x80:
                size, start = _read_varint(data, at + 1, end)
            at = start + size
        else:
            tag, start, at = _read_field(data, at, end)
            open_groups += (tag & 7 == GROUP_START) - (tag & 7 == GROUP_END)
            if open_groups < 0:
                raise DataLossError("a group ends that never started")
        if not open_groups:
            fields.append((tag, start, at))
    if at > end or open_groups:
        raise DataLossError("a field runs past the end of its message")
    return fields


def _read_field(data: bytes, at: int, end: int) -> Field:
    tag, at = _read_varint(data, at, end)
    wire_type = tag & 7
    if wire_type > FIXED32 or not 8 <= tag < 1 << 32:
        raise DataLossError(f"{tag} is not a valid tag")
    if wire_type == DELIMITED:
        length, at = _read_varint(data, at, end)
        return tag, at, at + length
    if wire_type == VARINT:
        return tag, at, _read_varint(data, at, end)[1]
    return tag, at, at + {FIXED32: 4, FIXED64: 8}.get(wire_type, 0)


def _read_varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    value = shift = 0
    while at < end and shift < 7 * _MAX_VARINT_BYTES:
        byte = data[at]
        at += 1
        if byte < 0x80:
            return (value | byte << shift) & _UINT64_MAX, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DataLossError("an integer is cut short or too long")


def unpack_integers(data: bytes) -> NDArray[np.int64]:
    """Decode varints that lie end to end."""
    if data.isascii():
        return np.fromiter(data, np.int64, len(data))
    values = []
    at = 0
    while at < len(data):
        value, at = _read_varint(data, at, len(data))
        values.append(value - (value >> 63 << 64))
    return np.array(values, np.int64)


def delimited(tag: int, content: bytes) -> bytes:
    """Encode a field that holds a message, a string or a packed list."""
    if len(content) < 0x80:
        return b"%c%c%b" % (tag, len(content), content)
    return b"%c%b%b" % (tag, pack_integer(len(content)), content)


def pack_integer(value: int) -> bytes:
    value &= _UINT64_MAX
    packed = bytearray()
    while value >= 0x80:
        packed.append(value & 0x7F | 0x80)
        value >>= 7
    packed.append(value)
    return bytes(packed)


def pack_integers(values: NDArray[np.int64]) -> bytes:
    if len(values) < _SHORT:
        return b"".join(map(pack_integer, values.tolist()))
    unsigned = values.view(np.uint64)
    shifts = np.arange(0, int(unsigned.max()).bit_length() or 1, 7, dtype=np.uint64)
    rests = unsigned[:, None] >> shifts
    septets = (rests & 0x7F).astype(np.uint8)
    septets[rests >= 0x80] |= 0x80
    return bytes(septets[(rests > 0) | (shifts == 0)])
