"""Binary files of records that all have one size, such as CIFAR-10's and MNIST's."""

from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from aiodata._checks import check_integer, require
from aiodata._formats.format import Block, Format, Place
from aiodata._io.buffer import ReadBuffer
from aiodata._io.file import File
from aiodata._io.pieces import read_pieces
from aiodata.errors import DataLossError

_BLOCK_RECORDS = 1 << 14


@dataclass(frozen=True)
class FixedLength(Format):
    free = ("max_record_bytes", "block_bytes")

    record_bytes: int
    header_bytes: int = 0
    footer_bytes: int = 0
    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        for name in ("record_bytes", "max_record_bytes", "block_bytes"):
            check_integer(name, getattr(self, name), minimum=1)
        for name in ("header_bytes", "footer_bytes"):
            check_integer(name, getattr(self, name), minimum=0)
        require(
            self.record_bytes <= self.max_record_bytes,
            f"record_bytes={self.record_bytes} is over max_record_bytes={self.max_record_bytes}",
        )

    @property
    def ending(self) -> bytes:  # type: ignore[override]
        return bytes(self.footer_bytes)

    def cut(self, file: File, start: int, stop: int) -> int | None:
        starts = self._starts(file)
        later = starts[len(range(starts.start, start, starts.step)) :]
        return later[0] if later and later[0] < stop else None

    def index(self, file: File) -> Iterator[ArrayLike]:
        starts = self._starts(file)
        yield np.arange(starts.start, starts.stop, starts.step)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        size, count = self.record_bytes, start.record
        block_bytes = min(self.block_bytes, size * _BLOCK_RECORDS)
        with file.open(start.offset) as stream:
            # Records may start with any bytes, so an explicit compression=None is believed.
            if start.offset == 0 and file.compression == "auto":
                file.refuse_compressed(stream.peek())
            buffer = ReadBuffer(read_pieces(stream, block_bytes), start.offset, block_bytes)
            if start.offset == 0:
                self._skip_header(buffer, file)
            while True:
                buffer.fill_to(size + self.footer_bytes)
                place = Place(buffer.offset, count)
                data = buffer.take(max(len(buffer.data) - self.footer_bytes, 0) // size * size)
                if not data:
                    break
                yield Block(place, [data[at : at + size] for at in range(0, len(data), size)])
                count += len(data) // size
        if len(buffer.data) != self.footer_bytes:
            raise self._misfit(buffer, file, f"after {count} records")

    def _starts(self, file: File) -> range:
        last = (file.size() or 0) - self.footer_bytes - self.record_bytes
        return range(self.header_bytes, last + 1, self.record_bytes)

    def _skip_header(self, buffer: ReadBuffer, file: File) -> None:
        buffer.fill_to(self.header_bytes)
        if len(buffer.data) < self.header_bytes:
            raise self._misfit(buffer, file, "for the header")
        buffer.take(self.header_bytes)

    def _misfit(self, buffer: ReadBuffer, file: File, where: str) -> DataLossError:
        message = (
            f"{len(buffer.data)} bytes are left {where}: the file is truncated, or does not have "
            f"record_bytes={self.record_bytes}, header_bytes={self.header_bytes} "
            f"and footer_bytes={self.footer_bytes}"
        )
        return DataLossError(message, file.path, buffer.offset)
