"""Splitting CSV rows into cells of text, with pyarrow."""

import codecs
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import import_extra
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.quotes import Indices
from aiodata._formats.csv.rows import Rows
from aiodata._io.text import excerpt, undecodable
from aiodata.errors import InvalidArgumentError


@cache
def pyarrow(module: str = "pyarrow") -> Any:
    return import_extra(module, "reading CSV")


class Cells(NamedTuple):
    columns: list[Any]  # arrays of strings, of the rows that could be split
    rows: Indices  # which rows those are


def split_cells(rows: Rows, dialect: Dialect, width: int, wanted: Sequence[int]) -> Cells:
    """Split the rows that are well quoted, are UTF-8 and have `width` cells."""
    good = ~rows.misquoted
    try:
        return Cells(_split(rows[good], dialect, width, wanted), np.flatnonzero(good))
    except (pyarrow().ArrowInvalid, UnicodeDecodeError):
        good &= rows.count(dialect.field_delim) == width - 1
        if not rows.data.isascii():
            good &= [_decoding_error(rows.row(index)) is None for index in range(len(rows))]
        return Cells(_split(rows[good], dialect, width, wanted), np.flatnonzero(good))


def first_row(rows: Rows, dialect: Dialect, path: str) -> list[str]:
    row = rows.row(0)
    if row.isascii() and b'"' not in row and not dialect.trim_spaces:  # pyarrow is slow to start
        return row.decode().rstrip("\r\n").split(dialect.field_delim)
    width = int(rows[:1].count(dialect.field_delim)[0]) + 1
    cells = split_cells(rows[:1], dialect, width, range(width))
    if not len(cells.rows):
        raise InvalidArgumentError(f"{path}, first row: {why_not_split(rows, 0, dialect, width)}")
    return [column[0].as_py() for column in cells.columns]


def why_not_split(rows: Rows, index: int, dialect: Dialect, width: int) -> str:
    if error := _decoding_error(rows.row(index)):
        return undecodable(error)
    text = rows.row(index).decode().rstrip("\r\n")
    if rows.misquoted[index]:
        cause = f"a quoted cell of {excerpt(text)} does not end at its closing quote"
        advice = "if quotes are ordinary characters here, pass use_quote_delim=False"
    else:
        found = rows.count(dialect.field_delim)[index] + 1
        cause = f"expected {width} cells, but {excerpt(text)} has {found}"
        advice = "check field_delim, and if lines stand above the header, pass skip_rows"
    if text.startswith("#"):
        advice = "if it is a comment, pass comment='#'"
    elif not dialect.trim_spaces and re.search(
        f'{re.escape(dialect.field_delim)} +"|" +($|{re.escape(dialect.field_delim)})', text
    ):
        advice = "if spaces stand around its quotes, pass trim_spaces=True"
    return f"{cause}; {advice}"


def is_among(text: Any, marks: frozenset[str]) -> NDArray[np.bool_]:
    return np.array(pyarrow("pyarrow.compute").is_in(text, _as_array(marks)))


@cache
def _as_array(marks: frozenset[str]) -> Any:
    return pyarrow().array(list(marks))


def may_have_leading_zero(text: Any) -> bool:
    """Whether an array has a cell that starts like 007 or 0x10."""
    offsets = np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)
    characters = np.frombuffer(text.buffers()[2], np.uint8)
    if len(characters) < 2:
        return False
    zero_first = characters.take(offsets[:-1], mode="clip") == ord("0")
    seconds = offsets[:-1][zero_first & (np.diff(offsets) > 1)] + 1
    return bool((characters[seconds] != ord(".")).any())


def _decoding_error(row: bytes) -> UnicodeDecodeError | None:
    try:
        row.decode()
    except UnicodeDecodeError as error:
        return error
    return None


def _split(rows: Rows, dialect: Dialect, width: int, wanted: Sequence[int]) -> list[Any]:
    pa = pyarrow()
    if not rows:
        return [pa.array([], pa.string()) for _ in wanted]
    table = read_table(rows, dialect, width, dict.fromkeys(wanted, pa.string()))
    columns = [column.chunk(0) for column in table.combine_chunks().columns]
    if dialect.trim_spaces:
        return [pyarrow("pyarrow.compute").utf8_trim_whitespace(column) for column in columns]
    return columns


def read_table(rows: Rows, dialect: Dialect, width: int, types: Mapping[int, Any]) -> Any:
    """Parse the columns that `types` has an entry for. Missing numbers are null, text never is."""
    csv = pyarrow("pyarrow.csv")
    data = _joined(rows, dialect)
    return csv.read_csv(
        data,
        csv.ReadOptions(
            column_names=list(map(str, range(width))),
            block_size=len(data) + 1,
            use_threads=False,
        ),
        csv.ParseOptions(
            delimiter=dialect.field_delim,
            quote_char=dialect.use_quote_delim and '"',
            newlines_in_values=rows.quotes.any,
        ),
        csv.ConvertOptions(
            include_columns=list(map(str, types)),
            column_types={str(index): kind for index, kind in types.items()},
            null_values=list(dialect.missing_in("f")),
            check_utf8=False,
        ),
    )


def _joined(rows: Rows, dialect: Dialect) -> Any:
    """Copy the rows into pyarrow's memory, which its reading thread can free without the GIL."""
    runs: Sequence[bytes | memoryview] = rows.runs()
    if dialect.trim_spaces and rows.quotes.any:
        runs = [_unpad_quotes(rows.row(index), dialect) for index in range(len(rows))]
    if not rows.data.isascii():
        b"".join(runs).decode()  # pyarrow would check only the columns that are wanted.
    # pyarrow drops one byte order mark, which must not be a cell's, and wants the last line ended.
    parts = [codecs.BOM_UTF8, *runs, b"\n"]
    data = pyarrow().allocate_buffer(sum(map(len, parts)))
    target, start = memoryview(data).cast("B"), 0
    for part in parts:
        target[start : start + len(part)] = part
        start += len(part)
    return data


def _unpad_quotes(row: bytes, dialect: Dialect) -> bytes:
    """Drop the spaces before opening quotes, which pyarrow would take for a bare cell's start."""
    mark = re.escape(dialect.field_delim.encode())
    return re.sub(rb'(?<![^%b]) *("[^"]*(?:""[^"]*)*")' % mark, rb"\1", row)
