"""TFRecord files: each record is a length, its checksum, the payload and the payload's checksum."""

import io
import re
import struct
import sys
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import takewhile
from typing import Literal

import numpy as np
from google_crc32c import value as crc32c

from aiodata._checks import check_choice, check_integer
from aiodata._formats.codec import Block, Place
from aiodata._formats.example.wire import Indices
from aiodata._formats.io.file import File
from aiodata.errors import DataLossError

_HEADER = struct.Struct("<QI")
_LENGTH = struct.Struct("<Q")
_FOOTER = struct.Struct("<I")
_FRAMING = _HEADER.size + _FOOTER.size
# Where a header may start: a length below 2**40, then a checksum that is not just more zeros.
_LIKELY_HEADER = re.compile(rb".{5}\0{3}(?!\0{4}).{4}", re.DOTALL)
_BYTES_TO_TELL_COMPRESSION = 4096
_MASK_DELTA = 0xA282EAD8
_RESET = 0x9BE09BAB  # the four bytes whose CRC32C is zero
_MANY = 64  # records, from which on it pays to verify them together


def frame(record: bytes) -> bytes:
    """Return `record` as a TFRecord file stores it."""
    header = _HEADER.pack(len(record), _length_checksum(len(record)))
    return b"".join((header, record, _FOOTER.pack(_checksum(record))))


@dataclass(frozen=True)
class TFRecord:
    """Reads records as `bytes`, and verifies both checksums of each.

    With `on_corrupt="skip"`, reading goes on at the next sound header. A stretch with no sound
    header counts as one skipped record, since nothing tells how many it held.
    """

    free = ("max_record_bytes", "block_bytes")

    on_corrupt: Literal["raise", "skip"] = "raise"
    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        check_choice("on_corrupt", self.on_corrupt, "raise", "skip")
        check_integer("max_record_bytes", self.max_record_bytes, 1)
        check_integer("block_bytes", self.block_bytes, 1)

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
                        yield Block(start, records)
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

    def __init__(self, stream: io.BufferedIOBase, offset: int, codec: TFRecord) -> None:
        self._stream = stream
        self._block_bytes = codec.block_bytes
        self._limit = codec.max_record_bytes
        self._data = b""
        self._data_offset = offset
        self._at = 0
        self._reach = sys.maxsize  # how many records to take at once

    @property
    def offset(self) -> int:
        return self._data_offset + self._at

    def fill(self, size: int) -> bool:
        """Read until `size` bytes lie ahead, or the file ends. Only real bytes take memory."""
        ahead = len(self._data) - self._at
        if ahead < size:
            pieces = [self._data[self._at :]] if ahead else []
            while ahead < size and (piece := self._stream.read1(self._block_bytes)):
                pieces.append(piece)
                ahead += len(piece)
            self._data, self._data_offset, self._at = b"".join(pieces), self.offset, 0
        return ahead >= size

    def peek(self, size: int) -> bytes:
        self.fill(size)
        return self._data[self._at : self._at + size]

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
        if not self.fill(length + _FRAMING):
            return f"the file ends inside a record of {length} bytes"
        return None

    def take_records(self) -> list[bytes]:
        """Take records up to the first that is damaged or not yet wholly read."""
        records = self._cut()
        sizes = np.fromiter(map(len, records), np.intp, len(records))
        ends = (sizes + _FRAMING).cumsum()
        count = len(records)
        if count < _MANY or not _all_sound(self._data, self._at, sizes, ends):
            starts = (self._at + ends - sizes - _FRAMING).tolist()
            count = sum(1 for _ in takewhile(bool, map(self._is_sound, starts, records)))
        # Damage may be all over, and then cutting a whole block each time would be slow.
        self._reach = min(2 * self._reach, sys.maxsize) if count == len(records) else 1
        self._at += int(ends[count - 1]) if count else 0
        return records[:count]

    def _cut(self) -> list[bytes]:
        """The records ahead, going by lengths that are not yet verified."""
        data, at, last, length_at = self._data, self._at, len(self._data) - 4, _LENGTH.unpack_from
        records = []
        # Sizes are literals here: the loop is short enough for look-ups to show.
        with suppress(struct.error):
            for _ in range(self._reach):
                end = at + 12 + length_at(data, at)[0]
                if end > last:
                    break
                records.append(data[at + 12 : end])
                at = end + 4
        if len(data) > self._limit:
            return list(takewhile(lambda record: len(record) <= self._limit, records))
        return records

    def _is_sound(self, at: int, record: bytes) -> bool:
        length, checksum = _HEADER.unpack_from(self._data, at)
        stored = checksum, *_FOOTER.unpack_from(self._data, at + _HEADER.size + length)
        return stored == (_length_checksum(length), _checksum(record))

    def skip_damage(self) -> None:
        """Move past the record at the cursor if its length is sound, else to the next header."""
        if (length := self.sound_length()) is not None:
            self._advance(length + _FRAMING)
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


def _all_sound(data: bytes, at: int, sizes: Indices, ends: Indices) -> bool:
    """Verify every checksum of many records, with one pass of CRC32C.

    Bytes that are followed by their CRC, xor `_RESET`, bring the CRC back to its start. So with
    each stored checksum turned into that, the CRC of all the records is that of nothing.
    """
    block = np.frombuffer(data, np.uint8, ends[-1], at).copy()
    words = np.ndarray((len(block) - 3,), "<u4", block, strides=(1,))
    places = np.concatenate([ends - sizes - 8, ends - 4])
    rotated = words[places] - np.uint32(_MASK_DELTA)
    words[places] = (rotated << np.uint32(15) | rotated >> np.uint32(17)) ^ np.uint32(_RESET)
    return not crc32c(block)


def _checksum(data: bytes) -> int:
    """CRC32C, rotated and offset as the format demands."""
    crc: int = crc32c(data)
    return ((crc >> 15 | crc << 17) + _MASK_DELTA) & 0xFFFFFFFF


@lru_cache(4096)
def _length_checksum(length: int) -> int:
    return _checksum(length.to_bytes(8, "little"))
