"""One open Parquet file."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import import_extra, require
from aiodata._elements.arrow import is_type, lacks_null, to_column
from aiodata._formats.parquet.fetcher import Fetcher
from aiodata._io.compression import compression_by_content
from aiodata.errors import AiodataError, DataLossError, InvalidArgumentError

_SCANNED_ROWS = 1 << 13
_WIDTHS = {"BOOLEAN": 1, "INT32": 4, "FLOAT": 4, "INT64": 8, "DOUBLE": 8, "INT96": 8}
_MOST_EXCESS = 16  # how many times too large a block is, if every row has the longest entry
_PROBED_BYTES = 1 << 12
_PARSED_GROWTH = 10  # about how many times larger a footer is in memory
_TAIL_BYTES = 8  # the footer's length, and the magic number
_LARGEST_FOOTER = 2**31 - 1  # pyarrow's default limits refuse some wide tables
_LAST_MICROSECOND = 2**63 // 1000  # that nanoseconds since 1970 can count


class Footer:
    """What holds for a whole file, so that the readers of its row groups can share it."""

    def __init__(self, metadata: Any) -> None:
        self.metadata = metadata
        self.groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
        self.group_rows: list[int] = [group.num_rows for group in self.groups]
        self.group_bytes: list[int] = [group.total_byte_size for group in self.groups]
        self.largest_group = max(self.group_bytes, default=0)
        self.nbytes = _PARSED_GROWTH * metadata.serialized_size
        self.columns: dict[str, tuple[str, bool]] = {}  # the unit of its times, and if it has nulls
        # The stored bytes for each value, of leaves whose dictionary hid nothing. Later chunks of
        # about that size are not looked into, since that decodes their dictionary twice.
        self.unrepeated: dict[int, int] = {}


class ParquetReader:
    """Gives each column one dtype for the whole file, so that none changes between blocks."""

    def __init__(self, fetcher: Fetcher, path: str, footer: Footer | None = None) -> None:
        self._pa = import_extra("pyarrow", "reading Parquet")
        self._pq = import_extra("pyarrow.parquet", "reading Parquet")
        self._path, self._fetcher = path, fetcher
        with self._explaining("the footer"):
            self.footer = footer or Footer(self._read_footer())
            self._metadata = self.footer.metadata
            self._by_unit = {"ns": self._open("ns")}
            self._schema = self._by_unit["ns"].schema_arrow
        self.names: list[str] = self._schema.names
        self._groups, self.group_rows = self.footer.groups, self.footer.group_rows
        # Parquet stores a nested column as several flat ones, its leaves.
        self.leaves: dict[str, list[int]] = {name: [] for name in self.names}
        for leaf, (name, *_) in enumerate(self._by_unit["ns"].column_paths):
            self.leaves[name].append(leaf)
        self._units: dict[str, str] = {}
        self._has_nulls: dict[str, bool] = {}

    @property
    def untyped(self) -> list[str]:
        """The columns of Arrow's null type."""
        return [field.name for field in self._schema if is_type(field.type, "null")]

    def select(self, names: Sequence[str]) -> None:
        """Choose the columns that `blocks` gives."""
        for name in names:
            require(self.names.count(name) == 1, f"{self._path} has several columns named {name!r}")
            if name not in (columns := self.footer.columns):
                with self._explaining(f"column {name!r}"):
                    unit = "us" if self._has_far_dates(name) else "ns"
                    columns[name] = unit, self._needs_none(name)
            self._units[name], self._has_nulls[name] = columns[name]

    def types(self, names: Sequence[str]) -> dict[str, Any]:
        """Arrow's types of these columns, but for the integers that keep their width in numpy."""
        return {
            field.name: field.type
            for field in self._schema
            if field.name in names
            and (self._has_nulls.get(field.name, True) or not self._pa.types.is_integer(field.type))
        }

    def group_bytes(self, group: int) -> int:
        """The uncompressed size of the chosen columns."""
        return sum(chunk.total_uncompressed_size for chunk in self._chunks(group, *self._units))

    def fetch_if_small(self, group: int) -> bool:
        """If it does, then `start` and `blocks` will not wait for the server."""
        return self._fetcher.fetch_if_small(list(map(_span, self._chunks(group, *self._units))))

    def start(self, group: int) -> int:
        """Prepare for a row group's `blocks`. Give about how many bytes they have, once decoded."""
        self._fetcher.expect(map(_span, self._chunks(group, *self._units)))
        total = 0
        for name in self._units:
            for leaf, chunk in zip(self.leaves[name], self._chunks(group, name), strict=True):
                with self._explaining(f"row {sum(self.group_rows[:group]) + 1}, column {name!r}"):
                    decoded = chunk.num_values * self._value_bytes(group, leaf, chunk)
                total += max(decoded, chunk.total_uncompressed_size)
        return total

    def blocks(self, group: int, rows: int, first_row: int) -> Iterator[dict[str, NDArray[Any]]]:
        """The columns of a row group, `rows` at a time. Errors count from its `first_row`."""
        columns = {
            name: self._arrays(name, unit, group, rows) for name, unit in self._units.items()
        }
        for start in range(0, self.group_rows[group], rows):
            block, count = {}, min(rows, self.group_rows[group] - start)
            for name, arrays in columns.items():
                with self._explaining(f"row {first_row + start + 1}, column {name!r}"):
                    if len(array := next(arrays, ())) != count:
                        raise ValueError("it has fewer rows than the footer says")
                    block[name] = to_column(array, self._has_nulls[name])
            yield block

    def _value_bytes(self, group: int, leaf: int, chunk: Any) -> int:
        """The size of a value in memory. In the file, a dictionary's index may stand for it."""
        if chunk.physical_type != "BYTE_ARRAY":
            return _WIDTHS.get(chunk.physical_type) or int(
                self._metadata.schema.column(leaf).length
            )
        stored = chunk.total_uncompressed_size // max(1, chunk.num_values)
        unrepeated = self.footer.unrepeated
        if not chunk.has_dictionary_page or 2 * stored > unrepeated.get(leaf, math.inf):
            return 0
        with self._fetcher.looking_ahead():
            lengths = self._dictionary_lengths(group, leaf, _PROBED_BYTES // (stored + 8) + 1)
        size = max(int(lengths.mean()), int(lengths.max()) // _MOST_EXCESS)
        if size <= 2 * stored:
            unrepeated[leaf] = stored
        return size

    def _dictionary_lengths(self, group: int, leaf: int, rows: int) -> NDArray[Any]:
        """pyarrow gives the whole of a chunk's dictionary with the first rows that use it."""
        reader = self._open("us", read_dictionary=[leaf])
        for batch in reader.iter_batches(rows, [group], [leaf], use_threads=False):
            array = self._innermost(batch.column(0))
            if not is_type(array.type, "dictionary"):
                break
            if len(entries := array.dictionary.cast("large_binary")):
                return np.diff(np.frombuffer(entries.buffers()[1], np.int64, len(entries) + 1))
        return np.zeros(1)

    def _innermost(self, array: Any) -> Any:
        """The values of a column of which one leaf was read."""
        array = getattr(array, "storage", array)
        if is_type(array.type, "struct"):
            return self._innermost(array.field(0))
        if is_type(array.type, "nested"):
            return self._innermost(array.values)
        return array

    def _read_footer(self) -> Any:
        """pyarrow would fetch 64 KiB for it, which may be more than all the columns."""
        size, fetch = self._fetcher.size, self._fetcher.fetch
        tail = fetch(range(max(0, size - _TAIL_BYTES), size))
        require(
            tail[4:] != b"PARE", f"{self._path} is encrypted: read it with pyarrow and its keys"
        )
        start = size - _TAIL_BYTES - int.from_bytes(tail[:4], "little")
        if tail[4:] != b"PAR1" or start < 0:
            if compression := compression_by_content(fetch(range(min(size, 64)))):
                message = f"Parquet cannot be read from inside {compression}: unpack the file"
                raise DataLossError(message, self._path)
            raise ValueError("it does not end as Parquet files do")
        return self._pq.ParquetFile(
            self._pa.BufferReader(fetch(range(start, size - _TAIL_BYTES)) + tail),
            thrift_string_size_limit=_LARGEST_FOOTER,
            thrift_container_size_limit=_LARGEST_FOOTER,
        ).metadata

    def _open(self, int96_unit: str, read_dictionary: list[int] | None = None) -> Any:
        # A chunk that one request fetches whole would only be copied into a buffer.
        is_buffered = self.footer.largest_group > self._fetcher.request_bytes
        return self._pq.ParquetFile(
            self._fetcher,
            metadata=self._metadata,
            buffer_size=self._fetcher.request_bytes if is_buffered else 0,
            pre_buffer=False,
            read_dictionary=read_dictionary,
            coerce_int96_timestamp_unit=int96_unit,
            page_checksum_verification=True,
        ).reader

    def _chunks(self, group: int, *names: str) -> list[Any]:
        return [self._groups[group].column(leaf) for name in names for leaf in self.leaves[name]]

    def _arrays(
        self, name: str, unit: str, group: int, rows: int, leaf: int | None = None
    ) -> Iterator[Any]:
        leaves = self.leaves[name] if leaf is None else [leaf]
        if unit not in self._by_unit:
            self._by_unit[unit] = self._open(unit)
        for batch in self._by_unit[unit].iter_batches(rows, [group], leaves, use_threads=False):
            yield batch.column(0)

    def _scan(self, name: str, leaf: int) -> Iterator[Any]:
        """All of one leaf, for what the footer does not tell."""
        for index, group in enumerate(self._groups):
            if group.num_rows:
                self._fetcher.keep(_span(group.column(leaf)))
                yield from self._arrays(name, "us", index, _SCANNED_ROWS, leaf)

    def _needs_none(self, name: str) -> bool:
        if not lacks_null((field := self._schema.field(name)).type) or not field.nullable:
            return False
        [leaf] = self.leaves[name]
        statistics = [group.column(leaf).statistics for group in self._groups if group.num_rows]
        if all(entry is not None and entry.has_null_count for entry in statistics):
            return any(entry.null_count for entry in statistics)
        return any(array.null_count for array in self._scan(name, leaf))

    def _has_far_dates(self, name: str) -> bool:
        """Whether it has an INT96 time outside the years 1678 to 2261, which nanoseconds span."""
        for leaf in self.leaves[name]:
            if self._metadata.schema.column(leaf).physical_type == "INT96":
                for array in self._scan(name, leaf):
                    times = to_column(self._innermost(array).drop_null()).view(np.int64)
                    if (abs(times) >= _LAST_MICROSECOND).any():
                        return True
        return False

    @contextmanager
    def _explaining(self, place: str) -> Iterator[None]:
        try:
            yield
        except (AiodataError, MemoryError):
            raise
        except NotImplementedError as error:
            message = f"{self._path}: {place} is of a kind that cannot be read ({error})"
            raise InvalidArgumentError(message) from None
        except (self._pa.ArrowException, ValueError, OSError) as error:
            if error is self._fetcher.failure:
                raise
            message = f"{place}: truncated, damaged or not Parquet ({error})"
            raise DataLossError(message, self._path) from None


def _span(chunk: Any) -> range:
    """Where a column chunk lies in the file."""
    start = min(chunk.data_page_offset, chunk.dictionary_page_offset or chunk.data_page_offset)
    return range(start, start + chunk.total_compressed_size)
