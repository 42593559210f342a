"""A list of files, and the one way in which every format is read, retried and resumed."""

import copy
import hashlib
import json
import math
import os
from collections.abc import Generator, Iterator
from contextlib import aclosing, closing, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

from aiodata._checks import require
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.records import Shelf
from aiodata._core.plan.traits import REREADABLE
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.off_loop import off_loop
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._core.runtime.resources import RunResources
from aiodata._elements.columns import Columns, Items, objects
from aiodata._elements.record_views import RecordViews
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.cuts import Span
from aiodata._formats.format import Block, Format, Place, count_records
from aiodata._formats.tfrecord import TFRecord
from aiodata._io.download import Download, Stamp
from aiodata._io.file import File
from aiodata._io.store import Store
from aiodata._io.urls import is_url, without_query
from aiodata._operators.sources.memory import Elements
from aiodata._operators.sources.parsing import records_reach_parser
from aiodata._operators.sources.retried_file import RetriedFile
from aiodata._operators.sources.retrying import retrying
from aiodata.errors import StateError

Stamped = tuple[Block, Stamp | None]  # with the stamp of its file
REMEDY = "read more files at once with num_parallel_reads"
START = {"offset": 0, "record": 0, "skip": 0, "stamp": None}


@frozen
class Files(Elements):
    kind = "list_files"
    free = ("elements", "sizes")

    sizes: list[int | None]  # of the local ones, when they were listed

    @classmethod
    def of(cls, paths: list[str], name: str | None) -> "Files":
        sizes = [os.path.getsize(path) if os.path.isfile(path) else None for path in paths]
        return cls(paths, sizes, name=name)

    def settings(self) -> dict[str, Any]:
        return {"of": f"{self.size} files", "names and sizes": self._listing}

    @cached_property
    def _listing(self) -> str:
        """The folder that all share is left out, so that they may move. Partitions stay in."""
        paths = [without_query(path).split("/") for path in self.elements]
        folders = zip(*(path[:-1] for path in paths), strict=False)
        shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
        while shared and "=" in paths[0][shared - 1]:
            shared -= 1
        listing = json.dumps([[path[shared:] for path in paths], self.sizes])
        return hashlib.blake2b(listing.encode(), digest_size=8).hexdigest()

    @cached_property
    def largest_share(self) -> float:
        """The fraction of the bytes that the largest file has, as far as sizes are known."""
        sizes = list(filter(None, self.sizes))
        return max(sizes) / sum(sizes) if sizes else 0

    @cached_property
    def are_local(self) -> bool:
        """Whether all are regular files of this machine."""
        return None not in self.sizes

    def spec(self) -> Any:
        return SCALAR_OBJECT


class Part(Protocol):
    def read(self, format: Format, file: File, start: Place) -> Generator[Block, None, None]: ...


class DealtFile(NamedTuple):
    """A block of a corpus: a part of a file, or with `None` all of it."""

    path: str
    part: Part | None


@frozen
class ReadFile(Node):
    """Its position is a place where the format can start, and how many records to skip there."""

    kind = "read_file"
    traits = REREADABLE

    file: File
    format: Format
    retry: Retry | None
    with_keys: bool
    part: Part | None = None
    may_be_deleted: bool = False  # as the old files of a followed folder are

    def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = REMEDY
        ctx.meter.idles = False
        retry = None if self._retries_bytes else self.retry
        chunks = self._chunks_unless_deleted if self.may_be_deleted else self._chunks
        return retrying(ctx, retry, partial(chunks, ctx), state or START)

    def format_for(self, ctx: Context) -> Format:
        format: Any = self.format
        if ctx.scope.began_in < 3 and getattr(format, "former", None) is False:
            format = replace(format, former=True)  # see `csv/format_2.py`
        elif type(format) is TFRecord and not self.with_keys and records_reach_parser(ctx):
            format = replace(format, as_views=True)
        return format  # type: ignore[no-any-return]

    @property
    def _retries_bytes(self) -> bool:
        """Opening a compressed URL again would download it from its start."""
        return bool(self.retry and self.file.method) and is_url(self.file.location)

    async def _chunks_unless_deleted(self, ctx: Context, state: State) -> Chunks:
        try:
            async with aclosing(self._chunks(ctx, state)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except (FileNotFoundError, StateError):
            folder, _, name = self.file.location.rpartition("/")
            if await ctx.resources.threads.run(
                Store.at(folder, self.file.storage_options).exists, name
            ):
                raise

    async def _chunks(self, ctx: Context, state: State) -> Chunks:
        download = Download(state["stamp"])
        file, format = replace(self.file, download=download), self.format_for(ctx)
        if self._retries_bytes:
            file = RetriedFile.of(file, self.retry, ctx.meter)
        # A read from a pipe or a server may stall, and closing would have to wait for it.
        is_span = type(self.part) is Span
        ahead = not is_url(file.location) if is_span else os.path.isfile(file.location)
        read = partial(self._read_within, ctx.resources, file, format, state)
        # Of a part that is one block, the trip that reads it also finds its end.
        is_short = self.nbytes < format.block_bytes
        trips = off_loop(ctx, read, lambda: 1 + is_short, ahead, download.cancel)
        chunker = Chunker(self, ctx, state)
        async for found in ctx.own(found async for trip in trips for found in trip):
            for chunk in chunker.chunks(found):
                yield chunk
        if not ctx.replay.drained:
            chunker.end()

    @property
    def nbytes(self) -> float:
        """Infinite unless it is a span."""
        return self.part.nbytes if type(self.part) is Span else math.inf

    def _read_within(
        self, resources: RunResources, file: File, format: Format, state: State
    ) -> Iterator[Stamped]:
        """`read`, with the run's limits on memory and on local reads."""
        gate = nullcontext() if is_url(file.location) else resources.local_reads
        with (
            resources.memory.block(format.block_bytes) as size,
            closing(self.read(file, with_block_bytes(format, size), state)) as contents,
        ):
            while True:
                with gate:
                    found = next(contents, None)
                if found is None:
                    return
                yield found

    def read(self, file: File, format: Format, state: State) -> Generator[Stamped, None, None]:
        """It blocks. A remote file is checked by each request, which also gives its stamp."""
        download, stamp = file.download, None
        if not is_url(file.location):
            download, stamp = None, self._stamp(file)
            if state["stamp"] not in (None, stamp):
                raise StateError(f"{file.path} has changed since the state was saved")
        with closing(self._blocks(file, format, Place(state["offset"], state["record"]))) as blocks:
            for block in blocks:
                yield block, download.stamp if download else stamp

    def _blocks(self, file: File, format: Format, start: Place) -> Generator[Block, None, None]:
        yield from self.part.read(format, file, start) if self.part else format.read(file, start)

    def _stamp(self, file: File) -> Stamp | None:
        """A file's spans share it, since each checks for itself that there has been no write."""
        if type(self.part) is not Span:
            return file.stamp()
        notes, key = self.part.known.notes, ("stamp", file.location)
        if (stamp := notes.get(key)) is None:
            notes.keep(key, stamp := file.stamp(), len(file.location))
        return stamp  # type: ignore[no-any-return]


def with_block_bytes(format: Format, size: int) -> Format:
    """A copy for one block, so that what a user's format notes of one file stays with it."""
    format = copy.copy(format)
    object.__setattr__(format, "block_bytes", size)  # though it may be frozen
    return format


class Chunker:
    """Makes chunks of what a `ReadFile` reads from a state on."""

    def __init__(self, node: ReadFile, ctx: Context, state: State) -> None:
        self._node, self._ctx, self._skip = node, ctx, state["skip"]
        self._shelf = None if ctx.scope.source is None else self._shelf_in(ctx.scope.source)

    def chunks(self, found: Stamped) -> Iterator[Chunk]:
        (block, stamp), skip, shelf = found, self._skip, self._shelf
        items = self._items(block)
        self._skip = max(0, skip - len(items))
        self._ctx.resources.column_types.update(block.types or ())
        place = {"offset": block.start.offset, "record": block.start.record, "stamp": stamp}
        if not skip:
            self._ctx.meter.skipped += block.skipped
        # Views become no objects, so more of them at once only spare the parser some trips.
        most = 4 * CHUNK_ELEMENTS if type(items) is RecordViews else CHUNK_ELEMENTS
        for start in range(skip, len(items), most):
            some, first = items[start : start + most], block.start.record + start
            origins = shelf and shelf.origins(range(first, first + len(some)))
            yield Chunk(some, partial(_state, place, start), None, origins)

    def end(self) -> None:
        if self._skip:
            raise StateError(f"{self._node.file.path} has become shorter since it was read")

    def _shelf_in(self, source: str) -> Shelf:
        part = self._node.part
        span = (part.start.offset, part.stop) if isinstance(part, Span) and part.rough else None
        shelf = Shelf(source, self._node.file.path, span)
        if excluded := self._ctx.scope.excluded:
            excluded.check_cut(shelf)
        return shelf

    def _items(self, block: Block) -> Items:
        records, first, size = block.records, block.start.record, count_records(block)
        keys = None
        if self._node.with_keys:
            path = self._node.file.path
            keys = [f"{path}:{first + i}" for i in range(size)]
        if isinstance(records, dict):
            return Columns(records if keys is None else (objects(keys), records), size)
        return records if keys is None else list(zip(keys, records, strict=True))


def checked_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        require(False, f"a dataset of files must give paths, not {path!r:.80}")
    return os.fsdecode(path)


def _state(place: dict[str, Any], start: int, k: int) -> State:
    return {**place, "skip": start + k}
