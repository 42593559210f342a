"""The source of `follow_files`: the paths that sinks publish, as they do."""

import asyncio
import zlib
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from aiodata._checks import check_integer, require
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import INFINITE, UNKNOWN, Node, Partition, Shards, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.runtime.context import Context
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._sinks.manifest import Folder, Manifest, data_name, manifest_name
from aiodata.errors import DataLossError, StateError


@frozen
class FollowFiles(Node):
    """Its state has, for each writer, the number and the `log_id` of the last manifest passed."""

    kind = "follow_files"
    traits = Traits(rereadable=True, waits=True)
    free = ("folder", "writers", "storage_options")

    folder: str
    writers: int | None
    storage_options: Mapping[str, Any] | None
    parts: tuple[tuple[int, int], ...] = ()  # as (count, index), each taken of the one before

    def __post_init__(self) -> None:
        if self.writers is not None:
            check_integer("writers", self.writers, 1)
        self.amend_traits(repeatable=self.writers == 1)

    def settings(self) -> dict[str, Any]:
        return {"writers": 1 if self.writers == 1 else None}

    def cardinality(self) -> int:
        return INFINITE if self.writers is None else UNKNOWN

    def spec(self) -> Any:
        return SCALAR_OBJECT

    def partitioned(self, part: Partition) -> Node:
        """Readers see several writers' files in different orders, so they divide them by name."""
        return replace(self, parts=(*self.parts, (part.total, part.number)))

    @property
    def own_shards(self) -> Shards:
        return frozenset(self.parts)

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = "it is waiting for the writers"
        on_thread = ctx.resources.threads.run
        try:
            follower = await ctx.poll(partial(on_thread, _Follower, self, state or {}))
            while not follower.ended():
                steps = await ctx.poll(partial(on_thread, follower.advance))
                for paths, after in steps:
                    if ctx.must_stop():
                        return
                    yield Chunk.at(constant(after), paths)
                if not steps and not follower.ended():
                    await ctx.poll(partial(asyncio.sleep, follower.folder.store.poll_seconds))
        except StopAsyncIteration:  # a drain
            return

    def includes(self, writer: str, index: int) -> bool:
        place = 0 if self.writers == 1 else zlib.crc32(writer.encode())
        place += index
        for count, number in self.parts:
            place, turn = divmod(place, count)
            if turn != number:
                return False
        return True


class _Follower:
    """Its methods block. The cost of a poll does not grow with the number of files."""

    def __init__(self, node: FollowFiles, state: dict[str, Any]) -> None:
        self._node = node
        self.folder = Folder(node.folder, node.storage_options)
        self._passed: dict[str, Manifest] = {}
        self._listed: dict[str, int] = {}  # the number of each writer's last manifest, when met
        for writer, (number, log_id) in state.items():
            manifest = self.folder.manifest(writer, number)
            if manifest is None or manifest.log_id != log_id:
                raise StateError(
                    f"{self.folder} no longer holds what writer {writer!r} had published when the "
                    "state was saved"
                )
            self._passed[writer] = manifest

    def ended(self) -> bool:
        finished = sum(manifest.finished for manifest in self._passed.values())
        return finished == self._node.writers

    def advance(self) -> list[tuple[list[str], State]]:
        """One step of each writer that has one ready: its path or none, and the state after it."""
        writers, expected = self.folder.writers(), self._node.writers
        require(
            expected is None or len(writers) <= expected,
            f"{self.folder} has the writers {writers}, more than writers={expected}",
        )
        steps = []
        for writer in writers:
            if manifest := self._next(writer):
                self._passed[writer] = manifest
                after = {name: [last.number, last.log_id] for name, last in self._passed.items()}
                index = manifest.files - 1
                ours = manifest.staged and self._node.includes(writer, index)
                path = self.folder.path(data_name(writer, index, manifest.suffix))
                steps.append(([path] if ours else [], after))
        return steps

    def _next(self, writer: str) -> Manifest | None:
        last = self._passed.get(writer)
        if last and last.finished:
            return None
        if writer not in self._listed:
            self._listed[writer] = self.folder.last_number(writer)
        number = last.number + 1 if last else 0
        manifest = self.folder.manifest(writer, number)
        if manifest is None:
            if number <= self._listed[writer]:
                path = self.folder.path(manifest_name(writer, number))
                raise DataLossError("the manifest is missing, though later ones are there", path)
            return None
        if last and last.log_id != manifest.log_id:
            raise StateError(f"{self.folder} was written anew while it was being followed")
        return None if self.folder.is_still_hidden(writer, manifest) else manifest
