"""`FileSink`: where a pipeline's elements go, and in which format."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar, cast

from aiodata.abc import (
    Changes,
    Format,
    Part,
    PartitionedSource,
    Sink,
    SinkContext,
    SinkSession,
    Store,
    encoding_of,
    state_of,
)
from aiodata.checks import check_integer, check_positive, require
from aiodata.sinks._journal import Journal
from aiodata.sinks._manifest import WRITER_NAME, Log
from aiodata.sinks._rolling import Limits, RollingFiles

T = TypeVar("T")


class FileSink(Sink[Any, list[str]]):
    """A folder of rolling files. `write` returns the paths of the writer's files that are there.

    Files and the pipeline's position after them are published in one step, and only then is the
    source acknowledged. So after a kill, the same call goes on from the last published file.

    Args:
        folder: A local path, or the URL of an object store with conditional writes, such as S3.
        format: Elements are those that its reader gives: dicts by column for `"parquet"`, JSON
            values for `"jsonl"`, WebDataset samples for `"tar"` and bytes for `"tfrecord"`.
            For `"npy"` they are arrays or lists of tokens, which are joined for `TokenFiles`.
            It may also be an `aiodata.abc.Format` that has an `encoder`.
        rows_per_file: The open files are published when one has this many elements.
        bytes_per_file: Or when the data of one reaches this size, counted before compression.
        max_wait: Or this many seconds after their first element. An acknowledged source needs it.
        compression: For Parquet, a codec of pyarrow's or `"none"`; the default is Snappy. For
            the others, `"gzip"`, `"zlib"`, `"zstd"`, `"bz2"` or `"xz"`; the default is none.
        writer: A name for this writer. Each rank needs its own, and a group's consumers share one.
        storage_options: For fsspec.
        schema: For Parquet, a `pyarrow.Schema`. By default a column's first values decide.
        partition_by: The columns that become Hive folders, as in `day=2026-01-31/`.
        max_open_files: Past this many partitions, the file that was used longest ago is ended.
        on_error: `on_error(row, error)` takes each row that does not fit, and may be async. Without
            it such a row fails the run.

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
        partition_by: str | Sequence[str] | None = None,
        max_open_files: int = 100,
        on_error: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        self._store = partial(Store.at, folder, storage_options)
        self._encoding = partial(
            encoding_of, format, compression=compression, schema=schema, partition_by=partition_by
        )
        self._store(), self._encoding()  # which check their arguments
        for option, limit in (("rows_per_file", rows_per_file), ("bytes_per_file", bytes_per_file)):
            if limit is not None:
                check_integer(option, limit, 1)
        check_integer("max_open_files", max_open_files, 1)
        if max_wait is not None:
            check_positive("max_wait", max_wait)
        require(
            writer is not None and WRITER_NAME.fullmatch(str(writer)),
            "writer must be up to 128 letters, digits, dots, dashes and underscores, and start "
            f"with a letter or a digit, not {writer!r}",
        )
        require(on_error is None or callable(on_error), "on_error must be a function")
        self.max_wait, self._on_error = max_wait, on_error
        self._format, self._writer = format, str(writer)
        self._limits = Limits(rows_per_file or math.inf, bytes_per_file or math.inf, max_open_files)

    def state(self) -> dict[str, Any] | None:
        """The state after this writer's last published row, or `None`. It blocks while it reads.

        `write` finds that by itself. With `Dataset.open`, it lets a run go on in another sink.

        Raises:
            DataLossError: The writer's last manifest is damaged.

        Examples:
            >>> print(ad.FileSink("nothing-yet", "jsonl").state())
            None
        """
        log, step, parts = Log(self._store(), self._writer), None, {}
        log.refresh()
        while step is not log.last:  # so that all parts are of one step
            step = log.last
            parts = {name: log.read_part(name) for name in step.parts}
        return state_of(parts)

    def open(self, context: SinkContext) -> SinkSession[Any, list[str]]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        require(
            not context.endless or self.max_wait or min(self._limits[:2]) < math.inf,
            "an infinite dataset would never be published: give the sink rows_per_file, "
            "bytes_per_file or max_wait",
        )
        return _Session(self, context)

    def __repr__(self) -> str:
        return f"FileSink({str(self._store())!r}, {self._format!r}, writer={self._writer!r})"


class _Session(SinkSession[Any, list[str]]):
    def __init__(self, sink: FileSink, context: SinkContext) -> None:
        store, encoding = sink._store(), sink._encoding(column_types=context.column_types)
        self._context, self._on_error = context, sink._on_error
        addresses = [s.address if isinstance(s, PartitionedSource) else () for s in context.sources]
        self._journal = Journal(store, sink._writer, encoding, addresses)
        self._files = RollingFiles(store, encoding, sink._limits, self._journal.stage)
        self._has_recovered = False

    async def load(self, part: str) -> Part:
        return await self._call(self._journal.load, part)

    async def claim(self, parts: Sequence[str]) -> None:
        await self._call(self._journal.claim, parts)

    async def write(self, rows: Sequence[Any]) -> int | None:
        before = self._files.rows
        count, misfits = await self._call(self._files.write, rows, self._on_error is not None)
        before += self._journal.log.last.rows
        for index, misfit in sorted(misfits.items()):
            await self._context.reject(index, misfit.of_element(before + index), self._on_error)
        return count if self._files.is_due or count < len(rows) else None

    async def commit(self, changes: Changes, finished: bool) -> None:
        await self._call(self._commit, changes, finished)

    async def result(self) -> list[str]:
        return await self._call(self._journal.paths)

    async def aclose(self) -> None:
        await self._context.on_thread(self._discard)

    async def _call(self, fn: Callable[..., T], *args: Any) -> T:
        log = self._journal.log
        try:
            if not self._has_recovered:
                await self._context.on_thread(self._journal.recover)
                self._has_recovered = True
            return cast(T, await self._context.on_thread(fn, *args))
        except Exception as error:
            error.add_note(f"in {log}, which has published {log.last.rows} rows")
            raise

    def _commit(self, changes: Changes, finished: bool) -> None:
        self._journal.catch_up()  # while the rows in memory can still take on new types
        self._journal.commit(self._files.finish(), changes, finished)

    def _discard(self) -> None:
        self._files.close()
        self._journal.discard()
