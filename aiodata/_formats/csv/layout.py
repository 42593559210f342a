"""Where the table stands in CSV files: its delimiter, its header and the names of its columns."""

import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from aiodata._checks import require
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.header import (
    check_delimiter_used,
    check_header,
    check_is_header,
    check_names,
    check_one_delimiter,
    check_shape,
    has_row_names,
    header_of,
    is_padded,
    names_from,
    row_width,
)
from aiodata._formats.csv.rows import RowCutter, Rows
from aiodata._formats.csv.sniff import DELIMITERS, declared_dialect, sniff
from aiodata._io.file import BUFFER_BYTES, File
from aiodata._io.urls import without_query
from aiodata.errors import InvalidArgumentError

_SAMPLE_ROWS = 100
_TSV = re.compile(r"\.tsv(\.\w+)?(-\d+-of-\d+)?$", re.IGNORECASE)


class Given(NamedTuple):
    """What the user has said, and so is not in question."""

    names: Sequence[str]
    delimiter: bool
    header: bool


class Layout(NamedTuple):
    dialect: Dialect
    width: int  # cells in a row
    header: tuple[str, ...] | None  # None if the user gave the names
    names: dict[int, str]  # by the column's index


def find_layout(files: Sequence[File], cutter: RowCutter, given: Given) -> Layout:
    """Take the layout of the first file that has rows, and check the others against it."""
    remaining, names = iter(files), given.names
    for file in remaining:
        if layout := _fitting_layout(file, cutter, given):
            break
    else:
        shown = ", ".join(file.path for file in files[:3])
        require(names, f"no header to name the columns in {shown}")
        return Layout(cutter.dialect, len(names), None, dict(enumerate(names)))
    if layout.header and not given.header:
        check_is_header(layout.header, file.path)
    dialect, checked = layout.dialect, b""
    cutter = replace(cutter, block_bytes=BUFFER_BYTES)  # Only the header of the others matters.
    for file in remaining if dialect.header else ():
        rows = _peek(file, replace(cutter, dialect=dialect))
        if rows is None and dialect.skip_rows != cutter.dialect.skip_rows:
            # A short file with no title would be skipped whole, and pass for an empty one.
            problem = f"{file.path} has no header where the first file has it: read it separately"
            require(_peek(file, cutter) is None, problem)
        elif rows and rows.row(0) != checked:
            found, checked = header_of(rows, dialect, file.path), rows.row(0)
            check_header(found, layout.width, layout.header, file.path)
    return layout


def _fitting_layout(file: File, cutter: RowCutter, given: Given) -> Layout | None:
    """Read the file as the options say. Only if they do not fit, look for others that do."""
    if declared := cutter.declared_delimiter(file) or (not given.delimiter and _tab(file, cutter)):
        cutter = replace(cutter, dialect=declared_dialect(file, cutter, declared))
        given = given._replace(delimiter=True)
    delimiters = cutter.dialect.field_delim if given.delimiter else DELIMITERS
    checked = partial(_checked_layout, file, given)

    def sniffed(least_rows: int) -> Layout | None:
        found = sniff(file, cutter, delimiters, len(given.names), least_rows)
        return checked(replace(cutter, dialect=found)) if found else None

    try:
        layout = checked(cutter)
    except InvalidArgumentError:
        if layout := sniffed(least_rows=1) or _with_row_names(file, cutter, given, delimiters):
            return layout
        raise
    if layout and layout.width == 1 and not given.names:
        # Any text fits one column, a title with a short table below it too.
        return sniffed(least_rows=2) or layout
    return layout


def _tab(file: File, cutter: RowCutter) -> str | None:
    """A `.tsv` has tabs, unless its first lines have none and the first has another delimiter."""
    if not _TSV.search(without_query(file.path)):
        return None
    lines = cutter.first_lines(file, _SAMPLE_ROWS)
    is_misnamed = "\t" not in "".join(lines) and set(DELIMITERS) & set("".join(lines[:1]))
    return None if is_misnamed else "\t"


def _with_row_names(file: File, cutter: RowCutter, given: Given, delimiters: str) -> Layout | None:
    """The one layout, if there is one, in which the header leaves out the first column's name."""
    layouts = []
    for mark in delimiters:
        with suppress(InvalidArgumentError):
            dialect = declared_dialect(file, cutter, mark)
            layouts.append(_checked_layout(file, given, replace(cutter, dialect=dialect), True))
    return layouts[0] if len(layouts) == 1 else None


def _checked_layout(
    file: File, given: Given, cutter: RowCutter, row_names: bool = False
) -> Layout | None:
    """Raise if the dialect does not fit the first rows. None if there are no rows."""
    dialect, path, names = cutter.dialect, file.path, given.names
    rows = _peek(file, cutter)
    if rows and dialect.trim_spaces is None and is_padded(rows, dialect):
        dialect = replace(dialect, trim_spaces=True)
        rows = _peek(file, replace(cutter, dialect=dialect))
    if rows is None:
        return None
    if not given.delimiter:
        check_one_delimiter(rows, dialect, len(names), path)
    if not names and not (dialect.field_delim == "\t" and _tab(file, cutter)):
        check_delimiter_used(rows, dialect, path)
    header = header_of(rows, dialect, path) if dialect.header else names
    if row_names:
        require(has_row_names(rows, dialect, len(header)), "its rows have no names")
    cells = ("", *header) if row_names else header
    width = len(cells) if row_names else row_width(rows, dialect, len(names or header))
    if names and row_width(rows, dialect, len(cells)) != len(names):
        check_names(cells, len(names), width, path)
    check_shape(rows, dialect, width, path)
    if names:
        return Layout(dialect, width, None, dict(enumerate(names)))
    return Layout(dialect, width, tuple(header), names_from(rows, dialect, cells, width, path))


def _peek(file: File, cutter: RowCutter) -> Rows | None:
    with closing(cutter.read(file)) as blocks:
        return next((rows[:_SAMPLE_ROWS] for rows in blocks), None)
