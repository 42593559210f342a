"""As much of the protocol buffer wire format as Examples need."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata.errors import DataLossError

# A tag is a field's number times eight, plus its wire type.
VARINT, FIXED64, DELIMITED, GROUP_START, GROUP_END, FIXED32 = range(6)
FIELD_1, FIELD_2, FIELD_3 = (number << 3 | DELIMITED for number in (1, 2, 3))

Field = tuple[int, int, int]  # a tag, and where the field's content starts and ends
Bytes = NDArray[np.uint8]
Indices = NDArray[np.intp]

_SHORT_DELIMITED_TAGS = frozenset(range(FIELD_1, 0x80, 8))
_MAX_VARINT_BYTES = 10
_UINT64_MAX = (1 << 64) - 1
_BAD_VARINT = "an integer is cut short or too long"
_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_CONTINUATION_BITS = np.uint64(0x8080808080808080)
# The continuation bits in the first eight bytes of a varint, by its size.
_CONTINUATIONS = np.insert(_LOW_BYTES & _CONTINUATION_BITS, 0, 0)
# Below this many bytes or values, a Python loop beats numpy's fixed costs.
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


def unwrap(data: bytes, at: int, end: int, tags: tuple[int, ...]) -> int | None:
    """Pass through messages that are just one field each, with these tags, to what is inside."""
    for tag in tags:
        if at + 1 >= end or data[at] != tag:
            return None
        size = data[at + 1]
        at += 2
        if size >= 0x80:
            size, at = _read_varint(data, at - 1, end)
        if at + size != end:
            return None
    return at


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
    if at + 3 <= end and data[at] >= 0x80:  # Most sizes take two or three bytes, if not one.
        low, middle, high = data[at] & 0x7F, data[at + 1], data[at + 2]
        if middle < 0x80:
            return low | middle << 7, at + 2
        if high < 0x80:
            return low | (middle & 0x7F) << 7 | high << 14, at + 3
    value = shift = 0
    while at < end and shift < 7 * _MAX_VARINT_BYTES:
        byte = data[at]
        at += 1
        if byte < 0x80:
            return (value | byte << shift) & _UINT64_MAX, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise DataLossError(_BAD_VARINT)


def unpack_integers(data: bytes) -> NDArray[np.int64]:
    """Decode varints that lie end to end."""
    if len(data) >= _SHORT:
        return unpack_many_integers(np.frombuffer(data, np.uint8))[0]
    if data.isascii():
        return np.fromiter(data, np.int64, len(data))
    values = []
    at = 0
    while at < len(data):
        value, at = _read_varint(data, at, len(data))
        values.append(value - (value >> 63 << 64))
    return np.array(values, np.int64)


def unpack_many_integers(data: Bytes) -> tuple[NDArray[np.int64], Indices]:
    """Decode varints that lie end to end, and tell where each ends."""
    ends = np.flatnonzero(data < 0x80) + 1
    if len(ends) == len(data):
        return data.astype(np.int64), ends
    if data[-1] >= 0x80:
        raise DataLossError(_BAD_VARINT)
    sizes = np.diff(ends, prepend=0)
    padded = np.concatenate([data, np.zeros(16, np.uint8)])
    return decode_varints(windows(padded, ends - sizes, 16), sizes), ends


def decode_varints(rows: Bytes, sizes: Indices) -> NDArray[np.int64]:
    """Decode the varint that starts each row, and check that it has the size given."""
    values = _decode_word(rows[:, :8].view("<u8")[:, 0], sizes)
    if len(long := np.flatnonzero(sizes > 8)):
        if sizes.max() > _MAX_VARINT_BYTES:
            raise DataLossError(_BAD_VARINT)
        values[long] |= _decode_word(rows[:, 8:10].view("<u2")[long, 0], sizes[long] - 8) << 56
    return values.view(np.int64)


def _decode_word(loaded: NDArray[Any], sizes: Indices) -> NDArray[Any]:
    words: NDArray[Any] = _LOW_BYTES.take(sizes, mode="clip")
    words &= loaded
    continuations = words & _CONTINUATION_BITS
    if (continuations != _CONTINUATIONS.take(sizes, mode="clip")).any():
        raise DataLossError(_BAD_VARINT)
    # Close the gaps between the groups of seven bits: in pairs, in fours, and then all eight.
    words ^= continuations
    words -= (words & 0xFF00FF00FF00FF00) >> 1
    words -= ((words & 0xFFFF0000FFFF0000) >> 2) * 3
    words -= (words >> 32 << 28) * 15
    return words


def windows(data: Bytes, starts: Indices, width: int) -> Bytes:
    """Copy `width` bytes from each start into a row. A wide row costs no more than a narrow one."""
    overlapping = np.ndarray((len(data) - width + 1,), f"V{width}", data, strides=(1,))
    return overlapping[starts].view(np.uint8).reshape(-1, width)


def all_are(values: NDArray[Any], value: int) -> bool:
    """For a vector of cursors this is quicker than numpy's way, and it keeps hold of the GIL."""
    return values.tobytes() == np.array(value, values.dtype).tobytes() * len(values)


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
    septets: Bytes = (rests & 0x7F).astype(np.uint8)
    septets[rests >= 0x80] |= 0x80
    return bytes(septets[(rests > 0) | (shifts == 0)])
