"""Readers of tables."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, overload

import numpy as np
from numpy.typing import DTypeLike

from aiodata._checks import AUTOTUNE, check_tunable
from aiodata._core.concurrency.machine import usable_cpus
from aiodata._elements.spec import TensorSpec
from aiodata._formats.csv.codec import CsvPerFile
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.schema import MAX_RECORD_BYTES, ROWS_FOR_INFERENCE
from aiodata._formats.parquet import Parquet
from aiodata._typing import ReaderOptions
from aiodata.dataset import Dataset
from aiodata.readers._reading import LARGEST_RECORD, KeyedOptions, Reading


class _Csv(ReaderOptions, total=False):
    columns: Sequence[str | int] | None
    column_names: Sequence[str] | None
    column_defaults: Sequence[Any] | Mapping[str, Any] | None
    field_delim: str | None
    use_quote_delim: bool
    na_value: str | Sequence[str]
    header: bool | None
    comment: str | None
    encoding: str
    skip_rows: int
    decimal: str
    thousands: str | None
    trim_spaces: bool | None
    ignore_errors: bool
    missing_as_zero: bool
    default_float_type: DTypeLike
    num_rows_for_inference: int | None
    num_parallel_parser_calls: int
    max_record_bytes: int


class _Parquet(ReaderOptions, total=False):
    columns: Sequence[str] | None
    max_record_bytes: int
    hive_partitioning: bool | Mapping[str, type]


@overload
def read_csv(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Csv]
) -> Dataset[dict[str, Any]]: ...
@overload
def read_csv(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Csv]
) -> Dataset[tuple[str, dict[str, Any]]]: ...
@overload
def read_csv(files: Any, *, with_keys: bool, **options: Unpack[_Csv]) -> Dataset[Any]: ...
def read_csv(
    files: Any,
    *,
    columns: Sequence[str | int] | None = None,
    column_names: Sequence[str] | None = None,
    column_defaults: Sequence[Any] | Mapping[str, Any] | None = None,
    field_delim: str | None = None,
    use_quote_delim: bool = True,
    na_value: str | Sequence[str] = "",
    header: bool | None = None,
    comment: str | None = None,
    encoding: str = "utf-8",
    skip_rows: int = 0,
    decimal: str = ".",
    thousands: str | None = None,
    trim_spaces: bool | None = None,
    ignore_errors: bool = False,
    missing_as_zero: bool = False,
    default_float_type: DTypeLike = float,
    num_rows_for_inference: int | None = ROWS_FOR_INFERENCE,
    num_parallel_parser_calls: int = 1,
    max_record_bytes: int = MAX_RECORD_BYTES,
    **options: Unpack[KeyedOptions],
) -> Dataset[Any]:
    r"""Read each row of CSV files as a dict by column. It needs pyarrow.

    Names come from the header and types from the first rows, which are read when this is called. If
    the paths are known only as the pipeline runs, each file is typed by its own rows, and files
    that disagree are an error. A missing cell is NaN among floats, and otherwise `None`.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        columns: The columns to read, by name or index. They keep the file's order.
        column_names: The names of all columns, in place of the header's.
        column_defaults: A list for the columns that are read, or a dict for some. Each entry sets
            its column's type: it is the value for empty cells, or a dtype if there may be none.
        field_delim: What separates the cells. By default it is the comma, or the semicolon, tab or
            bar that the first rows plainly use. A `.tsv` has tabs.
        use_quote_delim: Whether double quotes enclose a cell. With `False` they are ordinary text.
        na_value: A marker, or a list of them, that counts as an empty cell. Among numbers, `NA`,
            `null`, dashes and a spreadsheet's errors do so without it.
        header: Whether each file starts with the names. `False` needs `column_names`. By default it
            does, but names that look like data are refused.
        comment: Lines that start with this are skipped.
        encoding: That of the files.
        skip_rows: How many lines to skip at the start of each file. A plain title above the header
            is skipped without it.
        decimal: The decimal mark of numbers.
        thousands: The mark between groups of digits.
        trim_spaces: Whether to remove the spaces around cells. By default it does so if the first
            row has a space after every delimiter.
        ignore_errors: Skip and count the rows that do not fit.
        missing_as_zero: Give 0 or `""` for an empty cell, as tf.data does.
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
        [{'city': array(['Oslo', 'Lima'], dtype=object), 'units': array([3, None], dtype=object)}]
    """
    check_tunable("num_parallel_parser_calls", num_parallel_parser_calls)
    tuned = num_parallel_parser_calls == AUTOTUNE
    threads = min(max(1, usable_cpus() - 1), 4) if tuned else num_parallel_parser_calls or 1
    dialect = Dialect(
        "," if field_delim is None else field_delim,
        use_quote_delim,
        na_value,
        True if header is None else header,
        comment,
        encoding,
        skip_rows,
        decimal,
        thousands,
        trim_spaces,
        markers=not missing_as_zero,
    )

    typing = CsvPerFile(
        dialect,
        columns,
        ignore_errors,
        column_names,
        column_defaults,
        float if default_float_type is float else np.dtype(default_float_type),
        num_rows_for_inference,
        max_record_bytes,
        threads,
        delimiter_given=field_delim is not None,
        header_given=header is not None,
    )
    reading = Reading("read_csv", files, **options)
    if not (known := reading.known_files()):
        return reading.using(typing)
    codec = typing.codec_for(*known)
    types = {c.name: object if c.nullable else c.dtype for c in codec.schema.columns}
    return reading.using(codec, {name: TensorSpec((), dtype) for name, dtype in types.items()})


@overload
def read_parquet(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Parquet]
) -> Dataset[dict[str, Any]]: ...
@overload
def read_parquet(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Parquet]
) -> Dataset[tuple[str, dict[str, Any]]]: ...
@overload
def read_parquet(files: Any, *, with_keys: bool, **options: Unpack[_Parquet]) -> Dataset[Any]: ...
def read_parquet(
    files: Any,
    *,
    columns: Sequence[str] | None = None,
    max_record_bytes: int = LARGEST_RECORD,
    hive_partitioning: bool | Mapping[str, type] = True,
    **options: Unpack[KeyedOptions],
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
    reading = Reading("read_parquet", files, **options)
    codec = Parquet(columns, max_record_bytes, hive_partitioning=hive_partitioning)
    return reading.using(codec.for_files(reading.known_files()))
