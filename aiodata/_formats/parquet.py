"""Parquet files, as columns."""

import io
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import check_integer, import_extra, require
from aiodata._formats.codec import Block, Place
from aiodata._formats.io.compression import compression_by_content
from aiodata._formats.io.file import File
from aiodata.errors import DataLossError

_BLOCK_ROWS = 1 << 13


def _pyarrow(module: str = "pyarrow") -> Any:
    return import_extra(module, "reading Parquet")


@dataclass(frozen=True)
class Parquet:
    """An offset is a count of rows.

    A null is NaN among floats and None among objects. A column of integers or booleans that has
    a null anywhere in its file is one of objects, since floats would round long ids. A list is an
    array in a column of objects, and a list of fixed size is one more dimension.
    """

    free = ("max_record_bytes", "block_bytes")

    columns: Sequence[str] | None = None
    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        check_integer("max_record_bytes", self.max_record_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)
        if self.columns is not None:
            names = (self.columns,) if isinstance(self.columns, str) else tuple(self.columns)
            valid = names and all(isinstance(name, str) for name in names)
            require(
                valid and len(set(names)) == len(names),
                f"columns must be distinct names, not {self.columns!r}",
            )
            object.__setattr__(self, "columns", tuple(map(str, names)))

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        pa = _pyarrow()
        row = start.offset
        # A name like "x.parquet.gzip" tells of the compression inside the file.
        with replace(file, compression=None).open() as stream:
            if compression := compression_by_content(stream.peek()):
                message = f"Parquet cannot be read from inside {compression}: unpack the file"
                raise DataLossError(message, file.path)
            try:
                for columns in self._columns(stream, file.path, row):
                    yield Block(Place(row, row), columns)
                    row += len(next(iter(columns.values())))
            except (pa.ArrowInvalid, OSError) as error:
                # pyarrow reports damage as a bare OSError too, but with no error number.
                if isinstance(error, OSError) and (type(error) is not OSError or error.errno):
                    raise
                message = f"row {row + 1}: truncated, damaged or not Parquet ({error})"
                raise DataLossError(message, file.path) from None

    def _columns(
        self, stream: io.BufferedReader, path: str, start: int
    ) -> Iterator[dict[str, NDArray[Any]]]:
        table = _pyarrow("pyarrow.parquet").ParquetFile(
            stream, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
        )
        present = table.schema_arrow.names
        names = list(self.columns or present)
        for name in names:
            require(name in present, f"{path} has no column {name!r}, only {present}")
            require(present.count(name) == 1, f"{path} has several columns named {name!r}")
        as_objects = {name: _needs_objects(table, name) for name in names}
        for index in range(table.num_row_groups if names else 0):
            group = table.metadata.row_group(index)
            if start >= group.num_rows:
                start -= group.num_rows
                continue
            rows = self._block_rows(group, path)
            for batch in table.iter_batches(rows, [index], names, use_threads=False):
                batch, start = batch.slice(min(start, len(batch))), max(start - len(batch), 0)
                if len(batch):
                    yield {name: _to_numpy(batch[name], as_objects[name]) for name in names}

    def _block_rows(self, group: Any, path: str) -> int:
        row_bytes: int = group.total_byte_size // group.num_rows
        if row_bytes > self.max_record_bytes:
            limit = f"max_record_bytes={self.max_record_bytes}"
            raise DataLossError(f"rows of about {row_bytes} bytes are larger than {limit}", path)
        return min(self.block_bytes // (row_bytes + 1) + 1, _BLOCK_ROWS)


def _needs_objects(table: Any, name: str) -> bool:
    """Decide for the whole file, so that a column's dtype does not change between blocks."""
    types = _pyarrow().types
    column = table.schema_arrow.field(name)
    kind = column.type
    while types.is_fixed_size_list(kind) or types.is_dictionary(kind):
        kind = kind.value_type
    if not (types.is_integer(kind) or types.is_boolean(kind)):
        return False
    paths = [leaf.path for leaf in table.schema]
    index = paths.index(name) if name in paths else None
    if index is None:
        index = next(i for i, path in enumerate(paths) if path.startswith(f"{name}."))
    if table.schema.column(index).max_definition_level == 0:
        return False
    groups = map(table.metadata.row_group, range(table.num_row_groups))
    statistics = [group.column(index).statistics for group in groups if group.num_rows]
    if all(entry is not None and entry.has_null_count for entry in statistics):
        return any(entry.null_count for entry in statistics)
    batches = table.iter_batches(_BLOCK_ROWS, columns=[name], use_threads=False)
    return any(_has_null(batch[name]) for batch in batches)


def _has_null(array: Any) -> bool:
    nested = _pyarrow().types.is_fixed_size_list(array.type)
    return bool(array.null_count) or (nested and _has_null(array.flatten()))


def _to_numpy(array: Any, as_objects: bool) -> NDArray[Any]:
    pa = _pyarrow()
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _to_numpy(array.dictionary_decode(), as_objects)
    if isinstance(kind, pa.BaseExtensionType):
        return _to_numpy(array.storage, as_objects)
    if pa.types.is_fixed_size_list(kind):
        size = kind.list_size
        items = _to_numpy(array.values.slice(array.offset * size, len(array) * size), as_objects)
        return items.reshape(len(array), size, *items.shape[1:])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return np.fromiter(_lists(array), object, len(array))
    exact = pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    if as_objects or pa.types.is_nested(kind) or (exact and array.null_count):
        return np.fromiter(array.to_pylist(), object, len(array))
    values: NDArray[Any] = array.to_numpy(zero_copy_only=False, writable=True)
    return values


def _lists(array: Any) -> list[NDArray[Any] | None]:
    offsets = array.offsets.to_numpy()
    items = array.values.slice(offsets[0], offsets[-1] - offsets[0])
    spans = pairwise((offsets - offsets[0]).tolist())
    if _has_null(items):  # A null changes the dtype of its own list and of no other.
        lists = [_to_numpy(items[start:end], False) for start, end in spans]
    else:
        values = _to_numpy(items, False)
        lists = [values[start:end] for start, end in spans]
    valid = array.is_valid().to_pylist()
    return [row if is_valid else None for row, is_valid in zip(lists, valid, strict=True)]
