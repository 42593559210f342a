"""What the engine does for every stage: opening, closing, measuring and giving way."""

import asyncio
import sys
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import Any, Protocol, TypeVar
from urllib.parse import quote

from aiodata._core.calls.failures import annotate
from aiodata._core.concurrency.host import Host
from aiodata._core.concurrency.interrupt import RECANCEL, Interrupt, Watch
from aiodata._core.monitor.activity import Activity
from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.monitor import SourceMeter
from aiodata._core.plan.chunk import Chunk, LazyState, Origin, State
from aiodata._core.plan.holes import Hole, Vacancy
from aiodata._core.plan.node import (
    Junction,
    Node,
    Outline,
    is_live,
    numbers_messages,
    seeds_to_draw,
)
from aiodata._core.plan.records import within
from aiodata._core.plan.seeds import derive_key
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import Reread, Tally, without_changes
from aiodata._core.resume.trail import Trail, base_of
from aiodata._core.runtime.inputs import BesideMessages, Input, Sifted, TrailedInput
from aiodata._core.runtime.resources import RunResources, Scope, Site


class Closable(Protocol):
    async def aclose(self) -> object: ...


T = TypeVar("T")
C = TypeVar("C", bound=Closable)


_UNWATCHED = Activity()  # belongs to no meter, so what is written to it is never read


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
    site: Site = field(default_factory=Site)
    wanted: int = 0  # the consumer is going to ask for this many
    likely: int = 0  # it will probably use this many at once, if that is another number
    # A stage that waits at a `yield` may have a shortcut: a function that gives its next element,
    # or `NOT_NOW`. That element counts as one more of its last chunk, whose position must cover it.
    read_now: Callable[[], Any] | None = None
    replay: Replay = field(default_factory=Replay)
    inner_nodes: dict[object, Node] = field(default_factory=dict)  # see `add_inner_node`
    concurrent: bool = False  # its work is done by tasks, which report their own time
    waited: float = 0.0
    activity: Activity = _UNWATCHED  # the stage's generator, while it awaits no input
    _first_input: Trail | None = None  # whose elements the stage's function gets
    _next_input: int = 0  # the name of its trail
    _tasks: dict[asyncio.Task[None], bool] = field(default_factory=dict)  # to "was cancelled"
    _owned: dict[Closable, None] = field(default_factory=dict)

    def open(
        self,
        node: Node,
        state: State,
        limit: int | None = None,
        rereads: bool = False,
        key: str | None = None,
        **scope: Any,
    ) -> Input:
        """Start an input, to be read for at most `limit` elements. `scope` changes its scope.

        `rereads` says that this stage restores by reading it again: see `Replay.again`. A `key`
        names the input in states and records, in place of its number.
        """
        state, changed = without_changes(state)
        if changed:
            scope["changed"] = tuple({*self.scope.changed, *changed})
        inputs = self.node.inputs
        number = inputs.index(node) if node in inputs else -1
        meter, site = self.meter.input(number, node), self.site.inputs[number, node.kind]
        beside_live = len(inputs) > 1 and is_live(self.node.walk()) and not is_live(node.walk())
        if beside_live and self.node.traits.lockstep:
            scope["finishes"] = True
        if self.scope.source is not None and isinstance(self.node, Junction):
            scope.setdefault("source", within(self.scope.source, key or str(number)))
        inherited = self.scope._replace(**scope) if scope else self.scope
        ctx = Context(self.resources, self.host, node, meter, inherited, self, limit, site)
        ctx.replay.trail = self._trail_for(ctx, state, rereads, key)
        if not node.traits.repeatable:
            (ctx._without_trail() if node.traits.drops_failures else ctx).mark_unrepeatable()
        if inherited.changed and ctx._follows_a_change():
            for downstream in takewhile(lambda each: each.scope.changed, ctx._downstream()):
                downstream.replay.diverged = True
        if len(inputs) > 1 and numbers_messages(self.node) and not numbers_messages(node):
            return self.own(BesideMessages(ctx, self, state))
        source = self.own((TrailedInput if ctx.replay.trail else Input)(ctx, self, state))
        if inherited.excluded and inherited.source is not None and not node.has_ranks:
            traits = self.node.traits
            if traits.joins or traits.ends_partition or self.consumer is None:
                return Sifted(source, inherited.excluded, keeps_places=traits.joins)
        return source

    def _follows_a_change(self) -> bool:
        """Any stage of an inner dataset may have changed, since a function has made it."""
        kinds = self.scope.changed
        return self.scope.inner is not None or any(node.kind in kinds for node in self.node.walk())

    def _trail_for(
        self, ctx: "Context", state: State, rereads: bool, key: str | None
    ) -> Trail | None:
        """An input has a trail if this stage, or one downstream, may read it again."""
        if self.node.optional:  # which may be gone at a restore, so it shares that of its input
            return self._trail
        own = self._trail
        if own is None and (not rereads or self.scope.began_in < 3 or is_live(ctx.node.walk())):
            return None
        if len(ctx.scope.laps) > len(self.scope.laps):
            name = f"#{ctx.scope.laps[-1]}"
        elif key is not None:
            name = "=" + quote(key)
        else:
            saved = base_of(state)
            name = saved.name if type(saved) is Tally else str(self._next_input)
            self._next_input = int(name) + 1
        trail = Trail(own, name)
        self._first_input = self._first_input or trail
        if type(state) is Reread:
            trail.expected += (ctx.replay.expect(trail.path, state),)
        return trail

    def open_rewritten(self, plan: Node, state: State, limit: int | None = None) -> Input:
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
        """`limit`, if no element can be dropped on the way: for a stage to pass it on."""
        return None if self.scope.skips_errors or self.scope.excluded else self.limit

    def demand(self, likely: bool = False) -> int:
        """How many elements a source may make at once, without reading ahead of its consumers.

        With `likely` it may read ahead of a consumer that has been quick.
        """
        asked, limit = self._asked()
        return min(max(asked.wanted, asked.likely if likely else 0, 1), limit)

    def uptake(self) -> int:
        """How many elements will probably be used at once. A buffer's `demand` may be far more."""
        asked, limit = self._asked()
        return min(asked.likely or asked.wanted or 1, limit)

    def _asked(self) -> "tuple[Context, int]":
        """The nearest stage downstream that was told what is wanted, and the limit on the way."""
        ctx, limit = self, self.limit or sys.maxsize
        while not ctx.wanted and ctx.consumer and ctx.consumer.node.traits.passes_demand:
            ctx = ctx.consumer
            limit = min(limit, ctx.limit or limit)
        return ctx, limit

    def source_meter(self) -> SourceMeter:
        """The counters of this stage's messages, for a source that hears what is finished."""
        meter = SourceMeter(self.meter)
        if self.node.traits.acknowledged:
            self.resources.monitor.sources.append(meter)
        return meter

    def fail(
        self,
        error: BaseException,
        index: int,
        after: LazyState,
        origin: Origin | None = None,
        number: Callable[[], int] | None = None,
    ) -> Chunk:
        """The chunk that stands for a failed element, or raise unless errors are ignored.

        A stage gives `number`, as for `skip`, where the element might not fail in another run.
        """
        annotate(error, self.node, index)
        if not self.scope.skips_errors or not isinstance(error, Exception):
            raise error
        self.blame(error, origin)
        failure = error if number is None else self.skip(number, error, passes_on=True)
        if failure is not error:  # so `ignore_errors` will not count it
            self.meter.skip(error)
        return Chunk.at(after, failure=failure)

    def skip(
        self, number: Callable[[], int], error: Exception, passes_on: bool = False
    ) -> Exception | None:
        """Make a hole of the input's element `number()`. Returns the failure for its place."""
        self._without_trail().mark_diverged()
        trail, traits = self._first_input, self.node.traits
        if trail is None or not (traits.repeatable or traits.drops_failures):
            return error if passes_on else None
        if trail.was_read(hole := number()):
            trail.note_hole(hole, "vacant")
            return Vacancy(f"{self.node.label()} raised {error!r:.200}")
        trail.note_hole(hole, "failed" if passes_on else "dropped")
        return error if passes_on else None

    def without_vacancy(self, failure: Exception | None) -> Exception | None:
        """An input's failure, for a stage that cannot tell how much the element would give."""
        failure = failure.result() if isinstance(failure, Hole) else failure
        if not isinstance(failure, Vacancy):
            return failure
        trail = self.replay.trail
        if failure.reason and trail and trail.was_read(trail.count):
            raise trail.changed(failure.complaint)
        return None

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

    def is_cut_downstream(self) -> bool:
        """Whether a restore may go on from the middle of one of the stage's elements."""
        return any(
            consumer.node.traits.cuts and consumer.scope.inner is ctx.scope.inner
            for ctx, consumer in pairwise(self._downstream())
            if consumer.node is not ctx.node
        )

    def _without_trail(self) -> "Context":
        """The nearest stage, from here on, whose states would not list a hole of this one."""
        return next(ctx for ctx in self._downstream() if ctx._trail is None)

    @property
    def _trail(self) -> Trail | None:
        if self.consumer is not None and self.consumer.node is self.node:
            return self.consumer._trail  # this is a stage's second context, on another thread
        return self.replay.trail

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
