"""The names, types and defaults of a CSV dataset's columns, found once, when it is built."""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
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
from aiodata._formats.csv.format_2 import former_column
from aiodata._formats.csv.layout import Given, find_layout
from aiodata._formats.csv.rows import RowCutter, Rows
from aiodata._formats.csv.types import FIRST_CELLS, Evidence
from aiodata._io.file import File

MAX_RECORD_BYTES = 16 << 20
ROWS_FOR_INFERENCE = 50_000
_SAMPLE_BYTES = 1 << 17
_ROUND_BYTES = 4 << 20
_CELL_BYTES = 16 << 20  # of the columns that are in question, for each `ROWS_FOR_INFERENCE`
_SEARCH_BYTES = 64 << 20  # How far to look for the values of a column that is nearly empty.


@dataclass(frozen=True)
class Schema:
    free = ("spare", "former")

    dialect: Dialect
    width: int  # cells in a row
    header: tuple[str, ...] | None  # what each file's header must say, if the names came from one
    columns: tuple[Column, ...]  # the selected ones, in the file's order
    spare: tuple[int, ...] = ()  # the cells that trailing delimiters make, which must stay empty
    former: tuple[Column, ...] = ()  # see `format_2.py`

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
    default_float_type: DTypeLike = float,
    num_rows_for_inference: int | None = ROWS_FOR_INFERENCE,
    max_record_bytes: int = MAX_RECORD_BYTES,
    delimiter_given: bool = False,
    header_given: bool = False,
    ignore_errors: bool = False,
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
    dialect, width, header, names = find_layout(
        files, cutter, Given(given, delimiter_given, header_given)
    )
    repeated = [name for name, count in Counter(names.values()).items() if count > 1]
    require(not repeated, f"duplicate column names {repeated}: pass distinct ones as column_names")
    schema = Schema(dialect, width, header, (), tuple(i for i in range(width) if i not in names))
    selected = _select(names, select_columns)
    labels = list(selected.values())

    defaults = _by_name(column_defaults, labels, list(names.values()))
    evidence = {
        index: Evidence(name, index, dialect, default_float_type)
        for index, name in selected.items()
        if name not in defaults
    }
    cutter = replace(
        cutter, dialect=dialect, block_bytes=min(_SAMPLE_BYTES * (1 + width // 16), _ROUND_BYTES)
    )
    with closing(_bodies(files, cutter)) as bodies:
        _gather(list(evidence.values()), bodies, schema, num_rows_for_inference)

    def columns(float_type: DTypeLike) -> Iterator[Column]:
        for index, name in selected.items():
            if name in defaults:
                yield Column.declared(name, index, defaults[name], float_type)
            else:
                yield evidence[index].column(ignore_errors)

    schema = replace(schema, columns=tuple(columns(default_float_type)))
    if not ignore_errors:
        return schema
    # The defaults were float32 and 100 cells.
    floats = np.float32 if default_float_type is float else default_float_type
    former = tuple(
        former_column(column, evidence[column.index].first, dialect, floats)
        if column.inferred and num_rows_for_inference in (FIRST_CELLS, ROWS_FOR_INFERENCE)
        else replace(column, rounds=True)
        for column in columns(floats)
    )
    return replace(schema, former=former)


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
    """The first round is short, since it settles most columns of text."""
    scale = math.inf if enough is None else max(1, enough / ROWS_FOR_INFERENCE)
    searched = studied = rows_seen = 0
    while pending:
        wanted = max(FIRST_CELLS, (enough or math.inf) - rows_seen if rows_seen else 0)
        indices = [evidence.index for evidence in pending]
        columns, where, size = _round(bodies, schema, indices, wanted)
        if not size:
            return
        for evidence, text in zip(pending, columns, strict=True):
            evidence.add(text, enough, where)
        searched, rows_seen = searched + size, rows_seen + len(columns[0])
        studied += sum(text.nbytes - 3 * len(text) for text in columns)
        is_done = studied > scale * _CELL_BYTES or rows_seen >= (enough or math.inf)
        needed = min(enough or math.inf, FIRST_CELLS if is_done else math.inf)
        pending = [each for each in pending if each.cells < needed and not each.is_text]
        if searched > scale * _SEARCH_BYTES and rows_seen >= FIRST_CELLS:
            return


def _round(
    bodies: Bodies, schema: Schema, indices: list[int], wanted: float
) -> tuple[list[Any], Callable[[int], str], int]:
    """Some columns of the next rows, what tells where each row is, and the rows' bytes."""
    parts, paths, numbers, size = [], [], [], 0
    for path, number, rows in bodies:
        cells = split_cells(rows, schema.dialect, schema.width, indices)
        parts.append(cells.columns)
        paths += [path] * len(cells.rows)
        numbers.append(number + cells.rows)
        size += len(rows.data)
        if len(paths) >= wanted or size >= _ROUND_BYTES:
            break
    columns = [pyarrow().concat_arrays(part) for part in zip(*parts, strict=True)]
    return columns, lambda row: f"{paths[row]}, row {np.concatenate(numbers)[row]}", size
