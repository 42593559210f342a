"""The encodings by name, and the options that each takes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiodata._checks import check_choice, import_extra, require
from aiodata._formats.encoding import SUFFIXES, Encoding, RecordEncoding
from aiodata._formats.format import Format, defines
from aiodata._formats.lines import JsonLines
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import TFRecord
from aiodata._formats.tokens.encoding import NpyEncoding
from aiodata._io.compression import check_compression

_RECORDS: dict[str, Format] = {"jsonl": JsonLines(), "tar": Tar(), "tfrecord": TFRecord()}


def encoding_of(
    format: str | Format,
    *,
    compression: str | None = None,
    schema: Any = None,
    partition_by: str | Sequence[str] | None = None,
    column_types: Callable[[], Mapping[str, Any]] = dict,
) -> Encoding:
    """A new encoding, for a sink that writes files.

    Args:
        format, compression, schema, partition_by: As for `FileSink`.
        column_types: That of the `SinkContext`.

    Raises:
        InvalidArgumentError: The format does not take these options.

    Examples:
        >>> encoding_of("parquet").suffix
        '.parquet'
    """
    columns = _checked_columns(partition_by)
    if not isinstance(format, Format):
        check_choice("format", format, "parquet", *_RECORDS, "npy")
    if format == "parquet":
        import_extra("pyarrow", "writing Parquet")
        from aiodata._formats.parquet.encoding import ParquetEncoding

        return ParquetEncoding(compression, schema, columns, column_types)
    require(schema is None, "only Parquet files have a schema")
    require(
        not columns or format not in ("tfrecord", "npy"),
        f"partition_by needs rows with columns, which {format} files do not have",
    )
    compression = check_compression(compression)
    check_choice("compression", compression, *SUFFIXES)
    if format == "npy":
        require(not compression, "npy files cannot be compressed")
        return NpyEncoding()
    records = format if isinstance(format, Format) else _RECORDS[format]
    require(
        defines(records, "encoder") and records.suffixes,
        f"{type(records).__name__} needs an encoder and suffixes to be written",
    )
    encoding = RecordEncoding(records, compression)
    encoding.partition_by = columns
    return encoding


def _checked_columns(names: Any) -> tuple[str, ...]:
    columns = [] if names is None else [names] if isinstance(names, str) else names
    require(
        isinstance(columns, list | tuple)
        and all(isinstance(name, str) and name.isprintable() and name for name in columns)
        and len(set(columns)) == len(columns),
        f"partition_by must be distinct names of columns, not {names!r}",
    )
    return tuple(columns)
