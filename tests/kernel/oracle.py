"""Checks that the kernel and the plain code agree on any input, for the tests and the fuzzer."""

import os
from contextlib import contextmanager
from functools import partial

import numpy as np

from aiodata import _kernel
from aiodata._elements import joined
from aiodata._elements.record_views import RecordViews
from aiodata._formats import tfrecord
from aiodata._formats.example import columns
from aiodata._formats.indexed.files import decoded
from aiodata.errors import DataLossError, InvalidArgumentError


@contextmanager
def plain_code():
    kernel, _kernel.records = _kernel.records, None
    try:
        yield
    finally:
        _kernel.records = kernel


def outcome(function, *arguments):
    try:
        return function(*arguments)
    except (DataLossError, InvalidArgumentError) as error:
        return type(error), str(error)


def same_outcome(function, *arguments):
    with plain_code():
        expected = outcome(function, *arguments)
    assert outcome(function, *arguments) == expected
    return expected


def check_examples(records, features):
    """Compare both sections of the records. Tells whether the kernel itself read both."""
    records = tuple(records)

    def comparable(array):
        array = np.full(len(records), array) if isinstance(array, int) else array
        return array.dtype, array.tolist() if array.dtype == object else array.tobytes()

    def read(section, batch):
        return [list(map(comparable, column)) for column in section(batch, features)]

    sizes = np.array(list(map(len, records)), np.int64)
    bounds = np.column_stack([sizes.cumsum() - sizes, sizes.cumsum()])
    block = np.frombuffer(b"".join(records), np.uint8).copy()
    views = RecordViews([(block, bounds[:1]), (block, bounds[1:])])
    for section in columns.read_context, columns.read_sequences:
        assert outcome(read, section, views) == same_outcome(read, section, records)
    parsers = _kernel.records.parse_context, _kernel.records.parse_sequences
    return all(parse(records, columns._wanted(features)) for parse in parsers)


def check_framing(data, start, limit):
    same_outcome(tfrecord.frame, data)
    expected = same_outcome(tfrecord._split_records, data, start, limit)
    bounds, end = _kernel.records.find_records(data, start, limit)
    assert ([data[start:][first:stop] for first, stop in bounds], end) == expected
    return expected


def check_reads(path, data, offsets, lengths):
    """The kernel must give what the plain code does, and give up where that raises."""
    path.write_bytes(data)
    starts, lengths = np.array(offsets, np.int64), np.array(lengths, np.int64)
    stops, status = starts + lengths + tfrecord.FRAMING, path.stat()
    with plain_code(), open(path, "rb") as file:
        read = partial(os.pread, file.fileno())
        expected = outcome(decoded, tfrecord.TFRecord(), read, path.name, starts, stops)
    slots = np.arange(len(starts))
    numbers = slots // 2  # the file stands for several
    stamps = [(number, status.st_size, status.st_mtime_ns) for number in np.unique(numbers)]
    places = np.column_stack([slots[::-1], numbers, starts, lengths]).tobytes()
    found = _kernel.records.read_records((bytes(path),) * len(stamps), places)
    assert found == ((expected[::-1], stamps) if isinstance(expected, list) else None)
    return expected


def check_rows(path, data, parts, size, numbers):
    """`parts` has an offset and a length for each of the files that this one stands for."""
    path.write_bytes(data)
    padded = [*data, *[None] * max(map(sum, parts))]
    run = [byte for at, length in parts for byte in padded[at : at + length]]
    expected = [byte for number in numbers for byte in run[number * size :][:size]]
    offsets, lengths = np.array(parts, np.int64).T
    extents = np.column_stack([lengths.cumsum(), offsets]).tobytes()
    target, paths = np.zeros(len(numbers) * size, np.uint8), (bytes(path),) * len(parts)
    found = _kernel.records.read_rows(target, paths, extents, np.array(numbers, np.int64).tobytes())
    if len(expected) < len(target) or None in expected:
        assert found is None
        return False
    owners = np.repeat(range(len(parts)), lengths).tolist()
    files = sorted({file for number in numbers for file in owners[number * size :][:size]})
    assert found == [(file, len(data), path.stat().st_mtime_ns) for file in files]
    assert target.tolist() == expected
    return True


def check_packing(sizes, length, skip, dtype, stride):
    """Fill as many rows as documents of these sizes can, at every other place and backwards."""
    values = np.arange(sum(sizes) * abs(stride)).astype(dtype)[::stride]
    documents = tuple(np.split(values, np.cumsum(sizes)[:-1]))
    skip = min(skip, sizes[0])
    count = (len(values) - skip) // length
    places, results = np.arange(count)[::-1] * 2, []
    for fill in (_kernel.records.fill_rows, joined.fill_rows):
        tokens, *added = (np.zeros((2 * count, length), kind) for kind in (dtype, "i4", "i4"))
        fill(tokens, tuple(added), places, documents, skip)
        fill(alone := np.zeros_like(tokens), None, places, documents, skip)
        results.append([array.tolist() for array in (tokens, alone, *added)])
        assert tokens[places].ravel().tolist() == values[skip:][: count * length].tolist()
    assert results[0] == results[1]
