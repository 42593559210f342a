"""Opening the inner datasets of an `interleave`."""

import asyncio
import gc
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from types import CellType
from typing import Any, ClassVar

from aiodata._checks import AUTOTUNE, awaits, require
from aiodata._core.calls.failures import is_end
from aiodata._core.calls.function import UserFunction, discard, resolved
from aiodata._core.calls.reuse import unshared
from aiodata._core.concurrency.signals import Signal
from aiodata._core.plan.chunk import Chunk, Chunks, LazyState, Origin, State, origin_of_part
from aiodata._core.plan.node import INFINITE, Node, Stage, frozen, is_live, is_one_pass
from aiodata._core.plan.records import check_traceable, sources_of
from aiodata._core.plan.seeds import Seed, derive_key
from aiodata._core.resume.identity import held_iterators
from aiodata._core.resume.ledger import Entry, Hold, Ledger
from aiodata._core.runtime.channel import Channel, read_ahead
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import Input
from aiodata._operators.stages.sharding import auto_shard, check_cuts, elastic_partition
from aiodata._operators.stages.short_lists import ShortLists

_WRAPPERS = (Iterator, AsyncIterator, tuple, CellType)  # `zip` keeps its iterators in a tuple
_MOST_WRAPPERS = 4


@frozen
class Interleaving(Stage):
    """The arguments of `interleave`, `flat_map` and the readers."""

    free: ClassVar[tuple[str, ...]] = (
        *("num_parallel_calls", "buffer_output_elements", "prefetch_input_elements"),
        *("seed", "seeds_shared", "elastic"),
    )

    function: UserFunction
    as_node: Callable[[Any], Node]  # takes what the function returns
    cycle_length: int = 1
    block_length: int = 1
    num_parallel_calls: int | None = None
    sloppy: bool = False
    buffer_output_elements: int | None = None
    prefetch_input_elements: int | None = None
    seed: Seed | None = field(default_factory=lambda: Seed(None))  # for inner datasets with none
    inner_shards: tuple[tuple[int, int], ...] = ()  # taken of each inner dataset, in this order
    seeds_shared: bool = False  # by all that take those shards
    elastic: bool = False  # those shards are partitions of `data_parallel`

    def inner_plan(self, result: Any) -> Node:
        return self.as_node(result)


@dataclass(slots=True)
class Inner:
    """The open dataset of the input's element `number`, which has the state `before` it."""

    number: int
    before: LazyState
    state: State  # that it was opened with
    source: Input
    chunks: Input | Channel
    origin: Origin | None
    has_records: bool
    hold: Hold | None = None


class Inners:
    """Gives a chunk of one `Inner` for each element of the input, or `JoinedLists` for several.

    In parallel, tasks open and read them ahead, and notify `arrived` when a chunk is ready.
    """

    def __init__(self, node: Interleaving, ctx: Context, state: State) -> None:
        self._node, self._ctx = node, ctx
        position = Ledger.input_state(state and state["input"])
        source = None if node.traits.has_records else ctx.scope.source  # a path is no record
        self.outer = ctx.open(node.input, position, rereads=True, source=source)
        self.ledger = Ledger(self.outer.replay, state and state["input"])
        self.arrived = Signal()
        # What comes of a message that was accepted must be delivered, even in a drain.
        self._finishes = ctx.scope.finishes or is_live(node.input.walk())
        self._saved = {part["number"]: part["input"] for part in (state["open"] if state else ())}
        # Where each inner dataset is sharded, all shards must draw alike up to that cut.
        self._entropy = ctx.random_key(replace(node, inner_shards=())) if node.seed else 0
        self._shards = ctx.scope.shards | node.input.shards
        self._last_iterators: list[object] = []
        self._rotates = (
            node.inner_shards and ctx.scope.began_in >= 3 and node.input.cardinality() == INFINITE
        )
        # A trail counts each inner dataset, a trace checks it, and a shard cuts it.
        needs_each = ctx.replay.trail or ctx.scope.source is not None or node.inner_shards
        self._joins_lists = node.kind == "flat_map" and not needs_each
        self._vacancies = node.cycle_length + max(0, node.prefetch_input_elements or 0)
        self._vacated = Signal()
        self._gate = None
        self.chunks: Chunks | Channel = ctx.own(self._open_each())
        if calls := node.num_parallel_calls:
            if calls != AUTOTUNE and calls < self._vacancies:
                self._gate = asyncio.Semaphore(calls)
            ctx.meter.parallelism = calls if self._gate else self._vacancies
            self.chunks = read_ahead(ctx, self._open_each(), self._vacancies, self.arrived)

    @property
    def finishes(self) -> bool:
        """Whether a drain lets the open datasets run to their ends."""
        return self._finishes or is_live(self.outer.inner_nodes)

    def hold(self, inner: Inner, after: LazyState) -> None:
        """Keep every position before this dataset's element, until `close`."""
        origins = None if inner.origin is None else [inner.origin]
        inner.hold = self.ledger.hold(inner.before, [inner.number], origins)
        self.ledger.frontier = after

    def close(self, inner: Inner) -> None:
        assert inner.hold is not None
        self.ledger.release(inner.hold)
        self._ctx.disown(inner.chunks)
        self._vacancies += 1
        self._vacated.notify()

    async def _open_each(self) -> Chunks:
        try:
            async for entry in self._ctx.own(self.ledger.read(self.outer)):
                if not entry.chunk.size:
                    yield entry.chunk
                lists = ShortLists(self._ctx, self.ledger, entry)
                for index, element in enumerate(entry.chunk.items):
                    if not self._vacancies and self._node.num_parallel_calls:
                        await self._vacated.until(lambda: self._vacancies)
                    made: Sequence[Any] | Node | Exception
                    holder: list[Any] = []  # a variable that held the result would cost a copy
                    try:
                        with self._ctx.meter.at_work() if self._ctx.concurrent else nullcontext():
                            holder.append(self._node.function(element))
                            if awaits(type(holder[0])):
                                for chunk in lists.flush():  # they must not wait for it
                                    yield chunk
                                holder.append(await resolved(holder.pop()))
                            made = self._list_or_plan(unshared(holder.pop(), element))
                    except Exception as error:
                        made = error
                    finally:
                        discard(holder.pop() if holder else None)
                    if isinstance(made, (list, tuple)):
                        lists.add(index, made)
                        if lists.may_grow():
                            continue
                    for chunk in lists.flush():
                        yield chunk
                    if isinstance(made, Node):
                        after = entry.chunk.state_after(index + 1)
                        yield Chunk.at(after, [self._open(made, entry, index)])
                    elif isinstance(made, Exception):
                        if is_end(made):
                            return
                        yield self._failed(made, entry, index)
        finally:
            await self.outer.aclose()

    def _list_or_plan(self, result: Any) -> Sequence[Any] | Node:
        # A list needs an opening of its own for a restore to go on in, or a drain to stop in.
        may_join = self._joins_lists and not self._saved and not self._ctx.resources.drain.fired
        return result if may_join and ShortLists.suits(result) else self._node.inner_plan(result)

    def _failed(self, error: Exception, entry: Entry, index: int) -> Chunk:
        after, number = entry.chunk.state_after(index + 1), entry.number + index
        place = partial(self.ledger.place_in_input, number)
        return self._ctx.fail(error, number, after, entry.chunk.origin(index), place)

    def _open(self, plan: Node, entry: Entry, index: int) -> Inner:
        node, ctx, number = self._node, self._ctx, entry.number + index
        for count, own in node.inner_shards:
            # Or a shard would repeat the same elements, and those of a small one more often.
            turn = derive_key(count, number) if self._rotates else 0
            shard = count, (own + turn) % count
            if node.elastic:
                plan = elastic_partition(plan, *shard)
            else:
                plan = check_cuts(plan, auto_shard(plan, *shard, seeds_shared=node.seeds_shared))
        self._announce(plan)
        state = None if self.outer.replay.diverged else self._saved.pop(number, None)
        # An element has the record of the one that it was made from, unless it is a file's.
        reads_files = ctx.scope.source is not None and (
            node.traits.has_records
            or any(n.traits.opens_datasets for n in sources_of(plan).values())
        )
        if reads_files and not node.traits.has_records:
            check_traceable(plan)
        source = ctx.open(
            plan,
            state,
            ctx.exact_limit,
            laps=(*ctx.scope.laps, number),
            inner=(plan, self._entropy),
            origin=(origin := origin_of_part(entry.chunk.origin(index))),
            source=ctx.scope.source if reads_files else None,
            shards=self._shards,
            finishes=self.finishes,
            turns=ctx.scope.turns * node.cycle_length,
            parallel_copies=ctx.scope.parallel_copies * ctx.meter.parallelism,
        )
        self._vacancies -= 1
        chunks: Input | Channel = source
        if node.num_parallel_calls:
            tuned = node.num_parallel_calls == AUTOTUNE
            capacity = node.buffer_output_elements or (AUTOTUNE if tuned else 2 * node.block_length)
            chunks = read_ahead(ctx, source, capacity, self.arrived, self._gate)
        return Inner(number, entry.state_after(index), state, source, chunks, origin, reads_files)

    @cached_property
    def _held_iterators(self) -> list[object]:
        return held_iterators(self._node)

    def _announce(self, plan: Node) -> None:
        """Put the plan's nodes before the checks that the outer plan has had."""
        earlier, self._last_iterators = self._last_iterators, []
        for node in plan.walk():
            if node.traits.acknowledged:
                require(
                    False, "an acknowledged source cannot be an inner dataset: use Dataset.merge"
                )
            if is_one_pass(node) and not node.traits.shared and node.consumes is not None:
                self._last_iterators.append(node.consumes)
                if not _draws_on(node.consumes, [*earlier, *self._held_iterators]):
                    continue  # the function made it for this element, and would make it again
            self._ctx.add_inner_node(node)


def _draws_on(iterator: object, others: list[object]) -> bool:
    """Whether it is one of the others, or wraps one as `islice` or a generator expression does."""
    known, wrapped = set(map(id, others)), [iterator]
    for _ in range(_MOST_WRAPPERS if others else 0):
        if not known.isdisjoint(map(id, wrapped)):
            return True
        wrappers = (part for part in wrapped if isinstance(part, _WRAPPERS))
        wrapped = gc.get_referents(*wrappers)
    return False
