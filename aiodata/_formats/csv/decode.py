"""`decode_csv`, for lines that come from somewhere other than a CSV file."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from aiodata._checks import check_integer, require
from aiodata._formats.csv.column import Column
from aiodata._formats.csv.dialect import check_delimiter
from aiodata._io.text import excerpt
from aiodata.errors import InvalidArgumentError


def decode_csv(
    records: Any,
    record_defaults: Sequence[Any],
    field_delim: str = ",",
    use_quote_delim: bool = True,
    na_value: str = "",
    select_cols: Sequence[int] | None = None,
) -> list[Any]:
    """Split lines of CSV into a list with one value, or one array, for each column.

    Args:
        records: A `str` or UTF-8 `bytes`, or a list or array of them, whose shape each column gets.
        record_defaults: An entry for each column returned. It is a value, which gives the type and
            stands in for an empty cell, or a dtype if the cell is required.
        field_delim: What separates the cells.
        use_quote_delim: Whether double quotes enclose a cell. With `False` they are ordinary text.
        na_value: A marker that counts as an empty cell.
        select_cols: The indices of the columns to return, in rising order. By default all.

    Raises:
        InvalidArgumentError: A line has the wrong number of cells, or a cell does not fit its
            column.

    Examples:
        >>> print(*ad.decode_csv('7,,"a, b"', [0, 1.5, ""]), sep=" | ")
        7 | 1.5 | a, b
    """
    check_delimiter(field_delim)
    columns = _columns(record_defaults, select_cols)
    lines = np.asarray(records, dtype=object)
    table = [np.empty(lines.size, column.dtype) for column in columns]
    for number, line in enumerate(lines.flat):
        require(isinstance(line, str | bytes), f"records must be text, not {type(line).__name__}")
        try:
            text = line if isinstance(line, str) else line.decode()
            cells = _split(text.removesuffix("\n").removesuffix("\r"), field_delim, use_quote_delim)
            width = columns[-1].index + 1
            if len(cells) < width or (len(cells) > width and select_cols is None):
                raise ValueError(f"expected {width} cells, but {excerpt(text)} has {len(cells)}")
            for column, values in zip(columns, table, strict=True):
                values[number] = _value(column, cells[column.index], na_value)
        except ValueError as error:
            raise InvalidArgumentError(f"record {number}: {error}") from None
    return [values.reshape(lines.shape)[()] for values in table]


def _columns(defaults: Sequence[Any], selected: Sequence[int] | None) -> list[Column]:
    require(len(defaults), "record_defaults needs an entry for each column")
    indices = range(len(defaults)) if selected is None else selected
    require(len(indices) == len(defaults), "select_cols and record_defaults differ in length")
    for index in selected if selected is not None else ():
        check_integer("each of select_cols", index, minimum=0)
    require(all(a < b for a, b in pairwise(indices)), "select_cols must be strictly increasing")
    pairs = zip(indices, defaults, strict=True)
    return [Column.declared(str(index), index, default, np.float64) for index, default in pairs]


def _value(column: Column, cell: str, na_value: str) -> Any:
    if cell in ("", na_value):
        if column.default is None:
            raise ValueError(f"column {column.index} is required, but its cell is empty")
        return column.default
    try:
        return column.parse(cell)
    except ValueError as error:
        raise ValueError(f"column {column.index}: {excerpt(cell)} {error}") from None


def _split(line: str, delimiter: str, quoted: bool) -> list[str]:
    # The csv module would do, but for a limit on a cell's size that only a global setting lifts.
    if not quoted or '"' not in line:
        return line.split(delimiter)
    cells, position = [], 0
    while position <= len(line):
        cell = _cell_pattern(delimiter).match(line, position)
        if not cell:
            advice = "double the quotes within a quoted cell, or pass use_quote_delim=False"
            raise ValueError(
                f"a quoted cell of {excerpt(line)} does not end at its quote: {advice}"
            )
        cells.append(cell[2] if cell[1] is None else cell[1].replace('""', '"'))
        position = cell.end() + 1
    return cells


@cache
def _cell_pattern(delimiter: str) -> re.Pattern[str]:
    mark = re.escape(delimiter)
    return re.compile(rf'(?:"([^"]*(?:""[^"]*)*)"|(?!")([^{mark}]*))(?={mark}|\Z)')
