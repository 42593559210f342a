"""Dealing a reader's files in blocks: to partitions, and in a drawn order for its `shuffle`."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from aiodata._checks import require
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import INFINITE, Node, Partition, Shards, Stage, frozen
from aiodata._core.plan.seeds import Seed, derive_key, permuted
from aiodata._core.plan.traits import Traits
from aiodata._core.runtime.context import Context
from aiodata._operators.sources.corpus import Corpus, Dealt, FileBlock
from aiodata._operators.sources.files import DealtFile, Files, checked_path
from aiodata._operators.sources.memory import Elements
from aiodata._operators.stages import dealing_format_2
from aiodata.errors import StateError

_MANY_FILES = 32  # for each partition. That many are dealt whole, without asking for their sizes.
_FAR_FROM_EVEN = 1.5  # the largest share over the smallest
_MOST_PATHS = 5_000_000
_BLOCKS_KEPT = 1 << 19  # of the laps that partitions may still come to
_READERS_KEPT = 4096
_BLOCKS_AT_ONCE = 256


def go_round_evenly(paths: Node, partitions: int) -> bool:
    """Whether there are many files for each partition, and none is a large part of a share."""
    largest = [node.largest_share for node in paths.walk() if isinstance(node, Files)]
    is_skewed = max(largest, default=0) * partitions > 4 / _MANY_FILES
    return not (is_skewed or paths.has_fewer_than(_MANY_FILES * partitions))


def can_be_listed(paths: Node) -> bool:
    """Whether the paths end, and every partition would get them in the same order."""
    nodes = list(paths.walk())
    ends = paths.cardinality() >= 0 or all(node.cardinality() != INFINITE for node in nodes)
    return ends and all(
        node.traits.repeatable and not (node.traits.permutes and node.own_seed is None)
        for node in nodes
    )


@frozen
class DealFiles(Stage):
    """The blocks of its input's files that are in one share, in a drawn order if it has a seed.

    Its state has the `count` that it has given, and a checksum of the `sizes` that it went by.
    """

    kind = "deal_files"
    traits = Traits(repeatable=True, seeks=True)
    free = ("corpus",)

    corpus: Callable[[], Corpus]
    shares: tuple[tuple[int, int], ...] = ()  # each as (count, index), of the one before it
    seed: Seed | None = None
    elastic: bool = False

    def __post_init__(self) -> None:
        self.amend_traits(permutes=self.seed is not None)

    async def run(self, ctx: Context, state: State) -> Chunks:
        if (dealt := await _shared_by_partitions(ctx).dealt(ctx, self)) is None:
            return
        if state and state["sizes"] != dealt.checksum:
            raise StateError(f"the files of {self.label()} have changed since the state was saved")
        blocks = self._own(ctx, dealt)
        given = state["count"] if state else 0
        yield Chunk((), partial(_save, dealt.checksum, given))  # so that the first state has it
        for start in range(given, len(blocks), _BLOCKS_AT_ONCE):
            files = [DealtFile(*block) for block in blocks[start : start + _BLOCKS_AT_ONCE]]
            yield Chunk(files, partial(_save, dealt.checksum, start))

    def deal(self, ctx: Context, corpus: Corpus, paths: list[str]) -> Dealt:
        """All shares. It blocks."""
        total = self.shares[0][0] if self.shares else 1
        if self.seed is None:
            legacy = ctx.scope.began_in < 3
            return (dealing_format_2.deal if legacy else Corpus.deal)(corpus, paths, total)
        # Only the partitions of `data_parallel` are sure to have the same seed.
        key = derive_key(self.seed.given, ctx.scope.epoch) if self.elastic else 0
        return corpus.deal(sorted(paths), total, key)

    def _own(self, ctx: Context, dealt: Dealt) -> Sequence[FileBlock]:
        first, *others = self.shares or [(1, 0)]
        blocks = dealt.shares[first[1]]
        for count, index in others:
            blocks = blocks[index::count]
        self._check_even(ctx, dealt)
        if self.seed is None:
            return blocks
        order = permuted(ctx.random_key(self), len(blocks), np.arange(len(blocks)))
        return [blocks[number] for number in order.tolist()]

    def _check_even(self, ctx: Context, dealt: Dealt) -> None:
        least, most = dealt.extremes
        if dealt.has_whole_files and most > _FAR_FROM_EVEN * least:
            ctx.warn_once(
                "uneven",
                f"some files cannot be cut, so its {len(dealt.shares)} partitions get from "
                f"{least:.1%} to {most:.1%} of the data, and some finish a pass early: decompress "
                "the files, write more of one size, or use fewer partitions",
            )

    def partitioned(self, part: Partition) -> Node:
        chosen = self.input.inputs[0] if self.input.traits.permutes and self.input.inputs else None
        for node in () if part.seeds_shared else (chosen or self.input).walk():
            require(
                not (node.traits.permutes and node.own_seed and node.own_seed.given is None),
                f"{node.label()} has no seed, so the shards of {self.label()} may not agree on "
                "its files: give it one",
            )
        elastic = self.elastic if self.shares else part.elastic
        return replace(self, shares=(*self.shares, (part.total, part.number)), elastic=elastic)

    def has_fewer_than(self, count: int) -> bool:
        return False

    @property
    def own_shards(self) -> Shards:
        return frozenset(self.shares)


class _Deals:
    """What the partitions and laps of a run share, so that they list and cut the files once."""

    def __init__(self, _: Context) -> None:
        self._corpora: dict[object, tuple[Corpus, asyncio.Lock]] = {}
        self._dealt: dict[object, Dealt] = {}
        self._blocks = 0

    async def dealt(self, ctx: Context, node: DealFiles) -> Dealt | None:
        """`None` if a drain stopped the listing."""
        reader = node.input, node.corpus, node.shares and node.shares[0][0]
        if reader not in self._corpora:
            if len(self._corpora) == _READERS_KEPT:
                del self._corpora[next(iter(self._corpora))]
            self._corpora[reader] = node.corpus(), asyncio.Lock()
        corpus, lock = self._corpora[reader]
        key = reader, ctx.scope.epoch, () if _is_fixed(node.input) else ctx.scope.laps
        async with lock:
            if key not in self._dealt:
                if (paths := await _listed(ctx, node)) is None:
                    return None
                self._keep(key, await ctx.resources.threads.run(node.deal, ctx, corpus, paths))
            return self._dealt[key]

    def _keep(self, key: object, dealt: Dealt) -> None:
        while self._blocks > _BLOCKS_KEPT:
            self._blocks -= self._dealt.pop(next(iter(self._dealt))).weight
        self._dealt[key] = dealt
        self._blocks += dealt.weight

    async def aclose(self) -> None:
        for corpus, _ in self._corpora.values():
            corpus.cancel()


def _shared_by_partitions(ctx: Context) -> _Deals:
    """Those of an inner dataset last only as long as it does."""
    while ctx.consumer is not None and ctx.consumer.scope.inner is ctx.scope.inner:
        ctx = ctx.consumer
    return ctx.shared(_Deals)


async def _listed(ctx: Context, node: DealFiles) -> list[str] | None:
    source, paths = ctx.open(node.input, None, skips_errors=False), list[str]()
    async for chunk in source:
        paths += map(checked_path, chunk.items)
        require(len(paths) <= _MOST_PATHS, f"{node.label()} can deal {_MOST_PATHS:,} files at most")
    return None if source.drained else paths


def _is_fixed(paths: Node) -> bool:
    """Whether every lap has the same paths, in the same order."""
    return all(
        (node.inputs or isinstance(node, Elements)) and node.own_seed is None
        for node in paths.walk()
    )


def _save(checksum: int, given: int, k: int) -> State:
    return {"sizes": checksum, "count": given + k}
