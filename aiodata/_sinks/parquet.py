"""Writing rows to Parquet files that all have one schema."""

import base64
import tempfile
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from aiodata._checks import check_choice, require
from aiodata._elements.columns import Items
from aiodata._formats.format import Misfit
from aiodata._sinks.arrow_sources import restored_type
from aiodata._sinks.arrow_types import Fit, cast, common_type, is_undecided, storable
from aiodata._sinks.arrow_values import to_struct
from aiodata.errors import InvalidArgumentError, StateError

_ROW_GROUP_BYTES = 16 << 20
_SAMPLE = 4096  # values of a column
_MOST_PIECES = 64  # of a row group, since each costs memory for every column


def check_options(compression: object, schema: object) -> str:
    """Return the name of the codec."""
    codec = str(compression or "snappy").lower()
    check_choice("compression", codec, "snappy", "gzip", "zstd", "brotli", "lz4", "none")
    valid = schema is None or isinstance(schema, pa.Schema)
    require(valid, f"schema must be a pyarrow.Schema, not {schema!r:.80}")
    return codec


class ParquetEncoder:
    """Writes one file. `size` counts its rows' bytes in memory.

    The types may widen until the writer's first row group is full. A column that has had only
    nulls stays open for longer: row groups then wait in a local file, to the file's end at most.

    `source_types` gives the types of the columns of the Parquet that the rows were read from.
    """

    def __init__(
        self,
        stream: BinaryIO,
        codec: Any,
        declared: Any,
        saved: str | None,
        source_types: Callable[[], Mapping[str, Any]],
    ) -> None:
        self.size = 0
        self._stream, self._codec, self._source_types = stream, codec, source_types
        self._type, self._fit = pa.struct([]), Fit.OPEN
        if saved is not None:
            earlier = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(saved)))
            self._type, self._fit = pa.struct(earlier), Fit.SETTLED
        if declared is not None:
            self._declare(pa.struct(declared))
        elif saved is not None and source_types():
            self._fit = Fit.COPIED
        self._metadata = declared.metadata if declared is not None else None
        self._pieces: list[Any] = []  # of the next row group, as arrays of structs
        self._flushed = 0  # `size` at the end of the last row group
        self._waiting: list[int] = []  # the lengths of the row groups in `_spill`
        self._spill: Any = None
        self._writer: Any = None
        self._stack = ExitStack()

    @property
    def schema(self) -> str:
        return base64.b64encode(pa.schema(self._type).serialize()).decode()

    def write(self, items: Items, first: int, limit: float) -> int:
        try:
            rows = self._conformed(to_struct(items))
        except Misfit as misfit:
            if len(items) == 1:
                raise misfit.of_element(first) from None
            return self.write(items[: len(items) // 2], first, limit)  # to find the row
        if rows.nbytes >= (room := limit - self.size):
            rows = rows[: bisect_left(range(len(rows)), room, 1, key=lambda n: rows[:n].nbytes)]
        self._pieces.append(rows)
        self.size += rows.nbytes
        if self.size - self._flushed >= _ROW_GROUP_BYTES:
            self._flush()
        elif len(self._pieces) > _MOST_PIECES:
            self._join_small_pieces()
        return len(rows)

    def finish(self) -> None:
        self._flush(last=True)
        self._writer.close()

    def close(self) -> None:
        with suppress(Exception):  # the file is being discarded, for an error that matters more
            self._stack.close()

    def _declare(self, declared: Any) -> None:
        if self._fit is Fit.SETTLED:
            with suppress(Misfit):
                self._type = common_type(self._type, declared, Fit.SETTLED)
            if self._type != declared:
                raise StateError(f"the published files have {self._type}, and schema= {declared}")
        self._type, self._fit = declared, Fit.DECLARED

    def _conformed(self, rows: Any) -> Any:
        kind = common_type(self._type, rows.type, self._fit)
        rows = cast(rows, kind, self._fit)
        if kind != self._type:
            self._pieces = [cast(piece, kind, self._fit) for piece in self._pieces]
            self._type = kind
        return rows

    def _join_small_pieces(self) -> None:
        """The first is left alone while it has most of the rows, so that few are copied twice."""
        keep = int(2 * len(self._pieces[0]) > sum(map(len, self._pieces)))
        self._pieces[keep:] = [pa.concat_arrays(self._pieces[keep:])]

    def _flush(self, last: bool = False) -> None:
        pieces, self._pieces, self._flushed = self._pieces, [], self.size
        if self._fit is Fit.OPEN:
            pieces = self._settled(pieces)
        if is_undecided(self._type) and not last:
            self._put_aside(pieces)
            return
        if self._writer is None:
            self._open(pieces)
        if pieces:
            self._write_group(pieces)

    def _settled(self, pieces: list[Any]) -> list[Any]:
        """Fix the types by the first row group, and give its pieces those types."""
        self._fit = Fit.SETTLED
        if not pieces or not (sources := self._source_types()):
            return pieces
        rows = pa.concat_arrays(pieces)
        self._type, self._fit = restored_type(rows, sources), Fit.COPIED
        return [cast(rows, self._type, self._fit)]

    def _put_aside(self, pieces: list[Any]) -> None:
        self._spill = self._spill or self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        buffer, table = pa.BufferOutputStream(), self._table(pieces)
        with pa.ipc.new_stream(buffer, table.schema) as writer:
            writer.write_table(table)
        self._waiting.append(self._spill.write(buffer.getvalue()))

    def _open(self, pieces: list[Any]) -> None:
        schema = pa.schema(storable(self._type), self._metadata)
        try:
            writer = pq.ParquetWriter(
                self._stream,
                schema,
                compression=self._codec,
                use_dictionary=list(_repeating(_first_rows(pieces, self._type))),
                write_page_checksum=True,
            )
        except pa.ArrowNotImplementedError as error:
            message = f"Parquet cannot hold these rows, so give it other types in schema=: {error}"
            raise InvalidArgumentError(message) from None
        self._writer = self._stack.enter_context(writer)
        if self._waiting:
            self._spill.seek(0)
        for length in self._waiting:
            batches = pa.ipc.open_stream(self._spill.read(length))
            self._write_group([batch.to_struct_array() for batch in batches])

    def _write_group(self, pieces: list[Any]) -> None:
        kind = storable(self._type)
        pieces = [piece if piece.type == kind else cast(piece, kind, self._fit) for piece in pieces]
        self._writer.write_table(self._table(pieces))

    @staticmethod
    def _table(pieces: list[Any]) -> Any:
        """Not by `from_struct_array`, which fails on a slice before pyarrow 23."""
        schema = pa.schema(pieces[0].type)
        return pa.Table.from_batches(
            [pa.record_batch(piece.flatten(), schema=schema) for piece in pieces]
        )


def _first_rows(pieces: list[Any], kind: Any) -> Any:
    return pa.chunked_array(pieces, kind)[:_SAMPLE].combine_chunks()


def _repeating(array: Any, path: str = "") -> Iterator[str]:
    """Parquet's names for the columns that a dictionary may shrink.

    pyarrow would try one on every column, which takes most of its time where values are unique.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        yield path[1:]
    elif isinstance(kind, pa.BaseExtensionType):
        yield from _repeating(array.storage, path)
    elif pa.types.is_struct(kind):
        for field, values in zip(kind, array.flatten(), strict=True):
            yield from _repeating(values, f"{path}.{field.name}")
    elif pa.types.is_map(kind):
        yield from (f"{path[1:]}.key_value.{part}" for part in ("key", "value"))
    elif pa.types.is_nested(kind):
        yield from _repeating(array.flatten(), f"{path}.list.element")
    elif (
        pa.types.is_decimal(kind)
        or pa.types.is_float16(kind)
        or not _is_mostly_unique(array[:_SAMPLE].drop_null())
    ):
        yield path[1:]


def _is_mostly_unique(sample: Any) -> bool:
    return len(sample) > _SAMPLE // 8 and len(sample.unique()) > 0.9 * len(sample)
