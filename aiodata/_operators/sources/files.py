"""A list of files, and the one way in which every format is read, retried and resumed."""

import copy
import hashlib
import json
import os
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager, aclosing, closing, nullcontext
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
from aiodata._core.runtime.memory import MemoryBudget
from aiodata._core.runtime.off_loop import off_loop
from aiodata._core.runtime.pace import CHUNK_ELEMENTS
from aiodata._elements.columns import Columns, Items, objects
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.cuts import Span
from aiodata._formats.format import Block, Format, Place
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
        ctx.meter.remedy = "read more files at once with num_parallel_reads"
        ctx.meter.idles = False
        if ctx.scope.began_in < 3 and getattr(self.format, "former", None) is False:
            csv: Any = self.format  # see `csv/format_2.py`
            return replace(self, format=replace(csv, former=True)).run(ctx, state)
        node = self
        if type(self.format) is TFRecord and not self.with_keys and records_reach_parser(ctx):
            node = replace(self, format=replace(self.format, as_views=True))
        start = state or {"offset": 0, "record": 0, "skip": 0, "stamp": None}
        retry = None if self._retries_bytes else self.retry
        chunks = node._chunks_unless_deleted if self.may_be_deleted else node._chunks
        return retrying(ctx, retry, partial(chunks, ctx), start)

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
        file = replace(self.file, download=download)
        if self._retries_bytes:
            file = RetriedFile.of(file, self.retry, ctx.meter)
        gate = nullcontext() if is_url(file.location) else ctx.resources.local_reads
        # A read from a pipe or a server may stall, and closing would have to wait for it.
        span, skip = self.part if type(self.part) is Span else None, state["skip"]
        ahead = not is_url(file.location) if span else os.path.isfile(file.location)
        read = partial(self._read, file, download, state, gate, ctx.resources.memory)
        # Of a part that is one block, the trip that reads it also finds its end.
        is_short = span is not None and span.nbytes < self.format.block_bytes
        trips = off_loop(ctx, read, lambda: 1 + is_short, ahead, download.cancel)
        blocks = ctx.own(block async for trip in trips for block in trip)
        shelf = self._shelf(ctx)
        async for block, stamp in blocks:
            items = self._items(block)
            ctx.resources.column_types.update(block.types or ())
            place = {"offset": block.start.offset, "record": block.start.record, "stamp": stamp}
            if not skip:
                ctx.meter.skipped += block.skipped
            for start in range(skip, len(items), CHUNK_ELEMENTS):
                some, first = items[start : start + CHUNK_ELEMENTS], block.start.record + start
                origins = shelf and shelf.origins(range(first, first + len(some)))
                yield Chunk(some, partial(_state, place, start), None, origins)
            skip = max(0, skip - len(items))
        if skip and not ctx.replay.drained:
            raise StateError(f"{self.file.path} has become shorter since it was read")

    def _shelf(self, ctx: Context) -> Shelf | None:
        if ctx.scope.source is None:
            return None
        part = self.part
        span = (part.start.offset, part.stop) if isinstance(part, Span) and part.rough else None
        shelf = Shelf(ctx.scope.source, self.file.path, span)
        if ctx.scope.excluded:
            ctx.scope.excluded.check_cut(shelf)
        return shelf

    def _read(
        self,
        file: File,
        download: Download,
        state: State,
        gate: AbstractContextManager[Any],
        memory: MemoryBudget,
    ) -> Iterator[tuple[Block, Any]]:
        if not is_url(file.location):  # A remote file is checked by each request for it.
            download.stamp = self._stamp(file)
            if state["stamp"] not in (None, download.stamp):
                raise StateError(f"{file.path} has changed since the state was saved")
        start = Place(state["offset"], state["record"])
        with (
            memory.block(self.format.block_bytes) as size,
            closing(self._blocks(file, start, size)) as blocks,
        ):
            while True:
                with gate:
                    block = next(blocks, None)
                if block is None:
                    return
                yield block, download.stamp

    def _stamp(self, file: File) -> Stamp | None:
        """A file's spans share it, since each checks for itself that there has been no write."""
        if type(self.part) is not Span:
            return file.stamp()
        notes, key = self.part.known.notes, ("stamp", file.location)
        if (stamp := notes.get(key)) is None:
            notes.keep(key, stamp := file.stamp(), len(file.location))
        return stamp  # type: ignore[no-any-return]

    def _blocks(self, file: File, start: Place, block_bytes: int) -> Generator[Block, None, None]:
        format = copy.copy(self.format)
        object.__setattr__(format, "block_bytes", block_bytes)  # though it may be frozen
        yield from self.part.read(format, file, start) if self.part else format.read(file, start)

    def _items(self, block: Block) -> Items:
        records, first = block.records, block.start.record
        size = len(next(iter(records.values()), ()) if isinstance(records, dict) else records)
        path = self.file.path
        keys = [f"{path}:{first + i}" for i in range(size)] if self.with_keys else None
        if isinstance(records, dict):
            return Columns(records if keys is None else (objects(keys), records), size)
        return records if keys is None else list(zip(keys, records, strict=True))


def checked_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        require(False, f"a dataset of files must give paths, not {path!r:.80}")
    return os.fsdecode(path)


def _state(place: dict[str, Any], start: int, k: int) -> State:
    return {**place, "skip": start + k}
