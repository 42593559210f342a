"""`cache`: the first whole pass is kept, in memory or in a file, and later ones read it."""

import json
import secrets
from collections.abc import AsyncGenerator, Callable
from dataclasses import field, replace
from functools import cached_property, partial
from typing import NamedTuple

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Chunks, State, constant
from aiodata._core.plan.fingerprint import comparable, fingerprint
from aiodata._core.plan.node import Node, Partition, Stage, frozen, is_rereadable, seeds_to_draw
from aiodata._core.plan.seeds import derive_key
from aiodata._core.plan.traits import (
    PASSES_THROUGH,
)
from aiodata._core.resume import format_1
from aiodata._core.resume.identity import identity
from aiodata._core.resume.skipping import skipping
from aiodata._core.resume.state import Inexact, Reread, Stretch, past_the_end
from aiodata._core.resume.trail import Remote, unbroken
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.file_writer import FileWriter
from aiodata._core.runtime.inputs import Input
from aiodata._core.runtime.off_loop import off_loop
from aiodata._core.runtime.pace import CHUNK_BYTES, CHUNK_ELEMENTS
from aiodata._elements.columns import Items, concatenate, protected_items
from aiodata._elements.size import items_nbytes
from aiodata._formats import cache as cache_file
from aiodata._io.file import File
from aiodata.errors import StateError

_FILLING = "filling"  # stands for the input, in the stretch of a stage downstream
_UNREPEATABLE = 1 << 52  # the bit of a fill's id that says no other fill has the same order


@frozen
class Cache(Stage):
    """Its state is `{"input": ...}` while it fills, and then an `index` into one `fill`.

    In memory it also has the `stretch` of that whole pass, by which to check another filling.
    """

    kind = "cache"
    traits = PASSES_THROUGH._replace(stores_pass=True)
    free = ("path", "trust", "per_shard", "memory", "begun", "whole", "parts", "shares")

    path: str = ""
    trust: bool = False  # read the file, whatever filled it
    per_shard: bool = False  # a partition keeps its own share in every lap of a `repeat`
    memory: list["_Filling"] = field(default_factory=list, init=False)
    begun: bool = field(default=False, init=False)  # some run has read from the input
    whole: "Cache | None" = None  # of which this one has a share
    parts: str = ""  # which share
    # The `memory` of each, by `parts`. All laps and partitions of a process have them in common.
    shares: dict[str, list["_Filling"]] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        self.refuse_acknowledged("a later pass would not read it")

    async def run(self, ctx: Context, state: State) -> Chunks:
        store = _FileStore(ctx, self) if self.path else _MemoryStore(self.memory)
        async for chunk in ctx.own(await self._start(ctx, store, state)):
            yield chunk

    async def _start(self, ctx: Context, store: "_Store", state: State) -> Chunks:
        if state and "input" in state:
            return self._fill(ctx, state["input"], None, 0)
        index, fill = (state["index"], state["fill"]) if state else (0, None)
        found = await store.find()
        stretch = state.get("stretch") if state else self._expected(ctx)
        if state is None and stretch:
            fill = self._fill_id(ctx, stretch)
        if fill not in (None, found, self._fill_id(ctx, stretch)):
            if state["exact"] and not ctx.scope.may_repeat:
                raise StateError(
                    f"the state is from another filling of {self.label()}, in another order: bring "
                    "that file back, or pass allow=['repeats'] to start this pass again"
                )
            ctx.mark_diverged()
            index, fill, stretch = 0, None, None
        if found is not None and fill in (None, found):
            return self._read(ctx, store, found, index)
        start = Reread(None, constant(stretch)) if stretch else unbroken(index) if index else None
        return self._fill(ctx, start, store if found is None else None, index)

    def _expected(self, ctx: Context) -> Stretch | None:
        """The filling that a stage downstream got, if it is reading this pass again."""
        found = Remote(ctx.replay.trail, _FILLING).expected if ctx.replay.trail else None
        return {**found[0], "failures": 0, "unchecked": 0} if found else None

    async def _read(self, ctx: Context, store: "_Store", fill: int, index: int) -> Chunks:
        stretch, trail = store.stretch, ctx.replay.trail
        exact = bool(self.path) or fill == self._fill_id(ctx, stretch)
        # A stretch downstream may hold whole laps, and has the holes of the last one only.
        if not exact or (stretch and stretch["holes"] and trail and trail.is_in_lap):
            ctx.mark_unrepeatable()
        saved: dict[str, State] = {"fill": fill, "exact": exact}
        saved |= {"stretch": stretch} if stretch else {}
        if stretch and trail:
            saved["tally"] = Remote(trail, _FILLING).arrived(stretch, 0)(0)
        if index > store.size:
            raise past_the_end(self)
        async for items in ctx.own(store.read(index)):
            if ctx.must_stop():
                return
            yield Chunk(protected_items(items), partial(_at_index, saved, index))
            index += len(items)

    async def _fill(
        self, ctx: Context, position: State, store: "_Store | None", skip: int
    ) -> Chunks:
        require(
            not self.begun or is_rereadable(self.input.walk()),
            "an earlier run stopped part of the way through an iterator or a queue, which can be "
            "read only once, so the cache cannot be filled",
        )
        object.__setattr__(self, "begun", True)
        # Every epoch and lap would fill it alike, so that a restore can fill it again.
        laps = ctx.scope.laps if ctx.scope.inner else ()
        source = ctx.open(self.input, position, rereads=True, epoch=0, laps=laps, repeats=())
        chunks = ctx.own(self._stored(ctx, source, store))
        async for chunk in ctx.own(skipping(chunks, source.replay, skip, self)):
            yield chunk.replace(protected_items(chunk.items)).restate(_filling)

    async def _stored(self, ctx: Context, source: Input, store: "_Store | None") -> Chunks:
        pieces: list[Items] = []
        count, nbytes, end = 0, 0, constant(None)
        async for chunk in source:
            store = store if chunk.failure is None else None
            if store is not None and chunk.size:
                pieces.append(protected_items(chunk.items))
                count, nbytes = count + chunk.size, nbytes + items_nbytes(chunk.items)
                if count >= CHUNK_ELEMENTS or nbytes >= CHUNK_BYTES:
                    await store.append(pieces[0] if len(pieces) == 1 else concatenate(pieces))
                    pieces, count, nbytes = [], 0, 0
            end = chunk.end
            yield chunk
        if store is not None and not source.drained:
            if pieces:
                await store.append(concatenate(pieces))
            if source.replay.repeatable and not (self.path and source.replay.has_holes):
                whole = source.replay.again(None, end())
                stretch = whole and whole.stretch()
                await store.seal(self._fill_id(ctx, stretch), stretch)
            else:
                await store.seal(secrets.randbits(52) | _UNREPEATABLE, None)

    @cached_property
    def made_by(self) -> str:
        """A share goes by the whole's, since its lap may begin after the functions have run."""
        return self.whole.made_by if self.whole else identity(self.input)

    def _fill_id(self, ctx: Context, stretch: Stretch | None) -> int:
        seeds = [ctx.resources.seeds.get(seed) for seed in seeds_to_draw(self.input)]
        holes = (
            [json.dumps(stretch["holes"], sort_keys=True)] if stretch and stretch["holes"] else []
        )
        return derive_key(seeds, *ctx.salt(self), *holes) % _UNREPEATABLE

    def partitioned(self, part: Partition) -> Node:
        for node in self.input.walk() if part.elastic else ():
            require(
                not (node.traits.permutes and node.own_seed and node.own_seed.each_epoch),
                f"{node.label()} may give a partition of data_parallel other elements in each "
                f"epoch, so {self.label()} could keep some twice and others never: shuffle after "
                "the cache, and pass shuffle=False to list_files",
            )
        path = self.path and f"{self.path}-{part.number:05d}-of-{part.total:05d}"
        whole, input = self.whole or self, part.of(self.input)
        parts = repr((self.parts, part.total, part.number, part.elastic, fingerprint(input)))
        share = replace(self, input=input, path=path, whole=whole, parts=parts)
        object.__setattr__(share, "memory", whole.shares.setdefault(parts, []))
        return share

    @property
    def nbytes(self) -> int:
        """Of what it holds in memory."""
        return sum(items_nbytes(items) for filling in self.memory for items in filling.runs)


class _Filling(NamedTuple):
    runs: list[Items]
    id: int
    stretch: Stretch | None


class _MemoryStore:
    def __init__(self, memory: list[_Filling]) -> None:
        self._memory = memory  # at most one sealed filling, shared by all runs
        self._runs: list[Items] = []

    @property
    def size(self) -> int:
        return sum(map(len, self._memory[0].runs))

    @property
    def stretch(self) -> Stretch | None:
        return self._memory[0].stretch

    async def find(self) -> int | None:
        return self._memory[0].id if self._memory else None

    async def read(self, skip: int) -> AsyncGenerator[Items, None]:
        for items in self._memory[0].runs:
            if skip < len(items):
                yield items[skip:]
            skip = max(0, skip - len(items))

    async def append(self, items: Items) -> None:
        self._runs.append(items)

    async def seal(self, fill: int, stretch: Stretch | None) -> None:
        if not self._memory:
            self._memory.append(_Filling(self._runs, fill, stretch))


class _FileStore:
    stretch = None  # a file outlives its run, and is seldom filled again

    def __init__(self, ctx: Context, node: Cache) -> None:
        self._ctx, self._path = ctx, node.path
        self._node = node
        self._sink: FileWriter | None = None
        self.size = 0

    async def find(self) -> int | None:
        node, threads = self._node, self._ctx.resources.threads
        contents = await threads.run(cache_file.inspect, self._path)
        if contents is None or not node.trust:  # now, before any function has changed anything
            await threads.run(lambda: node.made_by)
        if contents is None:
            return None
        describe = format_1.fingerprint if contents.format == 1 else fingerprint
        if not node.trust:
            if comparable(contents.plan, plan := describe(node.input)) != plan:
                self._refuse("another pipeline or shard, or from other files")
            if contents.identity not in (None, node.made_by):
                self._refuse("other functions or data, or under another version of Python")
        self.size = contents.size
        return contents.fill

    def _refuse(self, maker: str) -> None:
        raise StateError(
            f"{self._path} was filled by {maker}: delete it, or give {self._node.label()} a "
            "filename of its own. To read it as it is, pass trust=True"
        )

    async def read(self, skip: int) -> AsyncGenerator[Items, None]:
        async for [items] in off_loop(self._ctx, partial(cache_file.read, self._path, skip)):
            yield items

    async def append(self, items: Items) -> None:
        self.size += len(items)
        await self._write(partial(cache_file.block, items))

    async def seal(self, fill: int, stretch: Stretch | None) -> None:
        sink = await self._write(partial(cache_file.footer, self.size, fill))
        await sink.finish()

    async def _write(self, make: Callable[[], bytes]) -> FileWriter:
        if self._sink is None:
            file = File(self._path, None).create()
            self._sink = self._ctx.own(FileWriter(self._ctx.resources.threads, file))
            plan = fingerprint(self._node.input)
            await self._write(partial(cache_file.header, plan, self._node.made_by))
        await self._sink.write(make)
        return self._sink


_Store = _MemoryStore | _FileStore


def _filling(state: State, _: int) -> State:
    return {"input": state}


def _at_index(saved: dict[str, State], start: int, k: int) -> State:
    state = {"index": start + k, **saved}
    return state if saved["exact"] else Inexact(state)
