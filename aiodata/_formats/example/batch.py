"""Reading a batch of Examples with numpy: a vector of cursors steps through all records at once.

Only the encoding that protobuf libraries write is read here. Anything else, valid or not, is left
to the parser of single records, so this module never has to say what is wrong with one.
"""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import groupby

import numpy as np

from aiodata._formats.example.features import Feature, FixedLenFeature
from aiodata._formats.example.names import NameTable
from aiodata._formats.example.order import LONGEST_ENTRY, find_in_order
from aiodata._formats.example.values import BYTES, FLOAT, INT64, MISSING, Column, object_array
from aiodata._formats.example.wire import (
    FIELD_1,
    FIELD_2,
    Bytes,
    Indices,
    all_are,
    decode_varints,
    unpack_many_integers,
    windows,
)
from aiodata.errors import DataLossError

_name_table = lru_cache(32)(NameTable)


class _Unusual(Exception):
    """The batch is not one that this module reads."""


def _expect(condition: object) -> None:
    if not condition:
        raise _Unusual


def read_columns(records: list[bytes], features: Mapping[str, Feature]) -> dict[str, Column] | None:
    """Read the features of one record or more, or return None if any record is unusual."""
    sorts = {
        name: (feature._kind, isinstance(feature, FixedLenFeature) and feature._size == 1)
        for name, feature in features.items()
    }
    names = sorted(sorts, key=sorts.__getitem__)
    table = _name_table(tuple(names))
    # The spare bytes let a cursor read ahead without first checking how much is left.
    joined = b"".join([*records, bytes(max(table.width, LONGEST_ENTRY) + 16)])
    _keep_pages(4 * len(joined))
    data = np.frombuffer(joined, np.uint8)
    columns: list[Column] = []
    try:
        lengths = np.fromiter(map(len, records), np.intp)
        maps = _unwrap(data, lengths.cumsum() - lengths, lengths, FIELD_1)
        starts, sizes = find_in_order(data, *maps, names) or _find_features(data, *maps, table)
        for sort, group in groupby(sorted(sorts.values())):
            rows = slice(len(columns), len(columns) + len(list(group)))
            columns += _read_rows(joined, starts[rows], sizes[rows], *sort)
    except (_Unusual, DataLossError):
        return None
    return dict(zip(names, columns, strict=True))


def _keep_pages(size: int) -> None:
    """Spare each batch from paging in its temporaries anew.

    glibc hands freed memory back to the system once there is twice as much of it as the largest
    block freed so far. So this frees a large block, which it never touches.
    """
    np.empty(size, np.uint8)


def _find_features(
    data: Bytes, starts: Indices, sizes: Indices, table: NameTable
) -> tuple[Indices, Indices]:
    """Locate each Feature, with a row per name and a column per record. Size 0 means missing."""
    count = len(sizes)
    owners, starts, sizes = _split(data, starts, sizes)
    heads = windows(data, starts, table.width)
    name_sizes = heads[:, 1].astype(np.intp)
    _expect(all_are(heads[:, 0], FIELD_1) and name_sizes.max(initial=0) < 0x80)
    cells = table.look_up(heads, name_sizes) * count + owners

    name_sizes += 2
    starts += name_sizes
    sizes -= name_sizes
    _expect(sizes.min(initial=0) >= 0)
    # Names that nobody asked for go to a spare last row. Of two with one name, the later stays.
    found = np.zeros((2, (table.unknown + 1) * count), np.intp)
    found[0][cells], found[1][cells] = _unwrap(data, starts, sizes, FIELD_2)
    return found[0].reshape(-1, count), found[1].reshape(-1, count)


def _read_rows(
    joined: bytes, starts: Indices, sizes: Indices, kind: int, scalar: bool
) -> Iterator[Column]:
    """Decode many features of one kind together, which costs little more than decoding one."""
    data = np.frombuffer(joined, np.uint8)
    if scalar and kind != BYTES:
        values, counts = _decode_scalars(data, starts.ravel(), sizes.ravel(), kind)
    else:
        lists = _unwrap(data, starts.ravel(), sizes.ravel(), kind)
        values, counts = _DECODERS[kind](joined, data, *lists)
    counts = counts.reshape(sizes.shape)
    ends = counts.sum(axis=1).cumsum().tolist()
    counts[sizes == 0] = MISSING
    for start, end, row in zip([0, *ends], ends, counts, strict=False):
        yield Column(values[start:end], row)


def _decode_scalars(data: Bytes, starts: Indices, sizes: Indices, kind: int) -> Column:
    """Decode Features of one number each: two headers of two bytes, and then the number."""
    filled = sizes > 0
    if not filled.all():
        starts, sizes = starts[filled], sizes[filled]
    rows = windows(data, starts, 16)
    sizes = sizes - 4
    headers = sizes * (1 << 8 | 1 << 24) + (kind | 2 << 8 | FIELD_1 << 16)
    _expect(sizes.min(initial=1) > 0 and (rows.view("<u4")[:, 0] == headers).all())
    if kind == INT64:
        return Column(decode_varints(rows[:, 4:], sizes), filled.astype(np.intp))
    _expect((sizes == 4).all())
    return Column(rows.view("<f4")[:, 1].copy(), filled.astype(np.intp))


def _decode_strings(joined: bytes, data: Bytes, starts: Indices, sizes: Indices) -> Column:
    owners, string_starts, string_sizes = _split(data, starts, sizes)
    order = owners.argsort(kind="stable")
    strings = _slices(joined, string_starts[order], string_sizes[order])
    return Column(object_array(strings), np.bincount(owners, minlength=len(starts)))


def _decode_floats(joined: bytes, data: Bytes, starts: Indices, sizes: Indices) -> Column:
    starts, sizes = _unwrap(data, starts, sizes, FIELD_1)
    _expect(not (sizes & 3).any())
    return Column(_gather(joined, data, starts, sizes).view("<f4"), sizes >> 2)


def _decode_integers(joined: bytes, data: Bytes, starts: Indices, sizes: Indices) -> Column:
    starts, sizes = _unwrap(data, starts, sizes, FIELD_1)
    _expect(data.take((starts + sizes - 1)[sizes > 0]).max(initial=0) < 0x80)
    values, ends = unpack_many_integers(_gather(joined, data, starts, sizes))
    return Column(values, np.diff(ends.searchsorted(sizes.cumsum(), "right"), prepend=0))


_DECODERS = {BYTES: _decode_strings, FLOAT: _decode_floats, INT64: _decode_integers}


def _slices(joined: bytes, starts: Indices, sizes: Indices) -> list[bytes]:
    bounds = zip(starts.tolist(), (starts + sizes).tolist(), strict=True)
    return [joined[start:end] for start, end in bounds]


def _gather(joined: bytes, data: Bytes, starts: Indices, sizes: Indices) -> Bytes:
    """Copy the spans end to end: long ones a span at a time, short ones through an index."""
    if sizes.mean() > 48:
        return np.frombuffer(bytearray().join(_slices(joined, starts, sizes)), np.uint8)
    ends = sizes.cumsum()
    index: Indices = np.arange(ends[-1]) + np.repeat(starts + sizes - ends, sizes)
    return data.take(index)


def _split(data: Bytes, starts: Indices, sizes: Indices) -> tuple[Indices, Indices, Indices]:
    """Find the repeated field 1 of each message: whose it is, its start and its size.

    The first field of every message comes first, then every second one, and so on.
    """
    owners = np.flatnonzero(sizes)
    at, ends = starts[owners], (starts + sizes)[owners]
    steps = [(owners[:0],) * 3]
    found = 0
    while len(at):
        field_starts, field_sizes = _enter(data, at, FIELD_1)
        steps.append((owners, field_starts, field_sizes))
        found += len(at)
        _expect(len(steps) < 256 + found // 16)  # Many steps of few cursors are no gain.
        at = field_starts + field_sizes
        if np.count_nonzero(going := at < ends) < len(at):
            _expect((at <= ends).all())
            owners, at, ends = owners[going], at[going], ends[going]
    owners, starts, sizes = map(np.concatenate, zip(*steps, strict=True))
    return owners, starts, sizes


def _unwrap(data: Bytes, starts: Indices, sizes: Indices, tag: int) -> tuple[Indices, Indices]:
    """Find the content of messages that are one field with this tag. Empty ones stay empty."""
    if not sizes.all():
        filled = np.flatnonzero(sizes)
        starts, sizes = starts.copy(), sizes.copy()
        starts[filled], sizes[filled] = _unwrap(data, starts[filled], sizes[filled], tag)
        return starts, sizes
    inner_starts, inner_sizes = _enter(data, starts, tag)
    _expect((inner_starts + inner_sizes == starts + sizes).all())
    return inner_starts, inner_sizes


def _enter(data: Bytes, at: Indices, tag: int) -> tuple[Indices, Indices]:
    """Read the header of a field with this tag at each cursor: its content's start and size."""
    _expect(all_are(data.take(at), tag))
    first = data[1:].take(at)
    starts, sizes = at + 2, first.astype(np.intp)
    if not first.tobytes().isascii():
        longer = np.flatnonzero(first >= 0x80)
        for shift in (7, 14, 21, 28):
            byte = data.take(starts[longer]).astype(np.intp)
            sizes[longer] += (byte - 1) << shift  # The 1 is the last byte's continuation bit.
            starts[longer] += 1
            if not len(longer := longer[byte >= 0x80]):
                break
        _expect(len(longer) == 0)
    return starts, sizes
