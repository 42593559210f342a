"""Cutting a CSV file into rows."""

from __future__ import annotations

import re
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.quotes import Indices, Quotes
from aiodata._io.buffer import ReadBuffer
from aiodata._io.file import File
from aiodata._io.text import open_text
from aiodata.errors import DataLossError

_SEP_LINE = re.compile(rb'"?sep=([\t -!#-~])"?(?:\r\n?|\n|\Z)', re.IGNORECASE)


@dataclass(frozen=True)
class Rows:
    """Spans of `data`, each with its line ending."""

    data: bytes
    offset: int  # of `data` in the file
    quotes: Quotes
    starts: Indices
    ends: Indices
    misquoted: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, index: slice | NDArray[Any]) -> Rows:
        starts, ends, misquoted = self.starts[index], self.ends[index], self.misquoted[index]
        return replace(self, starts=starts, ends=ends, misquoted=misquoted)

    def row(self, index: int) -> bytes:
        return self.data[self.starts[index] : self.ends[index]]

    def offset_of(self, index: int) -> int:
        return self.offset + int(self.starts[index])

    def runs(self) -> list[memoryview]:
        """Give the text of the rows, in as few pieces as the gaps between them allow."""
        gaps = self.starts[1:] != self.ends[:-1]
        starts, ends = self.starts[np.append(True, gaps)], self.ends[np.append(gaps, True)]
        return [memoryview(self.data)[start:end] for start, end in zip(starts, ends, strict=True)]

    def count(self, character: str) -> Indices:
        """Count an ASCII character in each row, outside quotes."""
        text = np.frombuffer(self.data, np.uint8)[: self.ends.max(initial=0)]
        found = np.flatnonzero(text == ord(character))
        found = self.quotes.outside(found)
        return np.searchsorted(found, self.ends) - np.searchsorted(found, self.starts)


@dataclass(frozen=True)
class RowCutter:
    dialect: Dialect
    max_record_bytes: int
    block_bytes: int
    keep_empty_rows: bool = False  # those of delimiters alone, which spreadsheets leave behind

    def read(self, file: File, offset: int = 0) -> Generator[Rows, None, None]:
        """Yield the rows from `offset` on, the header among them, but no blank line or comment."""
        with open_text(file, self.dialect.encoding, offset, self.block_bytes) as buffer:
            if offset == 0:
                self._skip_preamble(buffer, file)
            while buffer.data or not buffer.ended:
                rows = self._cut(buffer)
                too_long = np.flatnonzero(rows.ends - rows.starts > self.max_record_bytes)
                if rows := rows[: too_long[0]] if len(too_long) else rows:
                    buffer.skip(int(rows.ends[-1]))
                    if rows := self._without_filler(rows):
                        yield rows
                else:
                    self._fill(buffer, file)

    def declared_delimiter(self, file: File) -> str | None:
        """Read the `sep=;` line that Excel takes its delimiter from."""
        with open_text(file, self.dialect.encoding, 0, self.block_bytes) as buffer:
            line = _sep_line(buffer)
        return line[1].decode() if line else None

    def first_lines(self, file: File, count: int) -> list[str]:
        """Read up to `count` whole lines, from where the rows start."""
        with open_text(file, self.dialect.encoding, 0, self.block_bytes) as buffer:
            self._skip_preamble(buffer, file)
            while len(lines := buffer.data.splitlines(keepends=True)) <= count:
                if buffer.ended or len(buffer.data) > self.max_record_bytes:
                    break
                buffer.fill()
        whole = lines if buffer.ended else lines[:-1]
        return [line.decode(errors="replace") for line in whole[:count]]

    def _fill(self, buffer: ReadBuffer, file: File) -> None:
        if len(buffer.data) > self.max_record_bytes:
            message = (
                f"the row is longer than max_record_bytes={self.max_record_bytes}; "
                "if it has a quote that never closes, pass use_quote_delim=False"
            )
            raise DataLossError(message, file.path, buffer.offset)
        buffer.fill()

    def _skip_preamble(self, buffer: ReadBuffer, file: File) -> None:
        if line := _sep_line(buffer):
            buffer.skip(line.end())
        left = self.dialect.skip_rows
        while left and (buffer.data or not buffer.ended):
            # Until the next byte is read, a last CR may be half of a CRLF.
            lines = buffer.data.splitlines(keepends=True)[: None if buffer.ended else -1][:left]
            buffer.skip(sum(map(len, lines)))
            left -= len(lines)
            if not lines:
                self._fill(buffer, file)

    def _cut(self, buffer: ReadBuffer) -> Rows:
        """Find the whole rows at the front of the buffer."""
        data = buffer.data
        quotes = Quotes(data, self.dialect)
        newlines = _newlines(data)
        ends = quotes.outside(newlines) + 1
        whole = len(ends)
        if len(data) > (ends[-1] if whole else 0):
            ends = np.append(ends, len(data))
            whole += buffer.ended
        starts = np.append(0, ends)[:-1]
        misquoted = np.zeros(len(ends), bool)
        misquoted[np.searchsorted(ends, quotes.misplaced, side="right")] = True
        rows = Rows(data, buffer.offset, quotes, starts, ends, misquoted)
        if not quotes.any:
            return rows[:whole]

        # A quote in a comment, or a stray one, must not swallow the lines below it. Such a row
        # ends with its first line, and so does this cut, since what follows was misjudged.
        stray = misquoted & (ends - starts <= self.max_record_bytes)
        stray[whole:] = False
        line_ends = np.append(newlines + 1, len(data))[np.searchsorted(newlines, starts)]
        spilled = np.flatnonzero((stray | self._is_comment(rows)) & (line_ends < ends))
        if len(spilled):
            ends[spilled[0]] = line_ends[spilled[0]]
            whole = int(spilled[0]) + 1
        return rows[:whole]

    def _is_comment(self, rows: Rows) -> NDArray[np.bool_]:
        found = np.zeros(len(rows), bool)
        if mark := (self.dialect.comment or "").encode():
            for index in _starting_with(rows, mark[:1]):
                found[index] = rows.data.startswith(mark, rows.starts[index])
        return found

    def _without_filler(self, rows: Rows) -> Rows:
        delimiter = self.dialect.field_delim.encode()
        blank = b" \t\r\n".replace(delimiter, b"") + (b"" if self.keep_empty_rows else delimiter)
        filler = self._is_comment(rows)
        for index in _starting_with(rows, blank):
            filler[index] = not rows.row(index).strip(blank)
        return rows[~filler]


def _sep_line(buffer: ReadBuffer) -> re.Match[bytes] | None:
    buffer.fill_to(len('"sep=;"\r\n'))
    return _SEP_LINE.match(buffer.data)


def _newlines(data: bytes) -> Indices:
    """Find the last byte of each LF, CRLF or CR."""
    text = np.frombuffer(data, np.uint8)
    found = text == ord("\n")
    if b"\r" in data:
        found |= (text == ord("\r")) & ~np.append(found[1:], False)
    return np.flatnonzero(found)


def _starting_with(rows: Rows, characters: bytes) -> list[int]:
    wanted = np.zeros(256, bool)
    wanted[list(characters)] = True
    firsts = np.frombuffer(rows.data, np.uint8)[rows.starts]
    return list(map(int, np.flatnonzero(wanted[firsts])))
