"""Datasets of the records in files.

`files` is a path or an fsspec URL, a folder or a glob (read in sorted order), `part-{000..099}`,
`name@N` (the N files `name-00000-of-0000N`), a list of those, or a dataset of paths. Every reader
takes these options:

- `num_parallel_reads`: how many files are read at once, a record from each in turn.
- `deterministic=False`: files that are ready go first.
- `compression`: `"gzip"`, `"zlib"`, `"zstd"`, `"bz2"`, `"xz"`, `None`, or `"auto"` (by suffix).
- `storage_options`: passed to fsspec, for URLs.
- `retry`: a `Retry`. After a failure, the file is opened again where it stopped.
- `with_keys=True`: give `(key, record)`, where the key is `path:index`.
- `name`: the stage's label in errors and statistics.

Files are looked up when the reader is called, and a pattern that matches nothing is an
`InvalidArgumentError`.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack

import numpy as np
from numpy.typing import DTypeLike

from aiodata._checks import AUTOTUNE, check_tunable, on_by_default
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry, check_retry
from aiodata._core.concurrency.machine import usable_cpus
from aiodata._core.plan.node import Node
from aiodata._elements.spec import SCALAR_OBJECT, TensorSpec
from aiodata._formats.codec import Codec
from aiodata._formats.csv.codec import CsvPerFile
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.schema import MAX_RECORD_BYTES
from aiodata._formats.fixed_length import FixedLength
from aiodata._formats.lines import JsonLines, TextLines
from aiodata._formats.lmdb import Lmdb
from aiodata._formats.parquet import Parquet
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import TFRecord
from aiodata._io.file import File, check_compression
from aiodata._operators.sources.files import checked_path
from aiodata._operators.sources.memory import Elements
from aiodata._operators.sources.retried_file import RetriedFile
from aiodata._operators.stages.interleave import DEFAULT_CYCLE_LENGTH, Read
from aiodata._typing import ReaderOptions
from aiodata.dataset import Dataset

__all__ = [
    "read_csv",
    "read_fixed_length_records",
    "read_jsonl",
    "read_lmdb",
    "read_parquet",
    "read_tar",
    "read_text_lines",
    "read_tfrecord",
]

_LONGEST_LINE = 64 << 20
_LARGEST_RECORD = 1 << 30


class _Options(ReaderOptions, total=False):
    with_keys: bool


def read_tfrecord(
    files: Any,
    *,
    on_corrupt: Literal["raise", "skip"] = "raise",
    max_record_bytes: int = _LARGEST_RECORD,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    """Read the records of TFRecord files as `bytes`, and verify their checksums.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        on_corrupt: With `"skip"`, damaged records are skipped and counted.
        max_record_bytes: A larger record counts as damage. The default is 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, after the good records of a damaged file.

    Examples:
        >>> import asyncio
        >>> paths = asyncio.run(Dataset.from_iterable([b"a", b"b"]).write_tfrecord("train.gz"))
        >>> list(ad.read_tfrecord(paths))
        [b'a', b'b']
    """
    codec = TFRecord(on_corrupt, max_record_bytes)
    return _Reading("read_tfrecord", files, **options).using(codec, SCALAR_OBJECT)


def read_text_lines(
    files: Any,
    *,
    encoding: str = "utf-8",
    max_line_bytes: int = _LONGEST_LINE,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    r"""Read each line of text files as a `str`, without its line ending.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        encoding: That of the files.
        max_line_bytes: The limit on the size of a line, by default 64 MiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, for a line that is too long or is not in `encoding`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> list(ad.read_text_lines("poem.txt"))
        ['to be', 'or not']
    """
    codec = TextLines(encoding, max_line_bytes)
    return _Reading("read_text_lines", files, **options).using(codec, SCALAR_OBJECT)


def read_jsonl(
    files: Any,
    *,
    encoding: str = "utf-8",
    max_line_bytes: int = _LONGEST_LINE,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    r"""Read the JSON value on each line that is not blank.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        encoding: That of the files.
        max_line_bytes: The limit on the size of a line, by default 64 MiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, for a line that is not JSON, is too long or is not in `encoding`.

    Examples:
        >>> with open("events.jsonl", "w") as file:
        ...     print('{"id": 1}', '{"id": 2}', sep="\n", file=file)
        >>> list(ad.read_jsonl("events.jsonl"))
        [{'id': 1}, {'id': 2}]
    """
    return _Reading("read_jsonl", files, **options).using(JsonLines(encoding, max_line_bytes))


def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    max_record_bytes: int = _LARGEST_RECORD,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    """Read binary files whose records all have one size, and give each as `bytes`.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        record_bytes: The size of a record.
        header_bytes: How many bytes to skip at the start of each file.
        footer_bytes: How many bytes to skip at the end of each file.
        max_record_bytes: The limit on `record_bytes`, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, if a file does not hold a whole number of records.

    Examples:
        >>> with open("records.bin", "w") as file:
        ...     print("#aabb", end="", file=file)
        >>> list(ad.read_fixed_length_records("records.bin", 2, header_bytes=1))
        [b'aa', b'bb']
    """
    codec = FixedLength(record_bytes, header_bytes, footer_bytes, max_record_bytes)
    return _Reading("read_fixed_length_records", files, **options).using(codec, SCALAR_OBJECT)


def read_csv(
    files: Any,
    *,
    columns: Sequence[str | int] | None = None,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | Mapping[str, Any] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str | Sequence[str] = "",
    header: bool = True,
    comment: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    decimal: str = ".",
    thousands: str | None = None,
    trim_spaces: bool | None = None,
    ignore_errors: bool = False,
    default_float_type: DTypeLike = np.float32,
    num_rows_for_inference: int | None = 100,
    num_parallel_parser_calls: int = 1,
    max_record_bytes: int = MAX_RECORD_BYTES,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    r"""Read each row of CSV files as a dict by column. It needs pyarrow.

    Names come from the header and types from the first rows, which are read when this is called. If
    the paths are known only as the pipeline runs, each file is typed by its own rows, and files
    that disagree are an error.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        columns: The columns to read, by name or index. They keep the file's order.
        column_names: The names of all columns, in place of the header's.
        column_defaults: A list for the columns that are read, or a dict for some. Each entry sets
            its column's type: it is the value for empty cells, or a dtype if there may be none.
        field_delim: What separates the cells. By default it is the comma, or the semicolon, tab or
            bar that the first rows plainly use.
        use_quote_delim: Whether double quotes enclose a cell. With `False` they are ordinary text.
        na_value: A marker, such as `"NA"`, or a list of them, that counts as an empty cell.
        header: Whether each file starts with the names. `False` needs `column_names`.
        comment: Lines that start with this are skipped.
        encoding: That of the files.
        skip_rows: How many lines to skip at the start of each file. A plain title above the header
            is skipped without it.
        decimal: The decimal mark of numbers.
        thousands: The mark between groups of digits.
        trim_spaces: Whether to remove the spaces around cells. By default it does so if the first
            row has a space after every delimiter.
        ignore_errors: Skip and count the rows that do not fit.
        default_float_type: The dtype of the columns that are found to hold floats.
        num_rows_for_inference: How many cells that are not empty decide a column's type, or `None`
            for all.
        num_parallel_parser_calls: How many threads parse, or `AUTOTUNE`.
        max_record_bytes: The limit on the size of a row, by default 16 MiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        InvalidArgumentError: The delimiter or the title is in doubt, and the message names the
            argument to pass. When read, if a cell does not fit its column.
        DataLossError: When read, after the good rows of a damaged file.

    Examples:
        >>> with open("sales.csv", "w") as file:
        ...     print("city,units", "Oslo,3", "Lima,", sep="\n", file=file)
        >>> list(ad.read_csv("sales.csv").batch(2))
        [{'city': array(['Oslo', 'Lima'], dtype=object), 'units': array([3, 0])}]
    """
    check_tunable("num_parallel_parser_calls", num_parallel_parser_calls)
    tuned = num_parallel_parser_calls == AUTOTUNE
    threads = min(max(1, usable_cpus() - 1), 4) if tuned else num_parallel_parser_calls or 1
    dialect = Dialect(
        "," if field_delim is None else field_delim,
        use_quote_delim,
        na_value,
        header,
        comment,
        encoding,
        skip_rows,
        decimal,
        thousands,
        trim_spaces,
    )

    typing = CsvPerFile(
        dialect,
        columns,
        ignore_errors,
        column_names,
        column_defaults,
        np.dtype(default_float_type),
        num_rows_for_inference,
        max_record_bytes,
        threads,
        delimiter_given=field_delim is not None,
    )
    reading = _Reading("read_csv", files, **options)
    if not (known := reading.known_files()):
        return reading.using(typing)
    codec = typing.codec_for(*known)
    types = {c.name: object if c.type in ("str", "bytes") else c.type for c in codec.schema.columns}
    return reading.using(codec, {name: TensorSpec((), dtype) for name, dtype in types.items()})


def read_parquet(
    files: Any,
    *,
    columns: Sequence[str] | None = None,
    max_record_bytes: int = _LARGEST_RECORD,
    hive_partitioning: bool | Mapping[str, type] = True,
    **options: Unpack[_Options],
) -> Dataset[Any]:
    """Read each row of Parquet files as a dict by column. It needs pyarrow.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        columns: The columns to read, in this order. Only their bytes are fetched.
        max_record_bytes: The limit on the mean size of a row in each row group, by default 1 GiB.
        hive_partitioning: Whether folders such as `year=2024` add columns. A dict gives some of
            them the type `int`, `float` or `str`.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        InvalidArgumentError: When read, if a column is missing or of a kind that cannot be read.
        DataLossError: When read, after the good rows of a damaged file.

    Examples:
        >>> import pyarrow as pa, pyarrow.parquet as pq
        >>> pq.write_to_dataset(pa.table({"user": ["ada"], "city": ["Oslo"]}), "events", ["city"])
        >>> list(ad.read_parquet("events"))
        [{'user': 'ada', 'city': 'Oslo'}]
    """
    reading = _Reading("read_parquet", files, **options)
    codec = Parquet(columns, max_record_bytes, hive_partitioning=hive_partitioning)
    return reading.using(codec.for_files(reading.known_files()))


def read_lmdb(
    files: Any, *, max_record_bytes: int = _LARGEST_RECORD, **options: Unpack[_Options]
) -> Dataset[Any]:
    """Read the `(key, value)` pairs of LMDB databases, in key order. It needs lmdb.

    Args:
        files: Local, uncompressed LMDB folders or files, named as for any reader.
        max_record_bytes: The limit on the size of a record, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        InvalidArgumentError: When read, for a URL, or a database that this program has open.
        DataLossError: When read, for a damaged database or a record over the limit.

    Examples:
        >>> import lmdb
        >>> with lmdb.open("pets") as database, database.begin(write=True) as transaction:
        ...     stored = transaction.put(b"cat", b"meow")
        >>> list(ad.read_lmdb("pets"))
        [(b'cat', b'meow')]
    """
    spec = (SCALAR_OBJECT, SCALAR_OBJECT)
    return _Reading("read_lmdb", files, **options).using(Lmdb(max_record_bytes), spec)


def read_tar(
    files: Any, *, max_record_bytes: int = _LARGEST_RECORD, **options: Unpack[_Options]
) -> Dataset[Any]:
    """Read tar archives as WebDataset samples.

    Neighbouring files whose names agree up to the first dot make a sample: `a/1.jpg` and `a/1.cls`
    give `{"__key__": "a/1", "jpg": ..., "cls": ...}`, with each file's bytes.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        max_record_bytes: The limit on the size of a sample, by default 1 GiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, after the good samples of a damaged archive.

    Examples:
        >>> import asyncio
        >>> samples = Dataset.from_iterable([{"__key__": "a/1", "cls": b"7"}])
        >>> paths = asyncio.run(samples.write(ad.FileSink("shards", "tar")))
        >>> list(ad.read_tar("shards/*.tar"))
        [{'__key__': 'a/1', 'cls': b'7'}]
    """
    return _Reading("read_tar", files, **options).using(Tar(max_record_bytes))


class _Reading:
    """The part of a reader that is the same for every format."""

    def __init__(
        self,
        reader: str,
        files: Any,
        *,
        num_parallel_reads: int | None = None,
        deterministic: bool | None = None,
        compression: str | None = "auto",
        storage_options: Mapping[str, Any] | None = None,
        retry: Retry | None = None,
        with_keys: bool = False,
        name: str | None = None,
        **unknown: Any,
    ) -> None:
        if unknown:
            raise TypeError(
                f"{reader}() got an unexpected keyword argument {next(iter(unknown))!r}"
            )
        check_tunable("num_parallel_reads", num_parallel_reads)
        check_retry(retry)
        if not isinstance(files, Dataset):
            files = Dataset.list_files(files, shuffle=False, storage_options=storage_options)
        self._reader = reader
        self._paths: Dataset[Any] = files
        self._reads = DEFAULT_CYCLE_LENGTH if num_parallel_reads == AUTOTUNE else num_parallel_reads
        self._sloppy = not on_by_default(deterministic)
        self._compression = check_compression(compression)
        self._storage_options = storage_options
        self._retry, self._with_keys, self._name = retry, with_keys, name or reader

    def _known_paths(self) -> Sequence[Any]:
        """All that the dataset of paths draws from, where that shows without running it."""
        source, *stages = self._paths._node.walk()
        if isinstance(source, Elements) and all(map(_keeps_paths, stages)):
            return source.elements
        return ()

    def known_files(self) -> list[File]:
        files = list(map(self._file, self._known_paths()))
        if self._retry is None:
            return files
        return [RetriedFile.of(file, self._retry) for file in files]

    def using(self, codec: Codec, spec: Any = None) -> Dataset[Any]:
        reads = self._reads or 1
        # The next file is opened ahead, unless that would read ahead in a user's iterator.
        ahead = int(bool(self._known_paths()) and self._paths.cardinality() not in range(reads + 1))
        if not self._sloppy and any(node.traits.waits for node in self._paths._node.walk()):
            reads, ahead = 1, reads - 1  # taking turns would hold a file's rows for the next file
        node = Read(
            self._paths._node,
            UserFunction(lambda path: path, "files"),
            as_node=lambda node: node,
            cycle_length=reads,
            num_parallel_calls=reads + ahead if reads + ahead > 1 else None,
            prefetch_input_elements=ahead,
            sloppy=self._sloppy,
            seed=None,
            reader=self._reader,
            codec=codec,
            with_keys=self._with_keys,
            compression=self._compression,
            storage_options=self._storage_options,
            retry=self._retry,
            record_spec=(SCALAR_OBJECT, spec) if spec and self._with_keys else spec,
            name=self._name,
        )
        return self._paths._then(node)

    def _file(self, path: Any) -> File:
        return File(checked_path(path), self._compression, self._storage_options)


def _keeps_paths(stage: Node) -> bool:
    """Whether it may give any path of its input, and no other. A filter may be weeding some out."""
    return stage.traits.keeps_elements and not stage.traits.filters
