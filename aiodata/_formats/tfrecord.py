"""TFRecord files: each record is a length, its checksum, the payload and the payload's checksum."""

import io
import re
import struct
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from aiodata import _kernel
from aiodata._checks import check_choice, check_integer
from aiodata._elements.record_views import RecordViews
from aiodata._elements.spare import LARGEST_LOAN, lend_buffer
from aiodata._formats.format import Block, Format, Misfit, Place
from aiodata._io.file import File
from aiodata.errors import DataLossError

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")
FRAMING = _HEADER.size + _FOOTER.size
# Where a header may start: a length below 2**40, then a checksum that is not just more zeros.
_LIKELY_HEADER = re.compile(rb".{5}\0{3}(?!\0{4}).{4}", re.DOTALL)
_FIRST_BLOCK_BYTES = 2 << 20  # not in huge pages, all of which a small file would then take
_BYTES_TO_TELL_COMPRESSION = 4096
_MASK_DELTA = 0xA282EAD8


def frame(record: bytes) -> bytes:
    """Return `record` as a TFRecord file stores it."""
    header = _HEADER.pack(len(record), _length_checksum(len(record)))
    return b"".join((header, record, _FOOTER.pack(_checksum(record))))


def next_record(data: bytes) -> int | None:
    """Where format 2 cut these bytes: at a sound header, though it might be within a record."""
    at = _HEADER.size
    while match := _LIKELY_HEADER.search(data, at):
        length, checksum = _HEADER.unpack(match[0])
        # A payload of eight bytes, with its checksum, looks just like a header.
        is_payload = _HEADER.unpack_from(data, match.start() - _HEADER.size) == (
            8,
            _length_checksum(8),
        )
        if checksum == _length_checksum(length) and not is_payload:
            return match.start()
        at = match.start() + 1
    return None


@dataclass(frozen=True)
class TFRecord(Format):
    """Reads records as `bytes`, and verifies both checksums of each.

    With `on_corrupt="skip"`, reading goes on at the next sound header. A stretch with no sound
    header counts as one skipped record, since nothing tells how many it held.
    """

    free = ("max_record_bytes", "block_bytes", "as_views")
    suffixes = ("tfrecord", "tfrecords", "tfrec")

    on_corrupt: Literal["raise", "skip"] = "raise"
    max_record_bytes: int = 1 << 30
    block_bytes: int = LARGEST_LOAN  # which lies in huge pages
    as_views: bool = False  # blocks hold `RecordViews`, if the kernel is there to parse them

    def __post_init__(self) -> None:
        check_choice("on_corrupt", self.on_corrupt, "raise", "skip")
        check_integer("max_record_bytes", self.max_record_bytes, 1)
        check_integer("block_bytes", self.block_bytes, 1)

    def can_cut(self) -> bool:
        return self.on_corrupt == "raise"

    def index(self, file: File) -> Iterator[ArrayLike]:
        for block in self.read(file, Place()):
            sizes = np.fromiter(map(len, block.records), np.int64) + FRAMING
            yield block.start.offset + sizes.cumsum() - sizes

    def decode(self, data: bytes, path: str, offset: int) -> Any:
        records, end = _split_records(data, 0, len(data))
        if len(records) != 1 or end != len(data):
            problem = "a record fails its checksum, or is not of the length that the index gives"
            raise DataLossError(problem, path, offset)
        return records[0]

    def encoder(self) -> Callable[[Any], bytes]:
        return _encode

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        """Yield the records from `start` on. On damage, yield the good ones first, then raise."""
        with file.open(start.offset) as stream:
            scanner = _Scanner(stream, start.offset, self)
            count = start.record
            try:
                while scanner.fill(1):
                    start = Place(scanner.offset, count)
                    problem = scanner.load_record()
                    if not problem and (records := scanner.take_records()):
                        count += len(records)
                        yield Block(start, records)  # type: ignore[arg-type]
                        continue
                    if start.offset == 0 and scanner.sound_length() is None:
                        file.refuse_compressed(scanner.peek(_BYTES_TO_TELL_COMPRESSION))
                    if self.on_corrupt == "raise":
                        problem = problem or "a record's payload fails its checksum"
                        raise DataLossError(problem, file.path, start.offset)
                    scanner.skip_damage()
                    yield Block(start, [], skipped=1)
            except DataLossError as error:
                # Compressed data cannot be picked up again after damage. At the very start the
                # cause is the wrong compression, which skipping must not hide.
                if self.on_corrupt == "raise" or not error.offset:
                    raise
                yield Block(Place(scanner.offset, count), [], skipped=1)


class _Scanner:
    """A cursor in a stream that is read a block at a time."""

    def __init__(self, stream: io.BufferedIOBase, offset: int, format: TFRecord) -> None:
        self._stream = stream
        self._block_bytes = format.block_bytes
        self._limit = format.max_record_bytes
        self._as_views = format.as_views and _kernel.records
        self._buffer = np.empty(0, np.uint8)
        self._data = self._buffer.data  # its filled front, which is never written to again
        self._data_offset = offset
        self._at = 0

    @property
    def offset(self) -> int:
        return self._data_offset + self._at

    def fill(self, size: int) -> bool:
        """Read until `size` bytes lie ahead, or the file ends. A false `size` takes no memory."""
        while (ahead := len(self._data) - self._at) < size:
            if len(self._data) == len(self._buffer):
                usual = self._block_bytes
                if not len(self._buffer):
                    usual = min(usual, _FIRST_BLOCK_BYTES)
                self._buffer = lend_buffer(max(usual, 2 * ahead))
                self._buffer.data[:ahead] = self._data[self._at :]
                self._data, self._data_offset, self._at = self._buffer.data[:ahead], self.offset, 0
            filled = len(self._data)
            room = self._buffer.data[filled : filled + self._block_bytes]
            if not (count := self._stream.readinto1(room)):
                return False
            self._data = self._buffer.data[: filled + count]
        return True

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return bytes(self._data[self._at : self._at + size])

    def sound_length(self) -> int | None:
        """The length in the header at the cursor, if it is whole and passes its checksum."""
        if not self.fill(_HEADER.size):
            return None
        length, checksum = _HEADER.unpack_from(self._data, self._at)
        return length if checksum == _length_checksum(length) else None

    def load_record(self) -> str | None:
        """Read the whole of the next record, or say why that cannot be done."""
        if not self.fill(_HEADER.size):
            return "the file ends inside a record's header"
        length = self.sound_length()
        if length is None:
            return "a record's length fails its checksum: the file is damaged or not a TFRecord"
        if length > self._limit:
            return f"a record of {length} bytes is larger than max_record_bytes={self._limit}"
        if not self.fill(length + FRAMING):
            return f"the file ends inside a record of {length} bytes"
        return None

    def take_records(self) -> Sequence[bytes]:
        """Take records up to the first that is damaged or not yet wholly read."""
        limit = min(self._limit, len(self._data))
        if not self._as_views:
            records, self._at = _split_records(self._data, self._at, limit)
            return records
        start = self._at
        bounds, self._at = _kernel.records.find_records(self._data, start, limit)
        block = self._buffer[start : self._at]
        if 4 * len(block) < len(self._buffer):  # or small files would each keep a whole buffer
            block = block.copy()
        return RecordViews([(block, bounds)])

    def skip_damage(self) -> None:
        """Move past the record at the cursor if its length is sound, else to the next header."""
        if (length := self.sound_length()) is not None:
            self._advance(length + FRAMING)
            return
        self._at += 1
        while self.fill(_HEADER.size):
            if match := _LIKELY_HEADER.search(self._data, self._at):
                self._at = match.start()
                if self.sound_length() is not None:
                    return
                self._at += 1
            else:
                self._at = len(self._data) - _HEADER.size + 1
        self._at = len(self._data)

    def _advance(self, size: int) -> None:
        while size and self.fill(1):
            step = min(size, len(self._data) - self._at)
            self._at += step
            size -= step


def _split_records(data: bytes | memoryview, at: int, limit: int) -> tuple[list[bytes], int]:
    """The payloads from `at` up to a record that is damaged, cut or too long, and their end."""
    if _kernel.records:
        return _kernel.records.split_records(data, at, limit)
    records = []
    while at + FRAMING <= len(data):
        length, checksum = _HEADER.unpack_from(data, at)
        end = at + length + FRAMING
        if length > limit or end > len(data) or checksum != _length_checksum(length):
            break
        record = bytes(data[at + _HEADER.size : end - _FOOTER.size])
        if _FOOTER.unpack_from(data, end - _FOOTER.size) != (_checksum(record),):
            break
        records.append(record)
        at = end
    return records, at


def _checksum(data: bytes) -> int:
    """CRC32C, rotated and offset as the format demands."""
    if _kernel.records:
        crc = _kernel.records.crc32c(data)
    else:
        import google_crc32c  # only here, since it warns on a Python that it has no wheel for

        crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@lru_cache(4096)
def _length_checksum(length: int) -> int:
    return _checksum(length.to_bytes(8, "little"))


def _encode(record: Any) -> bytes:
    if not isinstance(record, bytes | bytearray | memoryview):
        raise Misfit(
            f"is of type {type(record).__name__}, but a TFRecord file holds bytes: "
            "map(encode_example) turns a dict into bytes"
        )
    return frame(bytes(record))
