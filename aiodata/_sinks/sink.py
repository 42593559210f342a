"""`FileSink`: where a pipeline's elements go, and in which format."""

import math
import os
import tempfile
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, BinaryIO, Literal

from aiodata._checks import check_choice, check_integer, check_positive, import_extra, require
from aiodata._core.plan.node import INFINITE, Node, is_acknowledged
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.run import Run
from aiodata._formats.format import Format, defines
from aiodata._formats.lines import JsonLines
from aiodata._formats.parquet.codec import Parquet
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import TFRecord
from aiodata._io.compression import check_compression, compressing
from aiodata._io.urls import is_http, without_secrets
from aiodata._sinks.feed import Feed
from aiodata._sinks.journal import Journal
from aiodata._sinks.manifest import WRITER_NAME, Folder
from aiodata._sinks.npy import NpyEncoder
from aiodata._sinks.records import RecordEncoder
from aiodata._sinks.rolling import Encoder, Limits, RollingWriter

_BY_NAME: dict[str, Format] = {"jsonl": JsonLines(), "tar": Tar(), "tfrecord": TFRecord()}
_SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz"}


class FileSink:
    """A folder of rolling files, for `Dataset.write` and `Stream.write`.

    A file and the pipeline's position after it are published in one step, and only then is the
    source acknowledged. So after a kill, the same call goes on from the last published file.

    Args:
        folder: A local path, or the URL of an object store with conditional writes, such as S3.
        format: Elements are those that its reader gives: dicts by column for `"parquet"`, JSON
            values for `"jsonl"`, WebDataset samples for `"tar"` and bytes for `"tfrecord"`.
            For `"npy"` they are arrays or lists of tokens, which are joined for `TokenFiles`.
            It may also be an `aiodata.abc.Format` that has an `encoder`.
        rows_per_file: A file is published when it has this many elements.
        bytes_per_file: Or when its data reaches this size, counted before compression.
        max_wait: Or this many seconds after its first element. An acknowledged source needs it.
        compression: For Parquet, a codec of pyarrow's or `"none"`; the default is Snappy. For
            the others, `"gzip"`, `"zlib"`, `"zstd"`, `"bz2"` or `"xz"`; the default is none.
        writer: A name for this writer, which each rank or consumer of one folder needs.
        storage_options: For fsspec.
        schema: For Parquet, a `pyarrow.Schema`. By default the first rows decide.

    Raises:
        InvalidArgumentError: An argument is not valid. Making a sink touches no file.

    Examples:
        >>> import asyncio
        >>> sink = ad.FileSink("events", "jsonl", rows_per_file=2)
        >>> asyncio.run(Dataset.range(3).map(lambda n: {"n": n}).write(sink))
        ['events/part-0-00000000.jsonl', 'events/part-0-00000001.jsonl']
        >>> list(ad.read_jsonl("events"))
        [{'n': 0}, {'n': 1}, {'n': 2}]
    """

    def __init__(
        self,
        folder: str | os.PathLike[str],
        format: Literal["parquet", "jsonl", "tar", "tfrecord", "npy"] | Format,
        *,
        rows_per_file: int | None = None,
        bytes_per_file: int | None = None,
        max_wait: float | None = None,
        compression: str | None = None,
        writer: str | int = "0",
        storage_options: Mapping[str, Any] | None = None,
        schema: Any = None,
    ) -> None:
        self._location, self._storage_options = checked_folder(folder), storage_options
        if isinstance(format, Format):
            require(
                defines(format, "encoder") and format.suffixes,
                f"{type(format).__name__} needs an encoder and suffixes to be written",
            )
            self._records: Format | None = format
            name = format.suffixes[0]
        else:
            check_choice("format", format, "parquet", *_BY_NAME, "npy")
            self._records, name = _BY_NAME.get(format), format
        for option, limit in (("rows_per_file", rows_per_file), ("bytes_per_file", bytes_per_file)):
            if limit is not None:
                check_integer(option, limit, 1)
        if max_wait is not None:
            check_positive("max_wait", max_wait)
        require(
            writer is not None and WRITER_NAME.fullmatch(str(writer)),
            "writer must be up to 128 letters, digits, dots, dashes and underscores, and start "
            f"with a letter or a digit, not {writer!r}",
        )
        if format == "parquet":
            import_extra("pyarrow", "writing Parquet")
            from aiodata._sinks import parquet

            self._compression: str | None = parquet.check_options(compression, schema)
            self._suffix = ".parquet"
        else:
            require(schema is None, f"only Parquet files have a schema, and not {name} files")
            self._compression = check_compression(compression)
            check_choice("compression", self._compression, *_SUFFIXES)
            require(format != "npy" or not self._compression, "npy files cannot be compressed")
            self._suffix = f".{name}{_SUFFIXES[self._compression]}"
        self._format, self._writer, self._schema = format, str(writer), schema
        self._limits = Limits(*(n or math.inf for n in (rows_per_file, bytes_per_file, max_wait)))

    def state(self) -> dict[str, Any] | None:
        """The state after this writer's last published row, for `Dataset.open`, or `None`.

        It reads the folder, and blocks meanwhile.

        Raises:
            DataLossError: The writer's last manifest is damaged.

        Examples:
            >>> print(ad.FileSink("nothing-yet", "jsonl").state())
            None
        """
        last = self._folder().last_manifest(self._writer)
        return last.state if last else None

    def __repr__(self) -> str:
        folder = without_secrets(self._location)
        return f"FileSink({folder!r}, {self._format!r}, writer={self._writer!r})"

    async def _consume(self, consumer: Consumer) -> list[str]:
        try:
            self._check_limits(consumer.run.plan)
            return await Feed(consumer).into(self._write)
        finally:
            if consumer.run.runner is None:  # it never started, so the senders of an inbox wait
                for node in consumer.run.plan.walk():
                    node.abandon()

    def _check_limits(self, plan: Node) -> None:
        require(
            self._limits.seconds < math.inf or not is_acknowledged(plan.walk()),
            "messages are acknowledged only when their file is published, so a sink of an "
            "acknowledged source needs max_wait",
        )
        require(
            self._limits != Limits() or plan.cardinality() != INFINITE,
            "an infinite dataset would never be published: give the sink rows_per_file, "
            "bytes_per_file or max_wait",
        )

    def _write(self, feed: Feed) -> list[str]:
        journal = Journal(self._folder(), self._writer, self._suffix)
        try:
            encoding = partial(self._encoding, cache(partial(source_types, feed.run)))
            return RollingWriter(feed, journal, encoding, self._limits).write()
        except Exception as error:
            error.add_note(f"in {journal}, which has published {journal.last.rows} rows")
            raise

    def _folder(self) -> Folder:
        return Folder(self._location, self._storage_options)

    @contextmanager
    def _encoding(
        self, sources: Callable[[], Mapping[str, Any]], stored: BinaryIO, schema: str | None
    ) -> Iterator[Encoder]:
        method = self._compression
        if self._format == "parquet":
            from aiodata._sinks.parquet import ParquetEncoder

            with closing(ParquetEncoder(stored, method, self._schema, schema, sources)) as encoder:
                yield encoder
            return
        if self._format == "npy":
            with tempfile.TemporaryFile() as spool:
                yield NpyEncoder(stored, spool, schema)
            return
        with compressing(stored, method) if method else nullcontext(stored) as stream:
            assert self._records is not None
            yield RecordEncoder(stream, self._records.encoder(), self._records.ending)


def source_types(run: Run) -> Mapping[str, Any]:
    """The Arrow types of the columns that a run has read from files, by name."""
    if run.resources.column_types:
        return dict(run.resources.column_types)
    # Other processes do the reading, or a cache stands in for it.
    codecs = (getattr(node, "codec", None) for node in run.plan.walk())
    return ChainMap(*(codec.column_types() for codec in codecs if isinstance(codec, Parquet)))


def checked_folder(folder: object) -> str:
    valid = isinstance(folder, str | os.PathLike) and (path := os.fsdecode(folder))
    require(valid, f"folder must be a path or a URL, not {folder!r}")
    require(not is_http(path), "a sink's folder cannot be on an HTTP server")
    return os.path.expanduser(path)


def check_sink(sink: object) -> None:
    require(isinstance(sink, FileSink), f"write needs a FileSink, not {sink!r:.80}")
