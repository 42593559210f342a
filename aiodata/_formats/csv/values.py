"""Turning columns of text into numpy arrays.

`Column.parse` says what a cell means. pyarrow does the same for many cells at once, and hands over
to it wherever it fails or the two might disagree.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.csv.cells import pyarrow, read_table
from aiodata._formats.csv.column import FLOAT, Column
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.rows import Rows
from aiodata._formats.csv.schema import Schema

_SEARCH_BYTES = 1 << 18
_STRINGS_PER_CALL = 1 << 14  # Making Python strings holds the GIL.

Mask = NDArray[np.bool_]
Converted = tuple[list[NDArray[Any]], Mask]  # columns, and which rows have a cell that does not fit


def convert_clean(rows: Rows, schema: Schema) -> Converted | None:
    """Let pyarrow parse straight into numbers. Give None if it fails, or might misread a cell."""
    dialect = schema.dialect
    # It would take " -999" for a number even if -999 means missing.
    numeric_na = any(FLOAT.fullmatch(mark) for mark in dialect.missing)
    unusual = numeric_na or dialect.number_edits or dialect.trim_spaces or rows.misquoted.any()
    if unusual or _may_have_leading_zero(rows.data, dialect.field_delim):
        return None

    def convert_alike(arrays: list[Any], columns: list[Column]) -> Converted:
        chunks = [chunk for array in arrays for chunk in array.chunks]
        return _cast_together(chunks, columns, dialect)

    types = {column.index: _arrow_type(column) for column in schema.columns}
    try:
        table = read_table(rows, dialect, schema.width, types)
        return _in_groups(table.columns, schema.columns, _by_kind(schema.columns), convert_alike)
    except ValueError:
        return None


def convert(texts: Sequence[Any], schema: Schema) -> Converted:
    """Convert columns of text, marking the cells that do not fit."""

    def convert_alike(texts: list[Any], columns: list[Column]) -> Converted:
        try:
            return _cast_together(texts, columns, schema.dialect)
        except ValueError:
            if len(columns) == 1:
                return _parse_each(texts[0], columns[0], schema.dialect)
            return _in_groups(texts, columns, [[i] for i in range(len(columns))], convert_alike)

    return _in_groups(texts, schema.columns, _by_kind(schema.columns), convert_alike)


def parse_cell(cell: str, column: Column, dialect: Dialect) -> Any:
    is_text = column.dtype.kind == "O"
    if (cell if is_text else cell.strip()) in dialect.missing or cell in dialect.missing:
        if column.default is None:
            raise ValueError("is missing, and the column has no default")
        return column.default
    return column.parse(cell if is_text else dialect.plain_number(cell))


def _by_kind(columns: Sequence[Column]) -> Iterable[list[int]]:
    """Like columns are converted together: each call into pyarrow may have to wait for the GIL."""
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        groups[column.type, column.whole].append(index)
    return groups.values()


def _in_groups(
    arrays: Sequence[Any],
    columns: Sequence[Column],
    groups: Iterable[list[int]],
    convert_alike: Callable[[list[Any], list[Column]], Converted],
) -> Converted:
    converted: dict[int, NDArray[Any]] = {}
    bad = np.zeros(len(arrays[0]), bool)
    for group in groups:
        values, misfits = convert_alike([arrays[i] for i in group], [columns[i] for i in group])
        converted.update(zip(group, values, strict=True))
        bad |= misfits
    return [converted[index] for index in range(len(columns))], bad


def _cast_together(arrays: list[Any], columns: list[Column], dialect: Dialect) -> Converted:
    values, missing = _cast(pyarrow().concat_arrays(arrays), columns[0], dialect)
    shape = len(columns), len(values) // len(columns)
    results, misfits = list(values.reshape(shape)), np.zeros(shape[1], bool)
    if missing.any():
        for column, array, absent in zip(columns, results, missing.reshape(shape), strict=True):
            if column.default is None:
                misfits |= absent
            else:
                array[absent] = column.default
    return results, misfits


def _parse_each(text: Any, column: Column, dialect: Dialect) -> Converted:
    values, misfits = np.zeros(len(text), column.dtype), np.zeros(len(text), bool)
    for index, cell in enumerate(_objects(text)):
        try:
            values[index] = parse_cell(cell, column, dialect)
        except ValueError:
            misfits[index] = True
    return [values], misfits


def _cast(array: Any, column: Column, dialect: Dialect) -> tuple[NDArray[Any], Mask]:
    """Give the values and which are missing, or raise a `ValueError` to leave it to `parse`."""
    pa = pyarrow()
    if column.dtype.kind == "O":
        values = _objects(array if column.type == "str" else array.cast(pa.binary()))
        return values, _missing(array, dialect)
    if array.type == pa.string():
        array = _numbers(array, column, dialect)
    missing = np.zeros(len(array), bool)
    if has_nulls := bool(array.null_count):
        missing = array.is_null().to_numpy(zero_copy_only=False, writable=True)
        array = array.fill_null(column.dtype.type(0).item())
    values = array.to_numpy(zero_copy_only=False)
    if column.dtype.kind == "f" and (np.abs(values) > column.largest).any():
        raise ValueError("too large")
    # pyarrow's memory is read-only, and defaults are written in place of the nulls.
    return values.astype(column.dtype, copy=has_nulls), missing


def _arrow_type(column: Column) -> Any:
    pa = pyarrow()
    if column.dtype.kind == "O":
        return pa.string()
    return pa.float64() if column.dtype.kind == "f" else pa.from_numpy_dtype(column.dtype)


def _numbers(text: Any, column: Column, dialect: Dialect) -> Any:
    pa, compute = pyarrow(), pyarrow("pyarrow.compute")
    if (missing := _missing(text, dialect)).any():
        text = compute.if_else(pa.array(missing), None, text)
    for old, new in dialect.number_edits:
        text = compute.replace_substring(text, old, new)
    if _has_leading_zero(text):
        raise ValueError("pyarrow would read 007 as 7, and 0x10 as 16")
    return text.cast(_arrow_type(column))


def _missing(text: Any, dialect: Dialect) -> Mask:
    found = pyarrow("pyarrow.compute").is_in(text, pyarrow().array(list(dialect.missing)))
    return np.array(found)


def _may_have_leading_zero(data: bytes, delimiter: str) -> bool:
    """Look in a whole block for a cell that starts like 007 or 0x10."""
    text = np.frombuffer(data, np.uint8)
    # In slices, since fresh memory for masks of the whole block costs more than the search.
    for start in range(0, len(text), _SEARCH_BYTES):
        part = text[start : start + _SEARCH_BYTES + 2]
        before, first, second = part[:-2], part[1:-1], part[2:]
        found = (before == ord(delimiter)) | (before <= ord('"'))  # line ending, space or quote
        found &= (first == ord("0")) & (second >= ord("0")) & (second != ord(delimiter))
        if found.any():
            return True
    return data[:1] == b"0" and data[1:2].isalnum()


def _offsets(text: Any) -> NDArray[np.int32]:
    return np.frombuffer(text.buffers()[1], np.int32, len(text) + 1, 4 * text.offset)


def _has_leading_zero(text: Any) -> bool:
    offsets, characters = _offsets(text), np.frombuffer(text.buffers()[2], np.uint8)
    if len(characters) < 2:
        return False
    zero_first = characters.take(offsets[:-1], mode="clip") == ord("0")
    seconds = offsets[:-1][zero_first & (np.diff(offsets) > 1)] + 1
    return bool((characters[seconds] != ord(".")).any())


def _objects(text: Any) -> NDArray[np.object_]:
    objects = np.empty(len(text), object)
    for start in range(0, len(text), _STRINGS_PER_CALL):
        part = slice(start, start + _STRINGS_PER_CALL)
        objects[part] = text[part].to_numpy(zero_copy_only=False)
    return objects
