"""Files with a record on each line: plain text, and JSON Lines."""

import io
import json
import math
from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import jiter
import numpy as np
from numpy.typing import ArrayLike, NDArray

from aiodata._checks import check_integer
from aiodata._elements.nulls import is_null
from aiodata._formats.blocks import OVERHEAD_BYTES
from aiodata._formats.format import Block, Format, InMemory, Misfit, Place
from aiodata._io.file import File
from aiodata._io.text import check_encoding, excerpt, is_utf8, open_text, undecodable
from aiodata.errors import DataLossError

_RUN_BYTES = 1 << 20
_SEARCH_BYTES = 1 << 12  # are read at first for a cut, or less of a small file
_UTF8_ADVICE = "IndexedFiles reads UTF-8, so convert the file, for example with iconv -t UTF-8"


class _Run(NamedTuple):
    offset: int
    data: bytes
    text: str


@dataclass(frozen=True)
class Lines(Format):
    free = ("max_line_bytes", "block_bytes")

    encoding: str = "utf-8"
    max_line_bytes: int = 64 << 20
    block_bytes: int = 1 << 17

    def __post_init__(self) -> None:
        check_encoding(self.encoding)
        check_integer("max_line_bytes", self.max_line_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def can_cut(self) -> bool:
        return is_utf8(self.encoding)

    def cut(self, file: File, start: int, stop: int) -> int | None:
        """There is none after a line that is too long, where reading ends with an error."""
        first = at = max(start - 1, len(BOM_UTF8))  # The first bytes are read in their own way.
        end = min(stop - 1, first + self.max_line_bytes + 1)
        with file.open_ranges() as stream:
            least = min(stream.seek(0, io.SEEK_END) // 256 + 32, _SEARCH_BYTES)
            stream.seek(at)
            while at < end:
                length = min(max(least, (at - first) // 2), _RUN_BYTES, end - at)
                if not (piece := stream.read(length)):
                    break
                if (newline := piece.find(b"\n")) >= 0:
                    return at + newline + 1
                at += len(piece)
        return None

    def load_span(self, file: File, start: int, stop: int) -> InMemory | None:
        """The lines from the `cut` at `start` to that at `stop`, of a local file that is known.

        `None` for a span that is large or first, or that has a long line at either end.
        """
        known, first, size = file.known, start - 1, stop - start
        assert known is not None
        usual, longest = size // 16 + 1, size // 2  # how far to read on for the last line's end
        may_be_too_long = size + usual + longest > self.max_line_bytes
        if first < len(BOM_UTF8) or size > self.block_bytes or may_be_too_long:
            return None
        data = known.read(file.location, size + usual, first)
        if not (begin := data.find(b"\n", 0, size) + 1):
            return None
        end = len(data) if stop == known.size else data.find(b"\n", size) + 1
        if not end:
            data += known.read(file.location, longest, first + len(data))
            end = data.find(b"\n", size) + 1
        return InMemory(file.location, data=data[begin:end], first=first + begin) if end else None

    def _runs(self, file: File, offset: int) -> Generator[_Run, None, None]:
        """Yield runs of whole lines. Raise `_BadLine` after the good ones."""
        if type(file) is InMemory:
            yield from self._decode(offset, file.data[offset - file.first :])
            return
        with open_text(file, self.encoding, offset, self.block_bytes) as buffer:
            while buffer.data or not buffer.ended:
                offset, size = buffer.offset, buffer.data.rfind(b"\n") + 1
                if size:
                    yield from self._decode(offset, buffer.take(size))
                elif buffer.ended or len(buffer.data) > self.max_line_bytes:
                    yield from self._decode(offset, buffer.take(len(buffer.data)))
                else:
                    buffer.fill()

    def _decode(self, offset: int, data: bytes) -> Generator[_Run, None, None]:
        good, cause = self._short_lines(data), None
        if good < len(data):
            cause = f"it is longer than max_line_bytes={self.max_line_bytes}"
        try:
            text = data[:good].decode()
        except UnicodeDecodeError as error:
            good, cause = data.rfind(b"\n", 0, error.start) + 1, undecodable(error)
            text = data[:good].decode()
        if text:
            yield _Run(offset, data[:good], text)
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
class TextLines(Lines):
    """Each line as a `str`, without its ending. Blank lines are records too."""

    suffixes = ("txt", "text")

    def index(self, file: File) -> Iterator[ArrayLike]:
        for number, (offset, run) in enumerate(_runs_of_lines(file, self.max_line_bytes)):
            only_cr = number == 0 and b"\n" not in run
            yield offset + _line_bounds(run.replace(b"\r", b"\n") if only_cr else run)[:-1]

    def decode(self, data: bytes, path: str, offset: int) -> str:
        return _text_line(data, path, offset)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        count = start.record
        try:
            with closing(self._runs(file, start.offset)) as runs:
                for offset, _, text in runs:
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
class JsonLines(Lines):
    """The JSON value on each line. Blank lines are passed over."""

    block_bytes: int = 1 << 19  # Each is a trip to a thread, and documents are long.

    suffixes = ("jsonl", "ndjson")

    def index(self, file: File) -> Iterator[ArrayLike]:
        for offset, run in _runs_of_lines(file, self.max_line_bytes):
            bounds = _line_bounds(run.replace(b"\r", b"\n"))
            first = np.frombuffer(run, np.uint8)[bounds[:-1]]
            filled = (first > ord(" ")) & (first < 0x80)
            for line in np.flatnonzero(~filled & (first != ord("\n"))):  # these may be blank
                filled[line] = bool(run[bounds[line] : bounds[line + 1]].decode().strip())
            yield offset + bounds[:-1][filled]

    def decode(self, data: bytes, path: str, offset: int) -> object:
        line = data.partition(b"\n")[0].partition(b"\r")[0]
        with suppress(ValueError):
            return jiter.from_json(line)
        try:
            return _parse_json(_text_line(line, path, offset), offset)
        except _BadLine as bad:
            raise DataLossError(bad.cause, path, offset) from None

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        count, most = start.record, self.block_bytes // OVERHEAD_BYTES + 1
        try:
            with closing(self._runs(file, start.offset)) as runs:
                for offset, data, _ in runs:
                    unread = io.BytesIO(data.replace(b"\r", b"\n"))
                    while lines := list(islice(unread, most)):
                        values, bad = _parse_lines(lines, offset)
                        if values:
                            yield Block(Place(offset, count), values)
                        count, offset = count + len(values), offset + sum(map(len, lines))
                        if bad:
                            raise bad
        except _BadLine as bad:
            message = f"line {count + 1} (not counting blank ones): {bad.cause}"
            raise DataLossError(message, file.path, bad.offset) from None

    def encoder(self) -> Callable[[Any], bytes]:
        return _json_line


def _parse_lines(lines: list[bytes], offset: int) -> tuple[list[Any], _BadLine | None]:
    """The values up to the first bad line.

    jiter gives the values of `json`, long integers and NaN included, in a third of the time. It
    refuses lone surrogates and more than 200 levels, so `json` has the last word on a line.
    """
    values = []
    for line in lines:
        try:
            if line != b"\n":
                values.append(jiter.from_json(line))
        except ValueError:
            if (text := line.decode().removesuffix("\n")).strip():
                try:
                    values.append(_parse_json(text, offset))
                except _BadLine as bad:
                    return values, bad
        offset += len(line)
    return values, None


def _parse_json(line: str, offset: int) -> object:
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


def _text_line(data: bytes, path: str, offset: int) -> str:
    try:
        return data.removesuffix(b"\n").removesuffix(b"\r").decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(error, path, offset) from None


def _runs_of_lines(file: File, limit: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines of valid UTF-8, with their offset."""
    with file.open() as stream:
        head = stream.peek()[:4]
        if head[:2].count(0) == head[2:].count(0) == 1:  # UTF-16 can pass for UTF-8
            raise DataLossError(f"every other byte is zero: {_UTF8_ADVICE}", file.path, 0)
        offset = len(stream.read(3)) if head.startswith(BOM_UTF8) else 0
        while run := stream.read(min(_RUN_BYTES, limit)) + stream.readline(limit + 1):
            last = run.rfind(b"\n", 0, -1) + 1
            if len(run) - run.endswith(b"\n") - last > limit:
                problem = f"a line is longer than max_record_bytes={limit}"
                raise DataLossError(problem, file.path, offset + last)
            try:
                run.decode()
            except UnicodeDecodeError as error:
                raise _not_utf8(error, file.path, offset) from None
            yield offset, run
            offset += len(run)


def _line_bounds(run: bytes) -> NDArray[np.int64]:
    """The start of each line, and the end of the last."""
    breaks = np.flatnonzero(np.frombuffer(run, np.uint8)[:-1] == ord("\n"))
    return np.concatenate([[0], breaks + 1, [len(run)]])


def _not_utf8(error: UnicodeDecodeError, path: str, offset: int) -> DataLossError:
    problem = f"byte 0x{error.object[error.start]:02x} is not valid UTF-8: {_UTF8_ADVICE}"
    return DataLossError(problem, path, offset + error.start)


def _json_line(value: Any) -> bytes:
    try:
        text = _JSON.encode(value)
        if "NaN" in text:
            text = _JSON.encode(_with_nulls(value))
        # UTF-8 cannot hold half of a surrogate pair. Python's escape for one is JSON's too.
        return text.encode(errors="backslashreplace") + b"\n"
    except (TypeError, ValueError) as error:
        columns = value.items() if isinstance(value, dict) else ()
        where = next((f" in column {name!r}" for name, part in columns if not _is_json(part)), "")
        raise Misfit(f"is not JSON{where}: {error}") from None


def _with_nulls(value: Any) -> Any:
    """The value with `None` for each NaN that a reader gave for a null."""
    if isinstance(value, float):
        return None if math.isnan(value) and is_null(np.float64(value)) else value
    if isinstance(value, dict):
        return {key: _with_nulls(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_nulls, value))
    return _with_nulls(_plain(value)) if hasattr(value, "__array__") else value


def _is_json(value: Any) -> bool:
    try:
        _JSON.encode(value)
    except (TypeError, ValueError):
        return False
    return True


def _plain(value: Any) -> Any:
    # Numpy would give a time in nanoseconds as a bare integer.
    if not hasattr(value, "__array__") or np.asarray(value).dtype.kind in "mM":
        raise TypeError(f"convert the {type(value).__name__} to text, numbers, lists or dicts")
    return np.asanyarray(value).tolist()


_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain)
