"""Finding the delimiter and the header of a file that the user's options do not fit."""

import csv
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Final, NamedTuple

from aiodata._formats.csv.column import FLOAT
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.rows import RowCutter
from aiodata._io.file import File
from aiodata.errors import InvalidArgumentError

DELIMITERS = ";\t|,"

_SAMPLE_LINES = 100
_MOST_TITLE_ROWS = 10
_NUMBER_OR_DATE = re.compile(r"[-+$€£]?\.?\d[-\d.,:/ TZ+eE%]*")
_DECIMAL_COMMA = re.compile(r"[-+]?\d+,(\d{1,2}|\d{4,})")  # 1,234 may be a thousand and more
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}\.\d{3}")


class _Row(NamedTuple):
    line: int  # how many lines come before it
    after_gap: bool  # whether the line above is empty
    cells: list[str]

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell]


def sniff(
    file: File, cutter: RowCutter, delimiters: str, width: int, least_rows: int
) -> Dialect | None:
    """The one way in which a file's first lines make a table. None if there are none or several.

    `width` is the number of names that the user gave, or 0 if the header is to give them. A header
    below a title needs `least_rows` rows under it.
    """
    dialect, lines = cutter.dialect, cutter.first_lines(file, _SAMPLE_LINES)
    tables = {mark: _split(lines, mark, dialect) for mark in delimiters if mark != dialect.comment}
    # With the user's names, or their count of lines to skip, there is no header to look for.
    most_titles = 0 if width or dialect.skip_rows else _MOST_TITLE_ROWS
    for titles in range(most_titles + 1):
        needed = titles + 1 + least_rows if titles else 1
        fitting = [
            mark
            for mark, rows in tables.items()
            if len(rows) >= needed and _is_table(rows, titles, width)
        ]
        if len(fitting) > 1:
            return None
        if fitting:
            mark, rows = fitting[0], tables[fitting[0]][titles:]
            if titles:
                dialect = replace(dialect, skip_rows=rows[0].line)
            if mark == dialect.field_delim:
                return dialect
            if mark == ";" and dialect.decimal == ".":
                _check_points(rows, file.path)
            return _with_decimal_mark(rows, replace(dialect, field_delim=mark))
    return None


def declared_dialect(file: File, cutter: RowCutter, delimiter: str) -> Dialect:
    """The dialect of a file that is known to have this delimiter."""
    dialect = replace(cutter.dialect, field_delim=delimiter)
    rows = _split(cutter.first_lines(file, _SAMPLE_LINES), delimiter, dialect)
    return _with_decimal_mark(rows, dialect)


def _split(lines: Sequence[str], delimiter: str, dialect: Dialect) -> list[_Row]:
    quoting: Final = csv.QUOTE_MINIMAL if dialect.use_quote_delim else csv.QUOTE_NONE
    uncommented = ("\n" if line[:1] == dialect.comment else line for line in lines)
    reader = csv.reader(uncommented, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
    rows, line, after_gap = [], 0, False
    with suppress(csv.Error):  # a cell past its size limit: the rows so far must do
        for cells in reader:
            row = _Row(line, after_gap, [cell.strip() for cell in cells])
            line, after_gap = reader.line_num, not row.filled
            if row.filled:
                rows.append(row)
    return rows


def _is_table(rows: list[_Row], titles: int, width: int) -> bool:
    header, *body = rows[titles:]
    size = len(header.cells)
    if all(row.cells[size:] == [""] for row in body):  # each ends in a delimiter
        body = [row._replace(cells=row.cells[:size]) for row in body]
    fitting = [row for row in body if len(row.cells) == size]
    # A few may be damaged, or cut off by the end of the sample. Reading reports the former.
    if len(header.filled) < 2 or len(fitting) < 0.75 * len(body):
        return False
    if not titles:
        # "Sales;;" and "Month;May;" are titles, as a spreadsheet saves them.
        unnamed = [index for index, name in enumerate(header.cells) if index and not name]
        named = not any(row.cells[index] for row in fitting for index in unnamed)
        return (size == width or header.cells[width:] == [""]) if width else named
    return _is_below_title(rows[:titles], header, fitting)


def _is_below_title(titles: list[_Row], header: _Row, body: list[_Row]) -> bool:
    """Under `name`, the line `King, Ada` is data. So look for a gap, a # or numbers below."""
    if any(map(_is_number, header.filled)):
        return False
    if any(len(title.filled) >= len(header.filled) for title in titles):
        return False
    commented = all(title.filled[0].startswith(("# ", "##")) for title in titles)
    if commented or (header.after_gap and not body[0].after_gap):
        return True
    columns = zip(*(row.cells for row in body), strict=True)
    has_numbers = any(
        any(column) and all(map(_is_number, filter(None, column))) for column in columns
    )
    return has_numbers and all(len(title.filled) == 1 for title in titles)


def _is_number(cell: str) -> bool:
    return bool(_NUMBER_OR_DATE.fullmatch(cell))


def _with_decimal_mark(rows: list[_Row], dialect: Dialect) -> Dialect:
    """Spreadsheets separate cells by semicolons where the comma is the decimal mark."""
    if dialect.field_delim != ";" or dialect.thousands == "," or _with_points(rows):
        return dialect
    has_commas = any(_DECIMAL_COMMA.fullmatch(cell) for row in rows for cell in row.cells)
    return replace(dialect, decimal=",") if has_commas else dialect


def _check_points(rows: list[_Row], path: str) -> None:
    numbers = _with_points(rows)
    if numbers and all(map(_GROUPED.fullmatch, numbers)):
        raise InvalidArgumentError(
            f"{path}: the point in {numbers[0]!r} may group digits: if it does, pass decimal=',' "
            "and thousands='.'; if it is a decimal point, pass field_delim=';'"
        )


def _with_points(rows: list[_Row]) -> list[str]:
    return [cell for row in rows for cell in row.cells if "." in cell and FLOAT.fullmatch(cell)]
