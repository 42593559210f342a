"""Where the table stands in CSV files: its delimiter, its header and the names of its columns."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from aiodata._checks import require
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.header import (
    check_delimiter_used,
    check_header,
    check_one_delimiter,
    check_shape,
    header_of,
    is_padded,
    names_from,
)
from aiodata._formats.csv.rows import RowCutter, Rows
from aiodata._formats.csv.sniff import DELIMITERS, declared_dialect, sniff
from aiodata._io.file import File
from aiodata.errors import InvalidArgumentError

_SAMPLE_ROWS = 100


class Layout(NamedTuple):
    dialect: Dialect
    width: int  # cells in a row
    header: tuple[str, ...] | None  # None if the user gave the names
    names: dict[int, str]  # by the column's index


def find_layout(
    files: Sequence[File], cutter: RowCutter, names: Sequence[str], delimiter_given: bool
) -> Layout:
    """Take the layout of the first file that has rows, and check the others against it."""
    remaining = iter(files)
    for file in remaining:
        if layout := _fitting_layout(file, cutter, names, delimiter_given):
            break
    else:
        shown = ", ".join(file.path for file in files[:3])
        require(names, f"no header to name the columns in {shown}")
        return Layout(cutter.dialect, len(names), None, dict(enumerate(names)))
    dialect, checked = layout.dialect, b""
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


def _fitting_layout(
    file: File, cutter: RowCutter, names: Sequence[str], delimiter_given: bool
) -> Layout | None:
    """Read the file as the options say. Only if they do not fit, look for others that do."""
    if declared := cutter.declared_delimiter(file):
        cutter = replace(cutter, dialect=declared_dialect(file, cutter, declared))
        delimiter_given = True
    delimiters = cutter.dialect.field_delim if delimiter_given else DELIMITERS
    checked = partial(_checked_layout, file, names, delimiter_given)

    def sniffed(least_rows: int) -> Layout | None:
        found = sniff(file, cutter, delimiters, len(names), least_rows)
        return checked(replace(cutter, dialect=found)) if found else None

    try:
        layout = checked(cutter)
    except InvalidArgumentError:
        if layout := sniffed(least_rows=1):
            return layout
        raise
    if layout and layout.width == 1 and not names:
        # Any text fits one column, a title with a short table below it too.
        return sniffed(least_rows=2) or layout
    return layout


def _checked_layout(
    file: File, names: Sequence[str], delimiter_given: bool, cutter: RowCutter
) -> Layout | None:
    """Raise if the dialect does not fit the first rows. None if there are no rows."""
    dialect, path = cutter.dialect, file.path
    rows = _peek(file, cutter)
    if rows and dialect.trim_spaces is None and is_padded(rows, dialect):
        dialect = replace(dialect, trim_spaces=True)
        rows = _peek(file, replace(cutter, dialect=dialect))
    if rows is None:
        return None
    if not delimiter_given:
        check_one_delimiter(rows, dialect, len(names), path)
    if names:
        if dialect.header:
            check_header(header_of(rows, dialect, path), len(names), None, path)
        check_shape(rows, dialect, len(names), path)
        return Layout(dialect, len(names), None, dict(enumerate(names)))
    check_delimiter_used(rows, dialect, path)
    header = header_of(rows, dialect, path)
    check_shape(rows, dialect, len(header), path)
    return Layout(dialect, len(header), header, names_from(rows, dialect, path))


def _peek(file: File, cutter: RowCutter) -> Rows | None:
    with closing(cutter.read(file)) as blocks:
        return next((rows[:_SAMPLE_ROWS] for rows in blocks), None)
