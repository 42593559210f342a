"""How format 2 cut files, for the epochs that began in one of its states.

A cut was the first start of a record from a given byte on, as the bytes there suggested. In
TFRecord, tar and CSV files, the inside of a record can look like the start of one. The part before
such a cut then ends within a record, which is an error.
"""

import tarfile
from collections.abc import Callable, Generator
from contextlib import closing
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from aiodata._checks import require
from aiodata._formats.csv.codec import Csv
from aiodata._formats.csv.rows import RowCutter
from aiodata._formats.csv.search import next_row
from aiodata._formats.fixed_length import FixedLength
from aiodata._formats.format import Block, Format, Place, defines
from aiodata._formats.parquet.codec import Parquet
from aiodata._formats.tar import Tar, next_sample
from aiodata._formats.tfrecord import TFRecord, next_record
from aiodata._io.download import changed
from aiodata._io.file import File
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError, InvalidArgumentError

_SEARCH_BYTES = 1 << 12  # are read at first, and then a quarter more each time
_SPARE_BYTES = 8 << 20  # that a search may need besides two records
_MOST_LINES = 20_000  # of a CSV file, that are searched for a row
_BOM_BYTES = 3
_ADVICE = (
    "the state is from a release that cut this file by a guess, and lines and rows are counted "
    "from byte {}. If the file reads well as a whole, start a new epoch"
)


class Part(NamedTuple):
    """The records that start from byte `start` up to `stop`, in a file of `size` bytes."""

    start: int
    stop: int
    size: int
    share: int  # the bytes that each partition gets, of all files

    def read(self, format: Format, file: File, start: Place) -> Generator[Block, None, None]:
        """A `start` at offset 0 stands for the start of the part."""
        if file.size() != self.size:
            raise changed(file.path)
        is_parquet = isinstance(format, Parquet)
        cut = _row_cutter(format, file, self) if is_parquet else partial(_cut, format, file, self)
        first, stop = start.offset or cut(self.start), cut(self.stop)
        start = Place(first, first if is_parquet else start.record)
        try:
            if first > stop:
                raise DataLossError("no start of a record was found", file.path, self.start)
            if first < stop and (is_parquet or stop < self.size):
                yield from format.read_until(file, start, stop)
            elif first < stop:
                yield from format.read(file, start)
        except (DataLossError, InvalidArgumentError) as error:
            error.add_note(_ADVICE.format(cut(self.start)))
            raise


def _cut(format: Format, file: File, part: Part, offset: int) -> int:
    size = part.size
    if not 0 < offset < size:
        return offset
    if defines(format, "cut"):
        return format.cut(file, offset + (not isinstance(format, FixedLength)), size) or size
    assert isinstance(format, TFRecord | Tar | Csv)
    # What is read from the start of a file is treated differently, so no cut is there.
    offset = max(offset, _first_row_end(format, file) if isinstance(format, Csv) else _BOM_BYTES)
    length = _SEARCH_BYTES << 4 if is_url(file.location) else _SEARCH_BYTES
    data = b""
    with file.open_ranges() as stream:
        stream.seek(offset)
        while piece := stream.read(max(length, len(data) // 4)):
            data += piece
            if (found := _search(format, data, offset, offset + len(data) >= size)) is not None:
                return offset + found
            require(
                len(data) <= 2 * format.max_record_bytes + _SPARE_BYTES
                and not (isinstance(format, Csv) and data.count(b"\n") >= _MOST_LINES),
                f"no record of {file.path} is found after byte {offset}: start a new epoch",
            )
    return size


def _search(format: Format, data: bytes, offset: int, ended: bool) -> int | None:
    """The cut in `data`, which starts at `offset`. More data after it would not change it."""
    if isinstance(format, Csv):
        return next_row(data, format.schema, ended)
    if isinstance(format, Tar):
        return next_sample(data, -offset % tarfile.BLOCKSIZE)
    return next_record(data)


def _first_row_end(format: Csv, file: File) -> int:
    """Only a read from the start of the file knows to pass over the header, and what is above."""
    cutter = RowCutter(format.schema.dialect, format.max_record_bytes, _SEARCH_BYTES)
    with closing(cutter.read(file)) as blocks:
        return next((rows.offset + int(rows.ends[0]) - 1 for rows in blocks), file.size() or 0)


def _row_cutter(format: Format, file: File, part: Part) -> Callable[[int], int]:
    """Parquet is cut between row groups, unless one is so large that a partition would get none."""
    bounds = np.cumsum([0, *(rows for rows, _ in format.sections(file))]).tolist()

    def cut(offset: int) -> int:
        row: int = bounds[-1] * offset // part.size
        for low, high in pairwise(bounds):
            if low < row < high and (high - low) * part.size <= bounds[-1] * part.share:
                row = low if row - low <= high - row else high
        return row

    return cut
