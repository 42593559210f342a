"""Files with a record on each line: plain text, and JSON Lines."""

import json
from codecs import BOM_UTF8
from collections.abc import Generator
from contextlib import closing
from dataclasses import dataclass

from aiodata._checks import check_integer
from aiodata._formats.blocks import Found, in_blocks
from aiodata._formats.codec import Block, Place
from aiodata._io.file import File
from aiodata._io.text import check_encoding, excerpt, open_text, undecodable
from aiodata.errors import DataLossError

_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Lines:
    free = ("max_line_bytes", "block_bytes")

    encoding: str = "utf-8"
    max_line_bytes: int = 64 << 20
    block_bytes: int = 1 << 17

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        check_integer("max_line_bytes", self.max_line_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def _texts(self, file: File, offset: int) -> Generator[tuple[int, str], None, None]:
        """Yield runs of whole lines, each with its offset. Raise `_BadLine` after the good ones."""
        with open_text(file, self.encoding, offset, self.block_bytes) as buffer:
            while buffer.data or not buffer.ended:
                offset, size = buffer.offset, buffer.data.rfind(b"\n") + 1
                if size:
                    yield from self._decode(offset, buffer.take(size))
                elif buffer.ended or len(buffer.data) > self.max_line_bytes:
                    yield from self._decode(offset, buffer.take(len(buffer.data)))
                else:
                    buffer.fill()

    def _decode(self, offset: int, data: bytes) -> Generator[tuple[int, str], None, None]:
        good, cause = self._short_lines(data), None
        if good < len(data):
            cause = f"it is longer than max_line_bytes={self.max_line_bytes}"
        try:
            text = data[:good].decode()
        except UnicodeDecodeError as error:
            good, cause = data.rfind(b"\n", 0, error.start) + 1, undecodable(error)
            text = data[:good].decode()
        if text:
            yield offset, text
        if cause:
            raise _BadLine(cause, offset + good)

    def _short_lines(self, data: bytes) -> int:
        """Count the bytes before the first line that is too long."""
        start = 0
        while len(data) - start > self.max_line_bytes:
            end = data.rfind(b"\n", start, start + self.max_line_bytes + 1)
            if end < 0:
                return start
            start = end + 1
        return len(data)


class _BadLine(Exception):
    def __init__(self, cause: str, offset: int) -> None:
        self.cause = cause
        self.offset = offset


@dataclass(frozen=True)
class TextLines(_Lines):
    """Each line as a `str`, without its ending. Blank lines are records too."""

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        count = start.record
        try:
            with closing(self._texts(file, start.offset)) as texts:
                for offset, text in texts:
                    # A CR within a line is data, unless the file has no other line ending.
                    if not (count or start.offset > len(BOM_UTF8) or text.endswith("\n")):
                        text = text.replace("\r", "\n")
                    text = text.removesuffix("\n")
                    lines = text.replace("\r\n", "\n").removesuffix("\r").split("\n")
                    yield Block(Place(offset, count), lines)
                    count += len(lines)
        except _BadLine as bad:
            raise DataLossError(f"line {count + 1}: {bad.cause}", file.path, bad.offset) from None


@dataclass(frozen=True)
class JsonLines(_Lines):
    """The JSON value on each line. Blank lines are passed over."""

    block_bytes: int = 1 << 19  # Each is a trip to a thread, and documents are long.

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        return in_blocks(self._values(file, start), start, self.block_bytes)

    def _values(self, file: File, start: Place) -> Generator[Found, None, None]:
        count = start.record
        try:
            with closing(self._texts(file, start.offset)) as texts:
                for offset, text in texts:
                    for line in text.replace("\r", "\n").split("\n"):
                        size = len(line if line.isascii() else line.encode()) + 1
                        if line.strip():
                            yield Found(offset, size, _parse_json(line, offset))
                            count += 1
                        offset += size
        except _BadLine as bad:
            message = f"line {count + 1} (not counting blank ones): {bad.cause}"
            raise DataLossError(message, file.path, bad.offset) from None


def parse_json_line(line: str, path: str, offset: int) -> object:
    try:
        return _parse_json(line, offset)
    except _BadLine as bad:
        raise DataLossError(bad.cause, path, offset) from None


def _parse_json(line: str, offset: int) -> object:
    try:  # `json.loads` does this too, but takes longer than a short line to look for spaces
        value, end = _DECODER.raw_decode(line)
        if end == len(line):
            return value
    except (ValueError, RecursionError):
        pass
    try:
        # Files that were joined end to end have byte order marks between them.
        return json.loads(line.removeprefix("\ufeff"))
    except (ValueError, RecursionError) as error:
        why = (
            f"{error.msg}, column {error.colno}"
            if isinstance(error, json.JSONDecodeError)
            else error
        )
        cause = f"{excerpt(line)} is not JSON ({why})"
        if line.rstrip().endswith(("[", "{", ",")):
            cause += "; JSON Lines has one whole value a line, with no array around them"
        raise _BadLine(cause, offset) from None
