# What type checkers read in place of readers.py, since `with_keys` changes the element type.
# `make lint` keeps the two files in step.

from collections.abc import Mapping, Sequence
from typing import Any, Literal, Unpack, overload

from numpy.typing import DTypeLike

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

class _TFRecord(ReaderOptions, total=False):
    on_corrupt: Literal["raise", "skip"]
    max_record_bytes: int

class _Lines(ReaderOptions, total=False):
    encoding: str
    max_line_bytes: int

class _Records(ReaderOptions, total=False):
    max_record_bytes: int

class _Csv(ReaderOptions, total=False):
    columns: Sequence[str | int] | None
    column_names: Sequence[str] | None
    column_defaults: Sequence[Any] | Mapping[str, Any] | None
    field_delim: str | None
    use_quote_delim: bool
    na_value: str | Sequence[str]
    header: bool
    comment: str | None
    encoding: str
    skip_rows: int
    decimal: str
    thousands: str | None
    trim_spaces: bool | None
    ignore_errors: bool
    default_float_type: DTypeLike
    num_rows_for_inference: int | None
    num_parallel_parser_calls: int
    max_record_bytes: int

class _Parquet(ReaderOptions, total=False):
    columns: Sequence[str] | None
    max_record_bytes: int
    hive_partitioning: bool | Mapping[str, type]

@overload
def read_tfrecord(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_TFRecord]
) -> Dataset[bytes]: ...
@overload
def read_tfrecord(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_TFRecord]
) -> Dataset[tuple[str, bytes]]: ...
@overload
def read_tfrecord(files: Any, *, with_keys: bool, **options: Unpack[_TFRecord]) -> Dataset[Any]: ...
@overload
def read_text_lines(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Lines]
) -> Dataset[str]: ...
@overload
def read_text_lines(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Lines]
) -> Dataset[tuple[str, str]]: ...
@overload
def read_text_lines(files: Any, *, with_keys: bool, **options: Unpack[_Lines]) -> Dataset[Any]: ...
@overload
def read_jsonl(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Lines]
) -> Dataset[Any]: ...
@overload
def read_jsonl(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Lines]
) -> Dataset[tuple[str, Any]]: ...
@overload
def read_jsonl(files: Any, *, with_keys: bool, **options: Unpack[_Lines]) -> Dataset[Any]: ...
@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: Literal[False] = False,
    **options: Unpack[_Records],
) -> Dataset[bytes]: ...
@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: Literal[True],
    **options: Unpack[_Records],
) -> Dataset[tuple[str, bytes]]: ...
@overload
def read_fixed_length_records(
    files: Any,
    record_bytes: int,
    header_bytes: int = 0,
    footer_bytes: int = 0,
    *,
    with_keys: bool,
    **options: Unpack[_Records],
) -> Dataset[Any]: ...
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
@overload
def read_lmdb(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Records]
) -> Dataset[tuple[bytes, bytes]]: ...
@overload
def read_lmdb(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Records]
) -> Dataset[tuple[str, tuple[bytes, bytes]]]: ...
@overload
def read_lmdb(files: Any, *, with_keys: bool, **options: Unpack[_Records]) -> Dataset[Any]: ...
@overload
def read_tar(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Records]
) -> Dataset[dict[str, Any]]: ...
@overload
def read_tar(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Records]
) -> Dataset[tuple[str, dict[str, Any]]]: ...
@overload
def read_tar(files: Any, *, with_keys: bool, **options: Unpack[_Records]) -> Dataset[Any]: ...
