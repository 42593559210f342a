"""CSV files, as columns."""

from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from aiodata._checks import check_integer, require
from aiodata._formats.csv.cells import first_row, split_cells, why_not_split
from aiodata._formats.csv.column import Column
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.header import check_header, header_of
from aiodata._formats.csv.quotes import Indices
from aiodata._formats.csv.rows import RowCutter, Rows
from aiodata._formats.csv.schema import MAX_RECORD_BYTES, Schema, infer_schema
from aiodata._formats.csv.values import parse_cell, parse_rows
from aiodata._formats.format import Block, Format, Place
from aiodata._io.ahead import map_ahead
from aiodata._io.file import File
from aiodata._io.text import excerpt, is_utf8
from aiodata.errors import InvalidArgumentError, StateError

_BLOCK_BYTES = 4 << 20  # A block takes dozens of numpy's calls, and each may wait for the GIL.


@dataclass(frozen=True)
class Csv(Format):
    """Messages count rows from 1, without the header, blank lines and comments."""

    free = ("max_record_bytes", "block_bytes", "parse_threads", "former")

    schema: Schema
    ignore_errors: bool = False
    max_record_bytes: int = MAX_RECORD_BYTES
    block_bytes: int = _BLOCK_BYTES
    parse_threads: int = 1  # Above 1, they last as long as a `read`.
    former: bool = False  # Whether `ignore_errors` skips what it did in format 2.

    def __post_init__(self) -> None:
        check_integer("parse_threads", self.parse_threads, minimum=1)
        check_integer("max_record_bytes", self.max_record_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        count = start.record
        with (
            closing(self._rows(file, start)) as blocks,
            closing(map_ahead(self._parse, blocks, self.parse_threads)) as parsed,
        ):
            for rows, columns, good in parsed:
                if len(good) < len(rows) and not self.ignore_errors:
                    good = good[good == np.arange(len(good))]  # those before the first bad row
                    columns = {name: values[: len(good)] for name, values in columns.items()}
                skipped = len(rows) - len(good) if self.ignore_errors else 0
                if len(good) or skipped:
                    yield Block(Place(rows.offset_of(0), count), columns, skipped)
                count += len(good)
                if len(good) + skipped < len(rows):
                    cause = self._explain(rows[len(good) :], file.path)
                    raise InvalidArgumentError(f"{file.path}, row {count + 1}{cause}")

    def can_cut(self) -> bool:
        return is_utf8(self.schema.dialect.encoding) and not self.ignore_errors

    def index(self, file: File) -> Iterator[ArrayLike]:
        return (rows.offset + rows.starts for rows in self._rows(file, Place()))

    def _rows(self, file: File, start: Place) -> Generator[Rows, None, None]:
        schema = self.schema
        # A row of empty cells is a record only to a user who said what every cell defaults to.
        declared = not any(column.inferred for column in schema.columns)
        cutter = RowCutter(schema.dialect, self.max_record_bytes, self.block_bytes, declared)
        header_due = schema.dialect.header and start.offset == 0
        with closing(cutter.read(file, start.offset)) as blocks:
            for rows in blocks:
                if header_due:
                    found = header_of(rows, schema.dialect, file.path)
                    check_header(found, schema.width, schema.header, file.path)
                    rows, header_due = rows[1:], False
                if rows:
                    yield rows

    def _parse(self, rows: Rows) -> tuple[Rows, dict[str, NDArray[Any]], Indices]:
        """Give the rows, the columns of the good ones, and which those are."""
        if not (self.former and self.ignore_errors):
            return rows, *parse_rows(rows, self.schema)
        dialect = replace(self.schema.dialect, markers=False)
        schema = replace(self.schema, dialect=dialect, columns=self.schema.former, spare=())
        _, kept = parse_rows(rows, schema)
        columns, good = parse_rows(rows[kept], replace(self.schema, spare=()))
        if len(lost := np.delete(kept, good)):
            raise StateError(
                f"the state counts a row that no longer fits{self._explain(rows[lost], '')}"
            )
        return rows, columns, kept

    def _explain(self, rows: Rows, path: str) -> str:
        """Say what is wrong with the first of the rows."""
        dialect, width = self.schema.dialect, self.schema.width
        skipping = "; to skip such rows, pass ignore_errors=True"
        if len(split_cells(rows[:1], dialect, width, [0]).rows):
            cells = first_row(rows, dialect, path)
            if spare := next(filter(str.strip, map(cells.__getitem__, self.schema.spare)), None):
                return (
                    f": {excerpt(spare)} is in a column with no name: pass column_names{skipping}"
                )
            for column in self.schema.columns:
                try:
                    parse_cell(cells[column.index], column, dialect)
                except ValueError as error:
                    cell = excerpt(cells[column.index])
                    return f", column {column.name!r}: {cell} {error}: {_remedy(column)}{skipping}"
        return f": {why_not_split(rows, 0, dialect, width)}{skipping}"


@dataclass(frozen=True)
class CsvPerFile(Format):
    """For files that are not known ahead. Each is typed by its own rows, and all must agree.

    Reading them all with the first one's types would let a shuffle or a restore change the types.
    """

    free = (
        "max_record_bytes",
        "parse_threads",
        "block_bytes",
        "delimiter_given",
        "header_given",
        "former",
        "_first",
    )

    dialect: Dialect
    columns: Sequence[str | int] | None
    ignore_errors: bool
    column_names: Sequence[str] | None
    column_defaults: Sequence[Any] | Mapping[str, Any] | None
    default_float_type: DTypeLike
    num_rows_for_inference: int | None
    max_record_bytes: int
    parse_threads: int
    delimiter_given: bool  # If not, a file that the dialect's does not fit may show its own.
    header_given: bool  # If not, a header of numbers is refused.
    former: bool = False
    block_bytes: int = _BLOCK_BYTES
    _first: dict[str, tuple[str, dict[str, str]]] = field(default_factory=dict)

    def codec_for(self, *samples: File) -> Csv:
        schema = infer_schema(
            samples,
            self.dialect,
            column_names=self.column_names,
            column_defaults=self.column_defaults,
            select_columns=self.columns,
            default_float_type=self.default_float_type,
            num_rows_for_inference=self.num_rows_for_inference,
            max_record_bytes=self.max_record_bytes,
            delimiter_given=self.delimiter_given,
            header_given=self.header_given,
            ignore_errors=self.ignore_errors,
        )
        return Csv(
            schema,
            self.ignore_errors,
            self.max_record_bytes,
            self.block_bytes,
            parse_threads=self.parse_threads,
            former=self.former,
        )

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        codec = self.codec_for(file)
        types = {column.name: column.type for column in codec.schema.columns}
        with closing(codec.read(file, start)) as blocks:
            for block in blocks:  # A file with no rows has no types to compare.
                self._check(types, file.path)
                yield block

    def _check(self, types: dict[str, str], path: str) -> None:
        other, expected = self._first.setdefault("file", (path, types))  # atomic among threads
        require(
            types.keys() == expected.keys(),
            f"{path} has the columns {list(types)}, but {other} has {list(expected)}",
        )
        for name, kind in types.items():
            require(
                kind == expected[name],
                f"{path}: column {name!r} is {kind}, but in {other} it is {expected[name]}: "
                "give its type in column_defaults, or pass the files as a list or a glob",
            )


def _remedy(column: Column) -> str:
    if not column.inferred:
        return "change its entry in column_defaults, or pass na_value if it marks a missing value"
    return (
        f"the type came from the first rows, so pass column_defaults={{{column.name!r}: ''}} for "
        "text or np.nan for floats, a larger num_rows_for_inference, "
        "or na_value if it marks a missing value"
    )
