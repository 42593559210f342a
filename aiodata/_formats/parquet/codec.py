"""The format: which columns, and how many rows at a time."""

import json
import sys
from collections.abc import Generator, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from typing import Any

from aiodata._checks import check_integer, require
from aiodata._elements.arrow import pyarrow, to_column
from aiodata._formats.format import Block, Format, Place
from aiodata._formats.parquet.fetcher import Fetcher
from aiodata._formats.parquet.hive import RECORDED, Key, partition_keys
from aiodata._formats.parquet.reader import ParquetReader
from aiodata._formats.parquet.table import columns_in, schemas_of
from aiodata._io.file import File
from aiodata._io.known import Notes
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError, InvalidArgumentError

_BLOCK_ROWS = 1 << 13
_BLOCKS_IN_A_SMALL_GROUP = 4


@dataclass(frozen=True)
class Parquet(Format):
    """An offset is a count of rows. No block crosses from one row group into the next."""

    free = ("max_record_bytes", "block_bytes", "keys", "first_file", "schemas")

    columns: Sequence[str] | None = None
    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20
    hive_partitioning: bool | Mapping[str, type] = True
    keys: tuple[Key, ...] | None = None  # `None` if each file is to go by its own path
    first_file: File | None = None
    schemas: tuple[bytes, ...] = ()  # of the sinks that wrote the files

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
        hive = self.hive_partitioning
        require(
            isinstance(hive, bool)
            or (isinstance(hive, Mapping) and all(k in (int, float, str) for k in hive.values())),
            f"hive_partitioning must be a bool, or a dict of int, float or str, not {hive!r}",
        )

    def for_files(self, files: Sequence[File]) -> "Parquet":
        """This format with one set of columns for all of these files."""
        if not files:
            return self
        keys, schemas = self._keys_of(files), schemas_of(files)
        return replace(self, keys=keys, first_file=files[0], schemas=schemas)

    def column_types(self) -> dict[str, Any]:
        """The Arrow types of the first file's columns, if the files are known."""
        if self.first_file is None:
            return {}
        with _opened(self.first_file) as reader:
            return reader.types(self.columns or reader.names)

    def sections(self, file: File) -> Sequence[tuple[int, int]]:
        with _opened(file) as reader:
            return list(zip(reader.group_rows, reader.footer.group_bytes, strict=True))

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        return self.read_until(file, start, sys.maxsize)

    def read_until(self, file: File, start: Place, stop: int) -> Generator[Block, None, None]:
        with _opened(file) as reader, _parsers(file) as pool:
            keys = self._keys_of([file]) if self.keys is None else self.keys
            partitions = {key.name: key for key in keys if key.name not in reader.names}
            table = columns_in(self.schemas)
            absent = {n: table[n] for n in table if n not in reader.leaves and n not in partitions}
            present = [*reader.names, *absent, *partitions]
            names = self.columns or present
            for name in self.columns or ():
                require(name in present, f"{file.path} has no column {name!r}, only {present}")
            recorded = self._recorded(reader)
            fixed = {
                n: key.value_in(file.path, recorded) for n, key in partitions.items() if n in names
            }
            absent |= (
                {name: table[name] for name in reader.untyped if name in table} if table else {}
            )
            fixed |= {
                n: to_column(pyarrow().nulls(1, absent[n]), True) for n in names if n in absent
            }
            reader.select([name for name in names if name not in fixed])
            types, end = reader.types(names) | absent, 0
            for group, size in enumerate(reader.group_rows if names else ()):
                first, end = end, end + size
                if end <= max(first, start.offset):
                    continue
                self._check_size(reader.group_bytes(group) // size, file.path)
                rows, blocks = self._blocks(reader, group, first, pool)
                for row, block in zip(range(first, end, rows), blocks, strict=True):
                    count, skip = min(rows, end - row), max(0, start.offset - row)
                    if skip < count:
                        block |= {name: value.repeat(count) for name, value in fixed.items()}
                        place = Place(row + skip, row + skip)
                        columns = {name: block[name][skip : stop - row] for name in names}
                        yield Block(place, columns, types=types)
                    if row + count >= stop:
                        return

    def _blocks(
        self, reader: ParquetReader, group: int, first_row: int, pool: Executor | None
    ) -> tuple[int, Iterator[dict[str, Any]]]:
        """How many rows a block has, and a row group's blocks."""
        if pool and reader.fetch_if_small(group):
            nbytes, blocks = pool.submit(self._start_and_decode, reader, group).result()
            if blocks:
                return _BLOCK_ROWS, iter(blocks)
        else:
            nbytes = reader.start(group)
        rows = min(self.block_bytes // (nbytes // reader.group_rows[group] + 1) + 1, _BLOCK_ROWS)
        return rows, reader.blocks(group, rows, first_row)

    def _start_and_decode(self, reader: ParquetReader, group: int) -> tuple[int, list[Any]]:
        """A row group's decoded size, and all of its blocks if it is small.

        A decoder that waits holds several copies of a page. A group that fails is left to be read
        in smaller blocks, which give the rows before the damage.
        """
        nbytes = reader.start(group)
        if nbytes <= _BLOCKS_IN_A_SMALL_GROUP * self.block_bytes:
            with suppress(DataLossError, InvalidArgumentError):
                return nbytes, list(reader.blocks(group, _BLOCK_ROWS, 0))
        return nbytes, []

    def _keys_of(self, files: Sequence[File]) -> tuple[Key, ...]:
        if (hive := self.hive_partitioning) is False:
            return ()
        return partition_keys([file.path for file in files], {} if hive is True else hive)

    def _recorded(self, reader: ParquetReader) -> dict[str, Any]:
        """The partition values that a sink has put in a file, unless the user chose their types."""
        values = json.loads((reader.footer.metadata.metadata or {}).get(RECORDED, "{}"))
        chosen = self.hive_partitioning if isinstance(self.hive_partitioning, Mapping) else ()
        return {name: value for name, value in values.items() if name not in chosen}

    def _check_size(self, row_bytes: int, path: str) -> None:
        if row_bytes > self.max_record_bytes:
            limit = f"max_record_bytes={self.max_record_bytes}"
            raise DataLossError(f"rows of about {row_bytes} bytes are larger than {limit}", path)


def _parsers(file: File) -> AbstractContextManager[Executor | None]:
    return file.known.notes.parsers.joined(pyarrow().cpu_count()) if file.known else nullcontext()


@contextmanager
def _opened(file: File) -> Iterator[ParquetReader]:
    # The stored bytes: a name like "x.parquet.gzip" tells of the compression inside the file.
    with file.open_ranges() as stream, Fetcher(stream, is_url(file.path)) as fetcher:
        notes = file.known.notes if file.known else Notes()
        reader = ParquetReader(fetcher, file.path, notes.get(file.location))
        notes.keep(file.location, reader.footer, reader.footer.nbytes)
        yield reader
