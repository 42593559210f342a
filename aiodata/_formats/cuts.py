"""Reading a part of a file, without reading what comes before it.

A *cut* is the first start of a record from a given byte on. The parts on both sides of it search
from the same byte, so they agree. In TFRecord, tar and CSV files, the inside of a record can look
like the start of one. The part before such a cut then ends within a record, which is an error.
"""

import codecs
import tarfile
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aiodata._checks import require
from aiodata._formats.codec import Block, Codec, Place
from aiodata._formats.csv.codec import Csv
from aiodata._formats.csv.rows import RowCutter
from aiodata._formats.csv.search import next_row
from aiodata._formats.fixed_length import FixedLength
from aiodata._formats.lines import JsonLines, TextLines
from aiodata._formats.parquet.codec import Parquet
from aiodata._formats.tar import Tar, next_sample
from aiodata._formats.tfrecord import TFRecord, next_record
from aiodata._io.download import changed
from aiodata._io.part import FilePart
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError, InvalidArgumentError

_SEARCH_BYTES = 1 << 12  # are read at first, and then a quarter more each time
_MOST_LINES = 20_000  # of a CSV file, that are searched for a row
_BOM_BYTES = len(codecs.BOM_UTF8)
_ADVICE = (
    "data_parallel cut this file into parts, and lines and rows are counted from byte {}. If it "
    "reads well as a whole, a record holds data in the file's own format, and was cut: compress "
    "the files, so that they are dealt whole"
)


class Part(NamedTuple):
    """The records that start from byte `start` up to `stop`, in a file of `size` bytes."""

    start: int
    stop: int
    size: int
    share: int  # the bytes that each partition gets, of all files


def can_cut(codec: Codec) -> bool:
    """Not if it skips damage, since a wrong cut would pass for that."""
    match codec:
        case TextLines() | JsonLines():
            return _is_utf8(codec.encoding)
        case Csv():
            return _is_utf8(codec.schema.dialect.encoding) and not codec.ignore_errors
        case TFRecord():
            return codec.on_corrupt == "raise"
    return isinstance(codec, Tar | FixedLength)


def read_part(
    codec: Codec, file: FilePart, part: Part, start: Place
) -> Generator[Block, None, None]:
    """`codec.read`, for a part. A `start` at offset 0 stands for the start of the part."""
    if file.size() != part.size:
        raise changed(file.path)
    if isinstance(codec, Parquet):
        yield from _read_rows(codec, file, part, start)
        return
    cut = partial(_cut, codec, file, part.size)
    first, stop = start.offset or cut(part.start), cut(part.stop)
    if stop < part.size:
        file = replace(file, stop=stop, ending=_ending(codec))
    try:
        if first > stop:
            raise DataLossError("no start of a record was found", file.path, part.start)
        if first < stop:
            yield from codec.read(file, Place(first, start.record))
    except (DataLossError, InvalidArgumentError) as error:
        error.add_note(_ADVICE.format(cut(part.start)))
        raise


def _cut(codec: Codec, file: FilePart, size: int, offset: int) -> int:
    if not 0 < offset < size:
        return offset
    if isinstance(codec, FixedLength):
        cut = max(offset, codec.header_bytes)
        cut += (codec.header_bytes - cut) % codec.record_bytes
        return cut if cut + codec.record_bytes + codec.footer_bytes <= size else size
    # What is read from the start of a file is treated differently, so no cut is there.
    offset = max(offset, _first_row_end(codec, file) if isinstance(codec, Csv) else _BOM_BYTES)
    length = _SEARCH_BYTES << 4 if is_url(file.location) else _SEARCH_BYTES
    data = b""
    with file.open_ranges() as stream:
        stream.seek(offset)
        while piece := stream.read(max(length, len(data) // 4)):
            data += piece
            if (found := _search(codec, data, offset, offset + len(data) >= size)) is not None:
                return offset + found
            require(
                not isinstance(codec, Csv) or data.count(b"\n") < _MOST_LINES,
                f"data_parallel cannot tell where a row starts in {file.path} after byte {offset}: "
                "if quotes are ordinary characters there, pass use_quote_delim=False, or else "
                "compress the files, so that they are dealt whole",
            )
    return size


def _search(codec: Codec, data: bytes, offset: int, ended: bool) -> int | None:
    """The cut in `data`, which starts at `offset`. More data after it would not change it."""
    match codec:
        case TFRecord():
            return next_record(data)
        case Tar():
            return next_sample(data, -offset % tarfile.BLOCKSIZE)
        case Csv():
            return next_row(data, codec.schema, ended)
    return data.find(b"\n") + 1 or None


def _ending(codec: Codec) -> bytes:
    if isinstance(codec, FixedLength):
        return bytes(codec.footer_bytes)
    return bytes(2 * tarfile.BLOCKSIZE) if isinstance(codec, Tar) else b""


def _first_row_end(codec: Csv, file: FilePart) -> int:
    """Only a read from the start of the file knows to pass over the header, and what is above."""
    cutter = RowCutter(codec.schema.dialect, codec.max_record_bytes, _SEARCH_BYTES)
    with closing(cutter.read(file)) as blocks:
        return next((rows.offset + int(rows.ends[0]) - 1 for rows in blocks), file.size() or 0)


def _read_rows(
    codec: Parquet, file: FilePart, part: Part, start: Place
) -> Generator[Block, None, None]:
    """Parquet is cut between row groups, unless one is so large that a partition would get none."""
    bounds = np.cumsum([0, *codec.row_groups(file)]).tolist()

    def cut(offset: int) -> int:
        row: int = bounds[-1] * offset // part.size
        for low, high in pairwise(bounds):
            if low < row < high and (high - low) * part.size <= bounds[-1] * part.share:
                row = low if row - low <= high - row else high
        return row

    first, stop = start.offset or cut(part.start), cut(part.stop)
    with closing(codec.read(file, Place(first, first))) as blocks:
        while first < stop and (block := next(blocks, None)):
            assert isinstance(block.records, dict)
            columns = {name: values[: stop - first] for name, values in block.records.items()}
            yield block._replace(records=columns)
            first += len(next(iter(columns.values())))


def _is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
