"""Writing rows to Parquet files whose columns keep their types, and only grow in number."""

import base64
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from aiodata._checks import check_choice, require
from aiodata._elements.columns import Items
from aiodata._elements.size import row_nbytes
from aiodata._formats.encoding import Encoder, Encoding
from aiodata._formats.format import Misfit
from aiodata._formats.parquet.arrow_sources import restored_type
from aiodata._formats.parquet.arrow_types import (
    Array,
    ColumnMisfit,
    Fit,
    Type,
    cast,
    common_type,
    in_column,
    storable,
)
from aiodata._formats.parquet.arrow_values import to_struct
from aiodata._formats.parquet.hive import RECORDED, Partition
from aiodata.errors import InvalidArgumentError, StateError

_ROW_GROUP_BYTES = 16 << 20
_MOST_ROW_GROUPS = 4  # in memory, for all open files together
_SAMPLE = 4096  # values of a column
_MOST_PIECES = 64  # of a row group, since each costs memory for every column


class ParquetEncoding(Encoding):
    """The types of all open files. A column's type may widen until a row group of it is written.

    `source_types` gives the types of the columns of the Parquet that the rows were read from.
    """

    suffix = ".parquet"

    def __init__(
        self,
        compression: object,
        declared: Any,
        partition_by: tuple[str, ...],
        source_types: Callable[[], Mapping[str, Any]],
    ) -> None:
        self.codec = str(compression or "snappy").lower()
        check_choice("compression", self.codec, "snappy", "gzip", "zstd", "brotli", "lz4", "none")
        valid = declared is None or isinstance(declared, pa.Schema)
        require(valid, f"schema must be a pyarrow.Schema, not {declared!r:.80}")
        self.partition_by, self._source_types = partition_by, source_types
        self.type = pa.struct(field for field in declared or () if field.name not in partition_by)
        self.fit = Fit.SETTLED if declared is None else Fit.DECLARED
        self.metadata = dict(declared.metadata or ()) if declared is not None else {}
        self.files: list[_ParquetEncoder] = []
        self._settled = {field.name for field in self.type}
        self._adopted: str | None = None
        self._published = pa.struct([])  # the same, as a type

    def open(self, stream: BinaryIO, partition: Partition = Partition()) -> Encoder:  # noqa: B008
        if self.fit is Fit.SETTLED and self._source_types():
            self.fit = Fit.COPIED
        self.files.append(_ParquetEncoder(self, stream, partition))
        return self.files[-1]

    @property
    def schema(self) -> str | None:
        fields = {field.name: field for field in (*self._published, *self.type)}
        if (kind := pa.struct(fields.values())) == self._published:
            return self._adopted
        return base64.b64encode(pa.schema(kind).serialize()).decode()

    def adopt(self, schema: str | None) -> bool:
        if schema is None or schema == self._adopted:
            return True
        published = pa.struct(pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))))
        try:
            fields = {field.name: field for field in published}
            for own in self.type:
                fields[own.name] = self._agreed(own, fields.get(own.name))
            if self.fit is not Fit.DECLARED:
                self._become(pa.struct(fields.values()))
        except Misfit:
            if self.fit is Fit.DECLARED:
                message = f"the published files have {published}, and schema= {self.type}"
                raise StateError(message) from None
            return False
        self._adopted, self._published = schema, published
        self._settled |= _typed(published)
        return True

    def conformed(self, rows: Array) -> Array:
        """The rows with the types of the files, which are first widened for them if they may be."""
        kind = self.type
        if rows.type != kind:
            fields = {field.name: field for field in kind}
            for field in rows.type:
                with in_column(field.name):
                    if known := fields.get(field.name):
                        fit = self.fit if field.name in self._settled else Fit.OPEN
                        field = known.with_type(common_type(known.type, field.type, fit))
                    elif self.fit is Fit.DECLARED:
                        raise ColumnMisfit(f"the schema has only {list(fields)}")
                fields[field.name] = field
            kind = pa.struct(fields.values())
        rows = cast(rows, kind, self.fit)
        self._become(kind)
        return rows

    def settle(self) -> None:
        """Fix the types of the new columns by the rows in memory."""
        if len(self._settled) == self.type.num_fields:
            return
        pieces = [piece for file in self.files if file.type == self.type for piece in file.pieces]
        if pieces and (sources := self._source_types()):
            sources = {name: kind for name, kind in sources.items() if name not in self._settled}
            self._become(restored_type(pa.concat_arrays(pieces), sources))
        self._settled |= _typed(self.type)

    def _agreed(self, own: Any, published: Any) -> Any:
        """The field for a column that another run may have published too."""
        if published is None:
            return own
        kind = common_type(published.type, own.type, Fit.SETTLED)
        if own.name in self._settled and kind != common_type(own.type, kind, Fit.SETTLED):
            raise Misfit
        return published.with_type(kind)

    def _become(self, kind: Type) -> None:
        """A file that has a row group keeps its types. If any cast fails, nothing changes."""
        if kind != self.type:
            unbegun = [file for file in self.files if not file.has_begun]
            pieces = [[cast(piece, kind, self.fit) for piece in file.pieces] for file in unbegun]
            for file, its_pieces in zip(unbegun, pieces, strict=True):
                file.pieces, file.type = its_pieces, kind
            self.type = kind


class _ParquetEncoder(Encoder):
    """`size` counts the rows' bytes in memory."""

    def __init__(self, encoding: ParquetEncoding, stream: BinaryIO, partition: Partition) -> None:
        self._encoding, self._stream, self._partition = encoding, stream, partition
        self.type = encoding.type
        self.pieces: list[Array] = []  # of the next row group, as arrays of structs
        self.held = 0  # their bytes
        self._writer: Any = None

    @property
    def has_begun(self) -> bool:
        return self._writer is not None

    def write(self, rows: Items, limit: float) -> int:
        encoding, room = self._encoding, limit - self.size
        if room < len(rows) * (each := max(1, row_nbytes(rows))):
            rows = rows[: 1 + int(room // each)]  # so that few are converted twice
        try:
            piece = encoding.conformed(to_struct(rows, encoding.partition_by))
        except Misfit:
            if len(rows) == 1:
                raise
            return self.write(rows[: len(rows) // 2], limit)  # to find the row
        if self.type != encoding.type:
            return 0
        if (nbytes := piece.nbytes) >= room:
            piece = piece[: bisect_left(range(len(piece)), room, 1, key=lambda n: piece[:n].nbytes)]
            nbytes = piece.nbytes
        self.pieces.append(piece)
        self.size, self.held = self.size + nbytes, self.held + nbytes
        if self.held >= _ROW_GROUP_BYTES:
            self._flush()
        elif len(self.pieces) > _MOST_PIECES:
            self._join_small_pieces()
        while sum(file.held for file in encoding.files) >= _MOST_ROW_GROUPS * _ROW_GROUP_BYTES:
            max(encoding.files, key=lambda file: file.held)._flush()
        return len(piece)

    def finish(self) -> None:
        self._flush()
        self._writer.close()

    def close(self) -> None:
        self._encoding.files.remove(self)
        if self._writer is not None:
            with suppress(Exception):  # the file is being discarded, for an error that matters more
                self._writer.close()

    def _join_small_pieces(self) -> None:
        """The first is left alone while it has most of the rows, so that few are copied twice."""
        keep = int(2 * len(self.pieces[0]) > sum(map(len, self.pieces)))
        self.pieces[keep:] = [pa.concat_arrays(self.pieces[keep:])]

    def _flush(self) -> None:
        if not self.has_begun:
            self._encoding.settle()
            self._begin()
        pieces, self.pieces, self.held = self.pieces, [], 0
        kind, fit = storable(self.type), self._encoding.fit
        pieces = [piece if piece.type == kind else cast(piece, kind, fit) for piece in pieces]
        # Not by `from_struct_array`, which fails on a slice before pyarrow 23.
        if batches := [pa.record_batch(p.flatten(), schema=pa.schema(kind)) for p in pieces]:
            self._writer.write_table(pa.Table.from_batches(batches))

    def _begin(self) -> None:
        recorded = {RECORDED: self._partition.values} if self._partition.folder else {}
        fields = list(storable(self.type))  # given a struct, pyarrow 16 drops the metadata
        try:
            self._writer = pq.ParquetWriter(
                self._stream,
                pa.schema(fields, self._encoding.metadata | recorded or None),
                compression=self._encoding.codec,
                use_dictionary=list(_repeating(_first_rows(self.pieces, self.type))),
                write_page_checksum=True,
            )
        except pa.ArrowNotImplementedError as error:
            message = f"Parquet cannot hold these rows, so give it other types in schema=: {error}"
            raise InvalidArgumentError(message) from None


def _typed(kind: Type) -> set[str]:
    """The columns that have had a value."""
    return {field.name for field in kind if not pa.types.is_null(field.type)}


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
