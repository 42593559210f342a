"""Driving a codec as the shared reader does."""

from dataclasses import replace

import numpy as np
import pytest

from aiodata._formats.format import Place
from aiodata._io.file import File

BLOCK_SIZES = (1, 2, 3, 7, 64, 1000, 1 << 20)
START = Place()


def saved(path, content):
    file = File(str(path))
    with file.create() as stream:
        stream.write(content.encode() if isinstance(content, str) else content)
    return file


def plain(value):
    if isinstance(value, np.ndarray | list):
        return [plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def records_of(block):
    if isinstance(block.records, list):
        return block.records
    rows = zip(*map(plain, block.records.values()), strict=True)
    return [dict(zip(block.records, row, strict=True)) for row in rows]


def read(codec, file, start=START):
    return [record for block in codec.read(file, start) for record in records_of(block)]


def read_every_way(codec, file, block_sizes=BLOCK_SIZES):
    """Return the records, checking that no block size and no resume changes them."""
    expected = read(codec, file)
    for size in block_sizes:
        records = []
        for block in replace(codec, block_bytes=size).read(file, START):
            assert block.start.record == len(records)
            assert read(codec, file, block.start) == expected[len(records) :]
            records += records_of(block)
        assert records == expected
    return expected


def read_until_error(codec, file, error, match, block_sizes=(1, 7, 1 << 20)):
    """Return the records before the error, checking that the block size changes neither."""
    outcomes = []
    for size in block_sizes:
        records = []
        with pytest.raises(error, match=match) as raised:
            for block in replace(codec, block_bytes=size).read(file, START):
                records += records_of(block)
        assert file.path in str(raised.value)
        outcomes.append(records)
    assert all(records == outcomes[0] for records in outcomes)
    return outcomes[0]
