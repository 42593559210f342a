"""The names, types and defaults of a CSV dataset's columns, found once, when it is built."""

from collections import Counter
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from aiodata._checks import check_integer, require
from aiodata._formats.csv.cells import pyarrow, split_cells
from aiodata._formats.csv.column import Column
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.layout import find_layout
from aiodata._formats.csv.rows import RowCutter, Rows
from aiodata._formats.csv.types import Evidence
from aiodata._io.file import File

MAX_RECORD_BYTES = 16 << 20
_SAMPLE_BYTES = 1 << 17
_SEARCH_BYTES = 64 << 20  # How far to look for the values of a column that is nearly empty.


@dataclass(frozen=True)
class Schema:
    dialect: Dialect
    width: int  # cells in a row
    header: tuple[str, ...] | None  # what each file's header must say, if the names came from one
    columns: tuple[Column, ...]  # the selected ones, in the file's order

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]


def infer_schema(
    files: Sequence[File],
    dialect: Dialect | None = None,
    *,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | Mapping[str, Any] | None = None,
    select_columns: Sequence[str | int] | None = None,
    default_float_type: DTypeLike = np.float32,
    num_rows_for_inference: int | None = 100,
    max_record_bytes: int = MAX_RECORD_BYTES,
    delimiter_given: bool = False,
) -> Schema:
    """Read every file's header, and type each column from its first cells that are not missing.

    `column_defaults` has an entry for each selected column, in the file's order, or maps the names
    of some columns to theirs. An entry is a value, or a dtype for a required column.
    """
    dialect = dialect or Dialect()
    require(dialect.header or column_names is not None, "with header=False, pass column_names")
    require(np.dtype(default_float_type).kind == "f", "default_float_type must be a float dtype")
    check_integer("max_record_bytes", max_record_bytes, minimum=1)
    if num_rows_for_inference is not None:
        check_integer("num_rows_for_inference", num_rows_for_inference, minimum=1)
    given = _listed("column_names", column_names)
    require(all(isinstance(name, str) for name in given), "column_names must be strings")

    cutter = RowCutter(dialect, max_record_bytes, _SAMPLE_BYTES)
    dialect, width, header, names = find_layout(files, cutter, given, delimiter_given)
    repeated = [name for name, count in Counter(names.values()).items() if count > 1]
    require(not repeated, f"duplicate column names {repeated}: pass distinct ones as column_names")
    schema = Schema(dialect, width, header, ())
    selected = _select(names, select_columns)
    labels = list(selected.values())

    defaults = _by_name(column_defaults, labels, list(names.values()))
    evidence = {i: Evidence(n, i, schema.dialect) for i, n in selected.items() if n not in defaults}
    cutter = replace(cutter, dialect=schema.dialect)
    with closing(_bodies(files, cutter)) as bodies:
        _gather(list(evidence.values()), bodies, schema, num_rows_for_inference)
    columns = tuple(
        Column.declared(name, index, defaults[name], default_float_type)
        if name in defaults
        else evidence[index].column(default_float_type)
        for index, name in selected.items()
    )
    return replace(schema, columns=columns)


def _listed(argument: str, value: Sequence[Any] | None) -> list[Any]:
    if value is None:
        return []
    valid = hasattr(value, "__len__") and not isinstance(value, str | bytes) and len(value)
    require(valid, f"{argument} must be a list with an entry or more, not {value!r}")
    return value.tolist() if isinstance(value, np.ndarray) else list(value)


def _select(names: dict[int, str], wanted: Sequence[str | int] | None) -> dict[int, str]:
    indices = {name: index for index, name in names.items()}
    selected = {}
    for column in _listed("the columns to select", wanted):
        index = int(column) if isinstance(column, Integral) else indices.get(column, -1)
        if index not in names:
            require(False, f"there is no column {column!r} to select, only {list(indices)}")
        require(index not in selected, f"column {column!r} is selected twice")
        selected[index] = names[index]
    return dict(sorted(selected.items())) or names


def _by_name(
    defaults: Sequence[Any] | Mapping[str, Any] | None, selected: list[str], names: list[str]
) -> Mapping[str, Any]:
    if isinstance(defaults, Mapping):
        unknown = set(defaults) - set(names)
        require(not unknown, f"column_defaults names {sorted(unknown)}, not among {names}")
        return defaults
    entries = _listed("column_defaults", defaults)
    require(
        len(entries) in (0, len(selected)),
        f"column_defaults has {len(entries)} entries for the {len(selected)} columns {selected}",
    )
    return dict(zip(selected, entries, strict=False))


Bodies = Generator[tuple[str, int, Rows], None, None]


def _bodies(files: Sequence[File], cutter: RowCutter) -> Bodies:
    """Yield the rows below the headers, each run with its path and the number of its first row."""
    for file in files:
        number = 0 if cutter.dialect.header else 1
        with closing(cutter.read(file)) as blocks:
            for rows in blocks:
                yield file.path, number or 1, rows if number else rows[1:]
                number += len(rows)


def _gather(pending: list[Evidence], bodies: Bodies, schema: Schema, enough: int | None) -> None:
    compute = pyarrow("pyarrow.compute")
    searched = rows_seen = 0
    while pending and (body := next(bodies, None)):
        path, number, rows = body
        cells = split_cells(rows, schema.dialect, schema.width, [each.index for each in pending])
        for evidence, text in zip(pending, cells.columns, strict=True):
            filled = np.flatnonzero(compute.binary_length(text).to_numpy())
            for index in filled.tolist():
                if evidence.cells == enough:
                    break
                evidence.add(text[index].as_py(), path, number + int(cells.rows[index]))
        pending = [evidence for evidence in pending if evidence.cells != enough]
        searched, rows_seen = searched + len(rows.data), rows_seen + len(rows)
        if enough is not None and rows_seen >= enough and searched > _SEARCH_BYTES:
            return
