"""`interleave`, and its special cases: `flat_map`, and reading files."""

import math
import os
from collections.abc import Callable, Mapping
from dataclasses import field, replace
from functools import cached_property, partial
from typing import Any

from aiodata._checks import check_integer, check_tunable
from aiodata._core.calls.retry import Retry
from aiodata._core.plan.chunk import Chunks, State
from aiodata._core.plan.node import Node, Partition, Shards, frozen
from aiodata._core.plan.records import Shelf
from aiodata._core.plan.seeds import Seed
from aiodata._core.plan.traits import SHARDABLE
from aiodata._core.runtime.context import Context
from aiodata._formats.cuts import Span
from aiodata._formats.format import Format, defines, settings_of
from aiodata._io.file import File
from aiodata._io.part import FilePart
from aiodata._operators.sources.corpus import Corpus, OneRecord
from aiodata._operators.sources.files import DealtFile, Files, ReadFile, checked_path
from aiodata._operators.sources.follow import FollowFiles
from aiodata._operators.sources.memory import Elements
from aiodata._operators.sources.retried_file import RetriedFile
from aiodata._operators.stages.cycle import Cycle
from aiodata._operators.stages.dealing import DealFiles, can_be_listed, go_round_evenly
from aiodata._operators.stages.inners import Interleaving
from aiodata._operators.stages.repeat import Repeat
from aiodata._operators.stages.share import Share

DEFAULT_CYCLE_LENGTH = 8


@frozen
class Interleave(Interleaving):
    kind = "interleave"
    traits = SHARDABLE._replace(opens_datasets=True, cuts=True, passes_barriers=True)

    def __post_init__(self) -> None:
        check_integer("cycle_length", self.cycle_length, 1)
        check_integer("block_length", self.block_length, 1)
        check_tunable("num_parallel_calls", self.num_parallel_calls)
        check_tunable("buffer_output_elements", self.buffer_output_elements)
        check_tunable("prefetch_input_elements", self.prefetch_input_elements, 0)
        self.amend_traits(repeatable=not self.sloppy)

    def run(self, ctx: Context, state: State) -> Chunks:
        return Cycle(self, ctx, state).run()

    def partitioned(self, part: Partition) -> Node:
        # A seed that one rank drew would be lost when the partition moves to another.
        node = replace(self, seed=Seed(0)) if part.elastic and self.seed else self
        if not self.input.has_fewer_than(part.total):
            return replace(node, input=part.of(self.input))
        shards = (*self.inner_shards, (part.total, part.number))
        return replace(
            node, inner_shards=shards, seeds_shared=part.seeds_shared, elastic=part.elastic
        )

    def has_fewer_than(self, count: int) -> bool:
        return False

    @property
    def own_shards(self) -> Shards:
        return frozenset(self.inner_shards)


@frozen
class FlatMap(Interleave):
    kind = "flat_map"


@frozen
class Read(Interleave):
    """The records of the files that its input names."""

    kind = "read"
    traits = Interleave.traits._replace(has_records=True)
    free = (
        *Interleave.free,
        "storage_options",
        "retry",
        "record_spec",
        "compression",
        "shares_reads",
    )

    reader: str = field(kw_only=True)
    codec: Format = field(kw_only=True)  # under the name that states have for it
    with_keys: bool = False
    compression: str | None = "auto"  # which only says how to get at the same bytes
    storage_options: Mapping[str, Any] | None = None
    retry: Retry | None = None
    record_spec: Any = None
    shares_reads: bool = False  # `cycle_length` is for all partitions of `data_parallel` together

    def run(self, ctx: Context, state: State) -> Chunks:
        scope = ctx.scope
        # These are rare, and need what only the opening of an inner dataset does.
        is_special = scope.began_in < 3 or scope.changed or scope.finishes
        if self._reads_on and not is_special:
            return Share(self, ctx, state, self.inner_plan).run()
        return super().run(ctx, state)

    @cached_property
    def _reads_on(self) -> bool:
        """Whether one thread reads all of a share. Otherwise each block is opened by itself."""
        files = self._listed
        are_local = isinstance(files, Files) and files.are_local
        in_turn = isinstance(self.input, DealFiles) and self.cycle_length == 1
        # Sections take long to decode, so the next is read at the same time.
        return are_local and in_turn and not (self.retry or defines(self.codec, "sections"))

    def inner_plan(self, result: Any) -> ReadFile:
        path, part = result if type(result) is DealtFile else (checked_path(result), None)
        reopens = part or (self.elastic and os.path.isfile(path) and self.codec.streams)
        stored = path, self.compression, self.storage_options
        known = part.known if type(part) is Span else None
        return ReadFile(
            FilePart(*stored, known=known) if reopens else File(*stored),
            self.codec,
            self.retry,
            self.with_keys,
            part,
            self._follows,
            built_at=self.built_at,
        )

    @cached_property
    def _follows(self) -> bool:
        return isinstance(next(iter(self.input.walk())), FollowFiles)

    def one_record(self, shelf: Shelf, place: int) -> Node | None:
        if shelf.file is None:
            return None
        part = OneRecord(self._corpus, shelf.span, place)
        return self.inner_plan(DealtFile(self.file_names.get(shelf.file, shelf.file), part))

    @cached_property
    def file_names(self) -> dict[str, str]:
        """Each with its location, which may have a password or a signature besides."""
        paths = self._listed.elements if self._listed else ()
        return {File(path).path: path for path in map(checked_path, paths)}

    @cached_property
    def _listed(self) -> Elements | None:
        """The list that all its paths come from, if there is one."""
        source, *stages = self.input.walk()
        keeps_paths = all(n.traits.keeps_elements or isinstance(n, DealFiles) for n in stages)
        return source if isinstance(source, Elements) and keeps_paths else None

    def dealt(self, shares: tuple[tuple[int, int], ...], seed: Seed | None) -> "Read":
        """This reader, of the blocks of its files."""
        blocks = DealFiles(
            self.input,
            self._corpus,
            shares,
            seed,
            name=f"{self.name}_blocks",
            built_at=self.built_at,
        )
        return replace(self, input=blocks)

    def partitioned(self, part: Partition) -> Node:
        paths = self.input
        if not part.elastic:
            return super().partitioned(part)
        if isinstance(paths, DealFiles):
            reads = math.ceil(self.cycle_length / (part.total if self.shares_reads else 1))
            ahead = min(reads, self.prefetch_input_elements or 0)
            return replace(
                self,
                input=part.of(paths),
                cycle_length=reads,
                num_parallel_calls=reads + ahead,
                prefetch_input_elements=ahead,
                elastic=True,
            )
        if not go_round_evenly(paths, part.total):
            if isinstance(paths, Repeat):  # so that each lap is dealt by itself
                return paths.of(self._of_one_lap).partitioned(part)
            if can_be_listed(paths):
                return replace(self.dealt(((part.total, part.number),), None), elastic=True)
        if paths.has_fewer_than(part.total):
            self.warn(
                "every partition of data_parallel reads all of each file to keep its share, since "
                "the paths are endless or in no fixed order: list them in a fixed order, and put "
                "repeat() last"
            )
            return super().partitioned(part)
        return replace(self, input=part.of(paths), elastic=True)

    @cached_property
    def _of_one_lap(self) -> "Read":
        return replace(self, input=self.input.inputs[0])

    @cached_property
    def _corpus(self) -> Callable[[], Corpus]:
        """Partitions know by this one object that they have the same files."""
        stored = {"compression": self.compression, "storage_options": self.storage_options}
        file_at = partial(RetriedFile, retry=self.retry, **stored)  # type: ignore[arg-type]
        return partial(Corpus, self.codec, file_at, self.with_keys)

    def spec(self) -> Any:
        return self.record_spec

    def settings(self) -> dict[str, Any]:
        settings: dict[str, Any] = {"cycle_length": None, "num_parallel_reads": self.cycle_length}
        if self.reader == "read_files":
            settings["codec"] = [type(self.codec), settings_of(self.codec)]
        return settings
