"""Turning columns of text into numpy arrays.

`Column.parse` says what a cell means. pyarrow does the same for many cells at once, and hands over
to it wherever it fails or the two might disagree.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import objects as as_objects
from aiodata._elements.nulls import null_of
from aiodata._formats.csv.cells import (
    is_among,
    may_have_leading_zero,
    pyarrow,
    read_table,
    split_cells,
)
from aiodata._formats.csv.column import Column, exact_up_to, is_rounded
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.quotes import Indices
from aiodata._formats.csv.rows import Rows
from aiodata._formats.csv.schema import Schema

_SEARCH_BYTES = 1 << 18
_STRINGS_PER_CALL = 1 << 14  # Making Python strings holds the GIL.

Mask = NDArray[np.bool_]
Converted = tuple[list[NDArray[Any]], Mask]  # columns, and which rows have a cell that does not fit


def parse_rows(rows: Rows, schema: Schema) -> tuple[dict[str, NDArray[Any]], Indices]:
    """Give the columns of the good rows, and which those are."""
    names, spare = schema.names, [Column("", index, "str", "") for index in schema.spare]
    schema = replace(schema, columns=(*schema.columns, *spare))
    converted, split = _convert_clean(rows, schema), np.arange(len(rows))
    if converted is None:
        wanted = [column.index for column in schema.columns]
        texts, split = split_cells(rows, schema.dialect, schema.width, wanted)
        converted = _convert(texts, schema)
    values, bad = converted
    for cells in values[len(names) :]:
        for index in np.flatnonzero(cells != ""):
            bad[index] |= bool(cells[index].strip())
    if bad.any():
        values = [array[~bad] for array in values]
    return dict(zip(names, values, strict=False)), split[~bad]


def _convert_clean(rows: Rows, schema: Schema) -> Converted | None:
    """Let pyarrow parse straight into numbers. Give None if it fails, or might misread a cell."""
    dialect = schema.dialect
    # It would take " -999" for a number even if -999 means missing.
    unusual = (
        dialect.has_numeric_na
        or dialect.number_edits
        or dialect.trim_spaces
        or rows.misquoted.any()
    )
    if unusual or not rows or _block_may_have_leading_zero(rows.data, dialect.field_delim):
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


def _convert(texts: Sequence[Any], schema: Schema) -> Converted:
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
    """The cell's value, or `None` if it is missing."""
    is_text, missing = column.dtype.kind == "O", dialect.missing_in(column.dtype.kind)
    if (cell if is_text else cell.strip()) in missing or cell in missing:
        if column.default is None and not column.inferred:
            raise ValueError("is missing, and the column has no default")
        return None
    return column.parse(cell if is_text else dialect.plain_number(cell))


def _by_kind(columns: Sequence[Column]) -> Iterable[list[int]]:
    """Like columns are converted together: each call into pyarrow may have to wait for the GIL."""
    groups: dict[tuple[str, bool, bool], list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        groups[column.type, column.whole, column.rounds].append(index)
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
    results, misfits = [], np.zeros(shape[1], bool)
    for column, array, absent in zip(
        columns, values.reshape(shape), missing.reshape(shape), strict=True
    ):
        if column.default is None and not column.inferred:
            misfits |= absent
        results.append(_filled(array, absent, column))
    return results, misfits


def _parse_each(text: Any, column: Column, dialect: Dialect) -> Converted:
    values = np.zeros(len(text), column.dtype)
    missing, misfits = np.zeros((2, len(text)), bool)
    for index, cell in enumerate(_objects(text)):
        try:
            if (value := parse_cell(cell, column, dialect)) is None:
                missing[index] = True
            else:
                values[index] = value
        except ValueError:
            misfits[index] = True
    return [_filled(values, missing, column)], misfits


def _filled(values: NDArray[Any], missing: Mask, column: Column) -> NDArray[Any]:
    """The values, with the column's default or else a null for each missing one."""
    if column.nullable:
        values = values.astype(object)
    if not missing.any():
        return values
    if column.default is not None:
        values[missing] = column.default
    elif values.dtype.kind == "f":
        values[missing] = null_of(values.dtype)
    elif column.inferred:
        # The other rows stay numpy's integers, as they are in a block that has no gap.
        values = values if values.dtype == object else as_objects(values)  # type: ignore[arg-type]
        values[missing] = None
    return values


def _cast(array: Any, column: Column, dialect: Dialect) -> tuple[NDArray[Any], Mask]:
    """Give the values and which are missing, or raise a `ValueError` to leave it to `parse`."""
    pa = pyarrow()
    if column.dtype.kind == "O":
        values = _objects(array if column.type == "str" else array.cast(pa.binary()))
        return values, is_among(array, dialect.missing)
    text = None
    if array.type == pa.string():
        text = _plain_numbers(array, column, dialect)
        array = text.cast(_arrow_type(column))
    missing = np.zeros(len(array), bool)
    if has_nulls := bool(array.null_count):
        missing = array.is_null().to_numpy(zero_copy_only=False, writable=True)
        array = array.fill_null(column.dtype.type(0).item())
    values = array.to_numpy(zero_copy_only=False)
    if column.dtype.kind == "f":
        _check_sizes(np.abs(values), text, column)
    # pyarrow's memory is read-only, and defaults are written in place of the nulls.
    return values.astype(column.dtype, copy=has_nulls), missing


def _check_sizes(sizes: NDArray[Any], text: Any, column: Column) -> None:
    """Raise a `ValueError` if a float may be too large, or a whole number may be rounded."""
    exact = np.inf if column.rounds else exact_up_to(column.dtype)
    if not (large := sizes >= min(exact, column.largest)).any():
        return
    large &= np.isfinite(sizes)
    if (sizes[large] > column.largest).any():
        raise ValueError("too large")
    # Rounding to float64 may have made a fraction whole, but never the other way round.
    large[large] = sizes[large] % 1 == 0
    if large.any() and not column.rounds:
        if text is None:
            raise ValueError("only the text tells")
        if any(
            is_rounded(cell, column.dtype)
            for cell in text.filter(pyarrow().array(large)).to_pylist()
        ):
            raise ValueError("rounded")


def _arrow_type(column: Column) -> Any:
    pa = pyarrow()
    if column.dtype.kind == "O":
        return pa.string()
    return pa.float64() if column.dtype.kind == "f" else pa.from_numpy_dtype(column.dtype)


def _plain_numbers(text: Any, column: Column, dialect: Dialect) -> Any:
    pa, compute = pyarrow(), pyarrow("pyarrow.compute")
    if (missing := is_among(text, dialect.missing_in(column.dtype.kind))).any():
        text = compute.if_else(pa.array(missing), None, text)
    for old, new in dialect.number_edits:
        text = compute.replace_substring(text, old, new)
    if may_have_leading_zero(text):
        raise ValueError("pyarrow would read 007 as 7, and 0x10 as 16")
    return text


def _block_may_have_leading_zero(data: bytes, delimiter: str) -> bool:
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


def _objects(text: Any) -> NDArray[np.object_]:
    objects = np.empty(len(text), object)
    for start in range(0, len(text), _STRINGS_PER_CALL):
        part = slice(start, start + _STRINGS_PER_CALL)
        objects[part] = text[part].to_numpy(zero_copy_only=False)
    return objects
