"""Turning columns of text into numpy arrays.

`Column.parse` says what a cell means. pyarrow does the same for many cells at once, and hands over
to it wherever it fails or the two might disagree.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata.formats._csv_cells import pyarrow
from aiodata.formats._csv_column import Column
from aiodata.formats._csv_dialect import Dialect

_STRINGS_PER_CALL = 1 << 14  # Making Python strings holds the GIL.

Converted = tuple[NDArray[Any], NDArray[np.bool_]]  # the values, and which cells do not fit


def convert(texts: Sequence[Any], columns: Sequence[Column], dialect: Dialect) -> list[Converted]:
    # Like columns go together: each call into pyarrow may have to wait for the GIL on its way back.
    groups: dict[tuple[str, bool], list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        groups[column.type, column.whole].append(index)
    converted: dict[int, Converted] = {}
    for group in groups.values():
        results = _convert_alike([texts[i] for i in group], [columns[i] for i in group], dialect)
        converted.update(zip(group, results, strict=True))
    return [converted[index] for index in range(len(columns))]


def parse_cell(cell: str, column: Column, dialect: Dialect) -> Any:
    is_text = column.dtype.kind == "O"
    if (cell if is_text else cell.strip()) in dialect.missing or cell in dialect.missing:
        if column.default is None:
            raise ValueError("is missing, and the column has no default")
        return column.default
    return column.parse(cell if is_text else dialect.plain_number(cell))


def _convert_alike(texts: list[Any], columns: list[Column], dialect: Dialect) -> list[Converted]:
    try:
        values, missing = _cast(pyarrow().concat_arrays(texts), columns[0], dialect)
    except ValueError:
        if len(columns) == 1:
            return [_parse_each(texts[0], columns[0], dialect)]
        pairs = zip(texts, columns, strict=True)
        return [_convert_alike([text], [column], dialect)[0] for text, column in pairs]
    shape = len(columns), len(texts[0])
    results = list(zip(values.reshape(shape), missing.reshape(shape), strict=True))
    if missing.any():
        for column, (array, absent) in zip(columns, results, strict=True):
            if column.default is not None:
                array[absent] = column.default
                absent[:] = False
    return results


def _parse_each(text: Any, column: Column, dialect: Dialect) -> Converted:
    values, misfits = np.zeros(len(text), column.dtype), np.zeros(len(text), bool)
    for index, cell in enumerate(_objects(text)):
        try:
            values[index] = parse_cell(cell, column, dialect)
        except ValueError:
            misfits[index] = True
    return values, misfits


def _cast(text: Any, column: Column, dialect: Dialect) -> Converted:
    """Give the values and which are missing, or raise a `ValueError` to leave it to `parse`."""
    pa, compute = pyarrow(), pyarrow("pyarrow.compute")
    missing = np.diff(_offsets(text)) == 0
    if len(dialect.missing) > 1:
        found = compute.is_in(text, pa.array(list(dialect.missing)))
        missing = found.to_numpy(zero_copy_only=False, writable=True)
    if column.dtype.kind == "O":
        return _objects(text if column.type == "str" else text.cast(pa.binary())), missing
    if missing.any():
        text = compute.if_else(pa.array(missing), "0", text)
    for old, new in dialect.number_edits:
        text = compute.replace_substring(text, old, new)
    if _has_leading_zero(text):
        raise ValueError("pyarrow would read 007 as 7, and 0x10 as 16")
    if column.dtype.kind != "f":
        values = text.cast(pa.from_numpy_dtype(column.dtype))
        return values.to_numpy(zero_copy_only=False, writable=True), missing
    values = text.cast(pa.float64()).to_numpy()
    if (np.abs(values) > column.largest).any():
        raise ValueError("too large")
    return values.astype(column.dtype), missing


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
