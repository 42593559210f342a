"""The source of `follow_files`: the paths that sinks publish, as they do."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

from aiodata._checks import check_integer
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.node import INFINITE, UNKNOWN, Node, Partition, Shards, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.runtime.context import Context
from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._io.store import Store


class Follower(Protocol):
    def advance(self) -> Sequence[tuple[str | None, int, State]] | None:
        """New files, each with its place and the state after it, or `None` at the end."""


@frozen
class FollowFiles(Node):
    """Its state is that of its `follower`, which knows the layout of the folder."""

    kind = "follow_files"
    traits = Traits(rereadable=True, waits=True)
    free = ("folder", "writers", "storage_options", "follower", "with_deleted")

    folder: str
    writers: int | None
    storage_options: Mapping[str, Any] | None
    follower: Callable[[Store, int | None, State], Follower]
    with_deleted: bool = False  # for a reader, which restores by counting paths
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
        on_thread, store = ctx.resources.threads.run, Store.at(self.folder, self.storage_options)
        try:
            follower = await ctx.poll(
                partial(on_thread, self.follower, store, self.writers, state or {})
            )
            advance = partial(on_thread, self._advance, store, follower)
            while (chunks := await ctx.poll(advance)) is not None:
                for chunk in chunks:
                    if ctx.must_stop():
                        return
                    yield chunk
                if not chunks:
                    await ctx.poll(partial(asyncio.sleep, store.poll_seconds))
        except StopAsyncIteration:  # a drain
            return

    def _advance(self, store: Store, follower: Follower) -> list[Chunk] | None:
        if (found := follower.advance()) is None:
            return None
        chunks = []
        for name, place, after in found:
            given = name and self._includes(place) and (self.with_deleted or store.exists(name))
            chunks.append(Chunk.at(constant(after), [store.path(name)] if name and given else []))
        return chunks

    def _includes(self, place: int) -> bool:
        for count, number in self.parts:
            place, turn = divmod(place, count)
            if turn != number:
                return False
        return True
