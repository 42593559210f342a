"""A list of files, and the one way in which every format is read, retried and resumed."""

import asyncio
import hashlib
import io
import os
import time
import zlib
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

from aiodata._calls.retry import Retry, next_delay
from aiodata._elements.columns import Columns, Items, objects
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.codec import Block, Codec, Place
from aiodata._formats.io.file import File
from aiodata._formats.io.paths import records_path
from aiodata._formats.io.pieces import PieceReader, Pieces, read_pieces
from aiodata._formats.io.remote import is_url, without_query
from aiodata._monitor.meter import Meter
from aiodata._plan.chunk import Chunk, Chunks, State
from aiodata._plan.node import Node, frozen
from aiodata._runtime.context import Context
from aiodata._runtime.off_loop import off_loop
from aiodata._runtime.pace import CHUNK_ELEMENTS
from aiodata._sources.memory import Elements
from aiodata.errors import StateError

_STAMPED_BYTES = 1 << 16  # past both of LMDB's meta pages, which its commits write in turn


@frozen
class Files(Elements):
    kind = "list_files"

    def fingerprint(self) -> str:
        """Names and local sizes, but no folders, so that the files may move."""
        listing = [
            (os.path.basename(without_query(path)), os.path.isfile(path) and os.path.getsize(path))
            for path in self.elements
        ]
        digest = hashlib.blake2b(repr(listing).encode(), digest_size=8).hexdigest()
        return f"list_files({self.size} files, whose names and sizes hash to {digest})"

    def spec(self) -> Any:
        return SCALAR_OBJECT


@frozen
class ReadFile(Node):
    """Its position is a place where the codec can start, and how many records to skip there."""

    kind = "read_file"

    file: File
    codec: Codec
    retry: Retry | None
    with_keys: bool

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "read more files at once with num_parallel_reads"
        state = state or {"offset": 0, "record": 0, "skip": 0, "stamp": None}
        gate = nullcontext() if is_url(self.file.path) else ctx.resources.local_reads
        # A read from a pipe or a server may stall, and closing would have to wait for it.
        ahead, failures = os.path.isfile(self.file.path), 0
        while True:
            blocks = off_loop(ctx, partial(self._read, state, gate), ahead=ahead)
            skip = state["skip"]
            try:
                async for [(block, stamp)] in blocks:
                    items = self._items(block)
                    place = {"offset": block.start.offset, "record": block.start.record}
                    at = partial(_state, {**place, "stamp": stamp})
                    if not skip:
                        ctx.meter.skipped += block.skipped
                    for start in range(skip, len(items), CHUNK_ELEMENTS):
                        chunk = Chunk(items[start : start + CHUNK_ELEMENTS], partial(at, start))
                        state, failures = chunk.end(), 0
                        yield chunk
                    skip = max(0, skip - len(items))
                return
            except StateError:
                raise
            except Exception as error:
                failures += 1
                delay = next_delay(self.retry, error, failures, ctx.meter)
            ctx.disown(blocks)
            await ctx.poll(partial(asyncio.sleep, delay))

    def _read(self, state: State, gate: AbstractContextManager[Any]) -> Iterator[tuple[Block, Any]]:
        stamp = _stamp(self.file.path)
        if state["stamp"] not in (None, stamp):
            raise StateError(f"{self.file.path} has changed since the state was saved")
        start = Place(state["offset"], state["record"])
        with closing(self.codec.read(self.file, start)) as blocks:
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
        failures = 0
        while True:
            try:
                with File(self.path, None, self.storage_options).open(offset) as stream:
                    for piece in read_pieces(stream, 1 << 17):
                        offset, failures = offset + len(piece), 0
                        yield piece
                return
            except Exception as error:
                failures += 1
                time.sleep(next_delay(self.retry, error, failures, Meter(self.path)))


def _state(place: dict[str, Any], start: int, k: int) -> State:
    return {**place, "skip": start + k}


def _stamp(path: str) -> list[int] | None:
    """What tells a restore that a local file has changed: its size, and a checksum of its start."""
    if not os.path.isfile(path := records_path(path)):
        return None
    with open(path, "rb") as stream:
        return [os.path.getsize(path), zlib.crc32(stream.read(_STAMPED_BYTES))]
