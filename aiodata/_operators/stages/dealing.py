"""Dealing out a reader's files to the partitions of `data_parallel`, in equal shares of bytes."""

import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import accumulate

from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import INFINITE, Node, Shards, Stage, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.runtime.context import Context
from aiodata._formats.cuts import Part
from aiodata._io.file import File
from aiodata._operators.sources.files import DealtFile, Files, checked_path
from aiodata.errors import StateError

_MANY_FILES = 32  # for each partition. That many are dealt whole, without asking for their sizes.
_LOOKUPS_AT_ONCE = 16
_FAR_FROM_EVEN = 1.5  # the largest share over the smallest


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


class Sizes:
    """The sizes of a reader's files, which are looked up once for all partitions and epochs."""

    def __init__(self, file_at: Callable[[str], File]) -> None:
        self.file_at = file_at
        self._known: dict[str, int | None] = {}

    def of(self, paths: list[str]) -> list[int | None]:
        missing = [path for path in paths if path not in self._known]
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            self._known |= dict(zip(missing, pool.map(self._look_up, missing), strict=True))
        return [self._known[path] for path in paths]

    def _look_up(self, path: str) -> int | None:
        file = self.file_at(path)
        return file.size() if file.has_ranges() else None


@frozen
class DealFiles(Stage):
    """Lays all files of its input end to end, and gives the stretch of partition `number`.

    Its state has the `count` that it has given, and a checksum of the `sizes` that it went by.
    """

    kind = "deal_files"
    traits = Traits(repeatable=True, seeks=True)

    total: int
    number: int
    sizes: Sizes
    can_cut: Callable[[File], bool]

    async def run(self, ctx: Context, state: State) -> Chunks:
        source = ctx.open(self.input, None, skips_errors=False)
        paths = [checked_path(path) async for chunk in source for path in chunk.items]
        if source.drained:
            return
        sizes = await ctx.resources.threads.run(self.sizes.of, paths)
        checksum = zlib.crc32(repr(sizes).encode())
        if state and state["sizes"] != checksum:
            raise StateError(f"the files of {self.label()} have changed since the state was saved")
        known = [size for size in sizes if size is not None]
        if len(known) == len(paths) and all(map(self.can_cut, map(self.sizes.file_at, paths))):
            dealt = self._parts(paths, known)
        else:
            dealt = [DealtFile(path, None) for path in paths[self.number :: self.total]]
            self._warn_if_uneven(ctx, known if len(known) == len(paths) else [1] * len(paths))
        given = state["count"] if state else 0
        yield Chunk((), partial(_save, checksum, given))  # so that even the first state has it
        if given < len(dealt):
            yield Chunk(dealt[given:], partial(_save, checksum, given))

    def _parts(self, paths: list[str], sizes: list[int]) -> list[DealtFile]:
        starts = list(accumulate(sizes, initial=0))
        low, high = (starts[-1] * n // self.total for n in (self.number, self.number + 1))
        dealt, share = [], starts[-1] // self.total
        for place, (path, start, size) in enumerate(zip(paths, starts, sizes, strict=False)):
            part = Part(max(0, low - start), min(size, high - start), size, share)
            if part.start < part.stop:
                dealt.append(DealtFile(path, None if part.stop - part.start == size else part))
            elif not size and place % self.total == self.number:  # a pipe, say, has records
                dealt.append(DealtFile(path, None))
        return dealt

    def _warn_if_uneven(self, ctx: Context, sizes: list[int]) -> None:
        shares = [sum(sizes[number :: self.total]) for number in range(self.total)]
        if max(shares) > _FAR_FROM_EVEN * min(shares):
            least, most = (f"{share / sum(shares):.1%}" for share in (min(shares), max(shares)))
            ctx.warn_once(
                "uneven",
                f"its {len(sizes)} files go whole to the {self.total} partitions of data_parallel, "
                f"which get from {least} to {most} of the data. Only uncompressed files are cut, "
                "and not with with_keys, skipped damage or an encoding other than UTF-8: "
                "decompress them, or write more files of one size",
            )

    @property
    def own_shards(self) -> Shards:
        return frozenset([(self.total, self.number)])


def _save(checksum: int, given: int, k: int) -> State:
    return {"sizes": checksum, "count": given + k}
