"""What the engine does for every stage: opening, closing, measuring and giving way."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NamedTuple, Protocol, Self, TypeVar

from aiodata._core.calls.failures import annotate, is_end, unless_cancelled
from aiodata._core.concurrency.host import Host, LoopThread
from aiodata._core.concurrency.interrupt import RECANCEL, Interrupt, Watch
from aiodata._core.concurrency.threads import Threads
from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.monitor import Monitor, SourceMeter
from aiodata._core.plan.chunk import Chunk, LazyState, Origin, State
from aiodata._core.plan.node import Node, Outline, Shards, is_rereadable, seeds_to_draw
from aiodata._core.plan.seeds import Seed, derive_key
from aiodata._core.resume.checkpoint import FORMAT
from aiodata._core.resume.commits import Commits
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Outdated
from aiodata._core.runtime.memory import MemoryBudget


class Closable(Protocol):
    async def aclose(self) -> object: ...


T = TypeVar("T")
C = TypeVar("C", bound=Closable)


_UNWATCHED = Activity()  # belongs to no meter, so what is written to it is never read


@dataclass
class RunResources:
    """What all stages of a run share."""

    seeds: dict[Seed, int]
    commits: Commits
    monitor: Monitor
    memory: MemoryBudget
    cpus: int
    report: Callable[[BaseException], None]  # takes errors that have no place among the elements
    local_reads: threading.Semaphore  # more threads than CPUs would only fight for the GIL
    drain: Interrupt = field(default_factory=Interrupt)
    threads: Threads = field(default_factory=Threads)
    loop_threads: dict[Meter, LoopThread] = field(default_factory=dict)
    inner_nodes: dict[object, Node] = field(default_factory=dict)  # see `add_inner_node`
    column_types: dict[str, Any] = field(default_factory=dict)  # of the blocks read, for a sink
    rank_limits: dict[Meter, Any] = field(default_factory=dict)  # see `RankLimit`
    idle_tuners: dict[tuple[Meter, bool], Any] = field(default_factory=dict)  # see `Dispatcher`
    read_now: Callable[[], Chunk | None] | None = None  # see `offer_read_now`


class Scope(NamedTuple):
    """What a stage inherits from those downstream of it."""

    epoch: int
    began_in: int = FORMAT  # the epoch began in a state of this format, and ends as it would have
    laps: tuple[int, ...] = ()  # of each enclosing `repeat`, and the element of each `flat_map`
    repeats: tuple[tuple[int, int], ...] = ()  # the lap and the count of each enclosing `repeat`
    inner: tuple[Node, int] | None = None  # the plan that a function built, and a seed for it
    origin: Origin | None = None  # that of the element that this inner plan came from
    shards: Shards = frozenset()  # those taken of the element that this inner plan came from
    skips_errors: bool = False  # there is an `ignore_errors` downstream
    paired: bool = False  # a `zip` downstream pairs the output with that of other stages
    finishes: bool = False  # this is the rest of an accepted message, which a drain lets through
    turns: int = 1  # how many inputs are read in turn, of which this is one
    parallel_copies: int = 1  # how many copies of the stage run at once
    partitions: int = 1  # how many partitions of `data_parallel` run here, of which this is one
    changed: tuple[str, ...] = ()  # the kinds of stage that had other arguments in the saved state

    @property
    def source_epoch(self) -> int:
        """For a source's `set_epoch`, to which each lap of a `repeat` is an epoch too."""
        epoch = self.epoch
        for lap, count in self.repeats:
            epoch = epoch * max(count, 1) + lap
        return epoch


@dataclass(eq=False, slots=True)
class Context:
    """One opening of a node. It owns the stage's tasks and inputs, and closes them."""

    resources: RunResources
    host: Host
    node: Node
    meter: Meter
    scope: Scope
    consumer: "Context | None" = None
    limit: int | None = None  # the consumer will take no more elements than this, from now on
    wanted: int = 0  # the consumer is going to ask for this many
    replay: Replay = field(default_factory=Replay)
    inner_nodes: dict[object, Node] = field(default_factory=dict)  # see `add_inner_node`
    concurrent: bool = False  # its work is done by tasks, which report their own time
    waited: float = 0.0
    activity: Activity = _UNWATCHED  # the stage's generator, while it awaits no input
    _tasks: dict[asyncio.Task[None], bool] = field(default_factory=dict)  # to "was cancelled"
    _owned: dict[Closable, None] = field(default_factory=dict)

    def open(self, node: Node, state: State, limit: int | None = None, **scope: Any) -> "Input":
        """Start an input, to be read for at most `limit` elements. `scope` changes its scope."""
        while type(state) is Outdated:
            scope["changed"] = (*scope.get("changed", self.scope.changed), *state.kinds)
            state = state.state
        inputs = self.node.inputs
        meter = self.meter.input(inputs.index(node) if node in inputs else -1, node)
        inherited = self.scope._replace(**scope) if scope else self.scope
        ctx = Context(self.resources, self.host, node, meter, inherited, self, limit)
        if not node.traits.repeatable:
            ctx.mark_unrepeatable()
        if node.kind in inherited.changed:
            for downstream in ctx._downstream():
                downstream.replay.diverged = True
        return self.own(Input(ctx, self, state))

    def open_rewritten(self, plan: Node, state: State, limit: int | None = None) -> "Input":
        """`open`, for a plan that runs in place of the stage's input."""
        self.meter.inputs.pop((0, self.node.inputs[0].kind), None)
        return self.open(plan, state, limit)

    def own(self, resource: C) -> C:
        """Close `resource` with the stage. The last one owned is closed first."""
        self._owned[resource] = None
        return resource

    def shared(self, kind: Callable[["Context"], C]) -> C:
        """The stage's one resource of this class, which is made when it is first asked for."""
        found: Any = next((owned for owned in self._owned if type(owned) is kind), None)
        return found or self.own(kind(self))

    def disown(self, resource: Closable) -> None:
        self._owned.pop(resource, None)

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Start a task, which ends with the stage at the latest. It must pass on its errors."""
        self.mark_concurrent()
        task = self.host.group.create_task(work)
        self._tasks[task] = False
        task.add_done_callback(self._tasks.pop)

    def mark_concurrent(self) -> None:
        self.concurrent = True
        self.meter.activities.discard(self.activity)

    async def aclose(self) -> None:
        """Stop the tasks, then close what is owned. If this is cancelled it can be called again."""
        while self._tasks:
            for task, cancelled in list(self._tasks.items()):
                if not cancelled and not (self.host.shutting_down and task.cancelling()):
                    self._tasks[task] = True
                    self.host.cancel(task)
            _, stubborn = await asyncio.wait(self._tasks, timeout=RECANCEL)
            for task in stubborn:
                self.host.cancel(task)
        while self._owned:
            resource = next(reversed(self._owned))
            try:
                await resource.aclose()
            except Exception as error:
                self.resources.report(error)
            self.disown(resource)

    @property
    def exact_limit(self) -> int | None:
        """`limit`, if no failed element can be dropped on the way: for a stage to pass it on."""
        return None if self.scope.skips_errors else self.limit

    def demand(self) -> int:
        """How many elements a source may make at once, without reading ahead of its consumers."""
        if self.wanted or self.consumer is None or not self.consumer.node.traits.passes_demand:
            count = self.wanted or 1
        else:
            count = self.consumer.demand()
        return min(count, self.limit or count)

    def offer_read_now(self, read: Callable[[], Chunk | None]) -> None:
        """Let the consumer call `read` for the next chunk, if no stage stands between the two.

        That saves two turns of the loop for each chunk. It is called only while the source waits
        at a `yield`, and returns `None` to have the source's generator go on instead.
        """
        if self.consumer is not None and self.consumer.consumer is None:
            self.resources.read_now = read

    def source_meter(self) -> SourceMeter:
        """The counters of this stage's messages, for a source that hears what is finished."""
        meter = SourceMeter(self.meter)
        if self.node.traits.acknowledged:
            self.resources.monitor.sources.append(meter)
        return meter

    def fail(
        self, error: BaseException, index: int, after: LazyState, origin: Origin | None = None
    ) -> Chunk:
        """The chunk that stands for a failed element, or raise unless errors are ignored."""
        annotate(error, self.node, index)
        if not self.scope.skips_errors or not isinstance(error, Exception):
            raise error
        self.blame(error, origin)
        return Chunk.at(after, failure=error)

    def blame(self, error: Exception, origin: Origin | None) -> None:
        """Tell the sources that an element is skipped. With no origin, it may be any of theirs."""
        if self.scope.inner is not None and self.consumer is not None:
            self.consumer.blame(error, self.scope.origin)
        else:
            self.resources.commits.blame(error, origin, self.node)

    def mark_unrepeatable(self) -> None:
        """Declare that this stage, and so each one downstream, may not repeat its output."""
        for ctx in self._downstream():
            ctx.replay.repeatable = False

    def mark_diverged(self) -> None:
        """Declare that the output may differ from that of the run whose state is restored."""
        for ctx in self._downstream():
            ctx.replay.repeatable, ctx.replay.diverged = False, True

    def cut_short(self) -> None:
        """Declare that this stage is stopping for a drain, before the end of its data."""
        for ctx in self._downstream():
            ctx.replay.drained = True

    def add_inner_node(self, node: Node) -> None:
        """Show a node of an inner dataset to the stages downstream. They keep one of each sort."""
        seed = node.own_seed
        sort = node.kind, node.traits, seed and seed.given is None
        for ctx in self._downstream():
            if sort in ctx.inner_nodes:
                return
            ctx.inner_nodes[sort] = self.resources.inner_nodes[sort] = Outline.of(node)
            ctx.node.check_upstream(node)

    def _downstream(self) -> "Iterable[Context]":
        ctx: Context | None = self
        while ctx is not None:
            yield ctx
            ctx = ctx.consumer

    def must_stop(self) -> bool:
        """For a source to ask before each chunk: whether a drain has begun."""
        stop = self.resources.drain.fired and not self.scope.finishes
        if stop:
            self.cut_short()
        return stop

    def watch(self, live: bool = False) -> Watch:
        """For a source to read inside. A drain cancels the read, and ends the source's data."""
        stops = live or not self.scope.finishes
        return self.own(Watch(self.resources.drain if stops else Interrupt(), self.cut_short))

    async def poll(self, read: Callable[[], Awaitable[T]], live: bool = False) -> T:
        """Await one `read()` inside a `watch`."""
        watch = self.watch(live)
        try:
            with watch:
                return await read()
        finally:
            await watch.aclose()
            self.disown(watch)

    def random_key(self, node: Node) -> int:
        """The key of a node's draws in this epoch, lap and shard."""
        seed = node.own_seed
        assert seed is not None
        value = self.resources.seeds.get(seed, seed.given)
        if value is None:  # drawn inside a user's function, which will draw another on a restore
            assert self.scope.inner is not None
            plan, entropy = self.scope.inner
            value = derive_key(entropy, seeds_to_draw(plan).index(seed))
        when = (self.scope.epoch, self.scope.laps) if seed.each_epoch else ()
        return derive_key(node.kind, value, when, *self.salt(node))

    def salt(self, node: Node) -> list[tuple[int, int]]:
        """What makes the draws of one shard differ from those of another."""
        return [] if self.scope.began_in == 1 else sorted(self.scope.shards | node.shards)

    def warn_once(self, topic: str, message: str) -> None:
        if topic not in self.meter.warned_of:
            self.meter.warned_of.add(topic)
            self.node.warn(message)


class Input:
    """The chunks of an open node. It closes itself at their end."""

    __slots__ = ("_chunks", "_consumer", "_ctx", "replay")

    def __init__(self, ctx: Context, consumer: Context, state: State) -> None:
        self._ctx, self._consumer, self.replay = ctx, consumer, ctx.replay
        self._chunks = ctx.node.run(ctx, state)
        if not ctx.concurrent:
            ctx.activity = ctx.meter.activity(self._chunks)

    @property
    def drained(self) -> bool:
        return self.replay.drained

    @property
    def inner_nodes(self) -> Iterable[Node]:
        """One of each sort, of the inner datasets that have been opened upstream."""
        return list(self._ctx.inner_nodes.values())

    @property
    def rereadable(self) -> bool:
        return is_rereadable([*self._ctx.node.walk(), *self.inner_nodes])

    def want(self, count: int) -> None:
        """Say that `count` more elements are going to be read."""
        self._ctx.wanted = count

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        ctx, meter, consumer = self._ctx, self._ctx.meter, self._consumer
        asked = started = perf_counter()
        waited, consumer.activity.since = ctx.waited, 0.0
        try:
            if ctx.limit == 0:
                raise StopAsyncIteration
            if asked > ctx.host.turn_ends:
                await ctx.host.give_way()
                started = perf_counter()
            ctx.activity.since = started
            chunk = await self._chunks.__anext__()
        except BaseException as error:
            if not isinstance(error, GeneratorExit):
                await self.aclose()
            raise self._explain(error)  # noqa: B904
        finally:
            now = perf_counter()
            busy = 0.0 if ctx.concurrent else now - started - (ctx.waited - waited)
            meter.busy_seconds += busy
            meter.saturated_seconds += busy / ctx.scope.parallel_copies
            meter.waiting_seconds += now - asked - busy
            consumer.waited += now - asked
            ctx.activity.since, consumer.activity.since = 0.0, now
        if ctx.limit is not None:
            chunk = chunk.slice(0, ctx.limit)
            ctx.limit -= chunk.size
        if chunk.failure is not None:
            # The element may not fail in another run.
            self.replay.repeatable, self.replay.diverged = False, True
        meter.elements += chunk.size
        return chunk

    def aclose(self) -> Coroutine[Any, Any, None]:
        return self._ctx.host.clean_up(self._close)

    async def _close(self) -> None:
        ctx = self._ctx
        try:
            await self._chunks.aclose()
        except Exception as error:
            ctx.resources.report(error)
        await ctx.aclose()
        ctx.meter.activities.discard(ctx.activity)
        self._consumer.disown(self)

    def _explain(self, error: BaseException) -> BaseException:
        if type(error) is StopAsyncIteration:
            return error
        error = unless_cancelled(error)
        if is_end(error):
            return StopAsyncIteration()
        annotate(error, self._ctx.node, self._ctx.meter.elements)
        return error
