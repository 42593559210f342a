"""A list of files, and the one way in which every format is read, retried and resumed."""

import hashlib
import io
import json
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import takewhile
from typing import Any

from aiodata._calls.retry import Backoff, Retry
from aiodata._checks import require
from aiodata._elements.columns import Columns, Items, objects
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.codec import Block, Codec, Place
from aiodata._formats.io.file import File
from aiodata._formats.io.paths import records_path
from aiodata._formats.io.pieces import PieceReader, Pieces, read_pieces
from aiodata._formats.io.remote import is_url, without_query
from aiodata._plan.chunk import Chunk, Chunks, State
from aiodata._plan.node import Node, frozen
from aiodata._plan.traits import (
    REREADABLE,
)
from aiodata._runtime.context import Context
from aiodata._runtime.memory import MemoryBudget
from aiodata._runtime.off_loop import off_loop
from aiodata._runtime.pace import CHUNK_ELEMENTS
from aiodata._sources.memory import Elements
from aiodata._sources.retrying import retrying
from aiodata.errors import StateError

_STAMPED_BYTES = 1 << 16  # past both of LMDB's meta pages, which its commits write in turn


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

    def spec(self) -> Any:
        return SCALAR_OBJECT


@frozen
class ReadFile(Node):
    """Its position is a place where the codec can start, and how many records to skip there."""

    kind = "read_file"
    traits = REREADABLE

    file: File
    codec: Codec
    retry: Retry | None
    with_keys: bool

    def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "read more files at once with num_parallel_reads"
        start = state or {"offset": 0, "record": 0, "skip": 0, "stamp": None}
        return retrying(ctx, self.retry, partial(self._chunks, ctx), start)

    async def _chunks(self, ctx: Context, state: State) -> Chunks:
        gate = nullcontext() if is_url(self.file.path) else ctx.resources.local_reads
        # A read from a pipe or a server may stall, and closing would have to wait for it.
        ahead, skip = os.path.isfile(self.file.path), state["skip"]
        blocks = off_loop(ctx, partial(self._read, state, gate, ctx.resources.memory), ahead=ahead)
        async for [(block, stamp)] in blocks:
            items = self._items(block)
            place = {"offset": block.start.offset, "record": block.start.record, "stamp": stamp}
            if not skip:
                ctx.meter.skipped += block.skipped
            for start in range(skip, len(items), CHUNK_ELEMENTS):
                yield Chunk(items[start : start + CHUNK_ELEMENTS], partial(_state, place, start))
            skip = max(0, skip - len(items))
        if skip and not ctx.replay.drained:
            raise StateError(f"{self.file.path} has become shorter since it was read")

    def _read(
        self, state: State, gate: AbstractContextManager[Any], memory: MemoryBudget
    ) -> Iterator[tuple[Block, Any]]:
        stamp = _stamp(self.file.path)
        if state["stamp"] not in (None, stamp):
            raise StateError(f"{self.file.path} has changed since the state was saved")
        start = Place(state["offset"], state["record"])
        with (
            memory.block(self.codec.block_bytes) as size,
            closing(replace(self.codec, block_bytes=size).read(self.file, start)) as blocks,
        ):
            while True:
                with gate:
                    block = next(blocks, None)
                if block is None:
                    return
                yield block, stamp

    def _items(self, block: Block) -> Items:
        records, first = block.records, block.start.record
        size = len(next(iter(records.values()), ()) if isinstance(records, dict) else records)
        keys = [f"{self.file.path}:{first + i}" for i in range(size)] if self.with_keys else None
        if isinstance(records, dict):
            return Columns(records if keys is None else (objects(keys), records), size)
        return records if keys is None else list(zip(keys, records, strict=True))


@dataclass(frozen=True)
class RetriedFile(File):
    """A file that retries by itself, for what is read while a dataset is built."""

    retry: Retry | None = None

    def _open_stored(self) -> io.BufferedReader:
        return io.BufferedReader(PieceReader(self._pieces_from))

    def _pieces_from(self, offset: int) -> Pieces:
        backoff = Backoff(self.retry)
        while True:
            try:
                with File(self.path, None, self.storage_options).open(offset) as stream:
                    for piece in read_pieces(stream, 1 << 17):
                        offset, backoff.failures = offset + len(piece), 0
                        yield piece
                return
            except Exception as error:
                time.sleep(backoff.delay_after(error))


def checked_path(path: Any) -> str:
    if not isinstance(path, str | bytes | os.PathLike):
        require(False, f"a dataset of files must give paths, not {path!r:.80}")
    return os.fsdecode(path)


def _state(place: dict[str, Any], start: int, k: int) -> State:
    return {**place, "skip": start + k}


def _stamp(path: str) -> list[int] | None:
    """What tells a restore that a local file has changed: its size, and a checksum of its start."""
    if not os.path.isfile(path := records_path(path)):
        return None
    with open(path, "rb") as stream:
        return [os.path.getsize(path), zlib.crc32(stream.read(_STAMPED_BYTES))]
