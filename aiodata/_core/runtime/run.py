"""A run: one opening of a plan, and the owner of every task, thread, process and file in it."""

import asyncio
import atexit
import math
import os
import threading
from collections.abc import Awaitable, Callable, Collection
from functools import cached_property, partial
from typing import Any, NamedTuple, Self

from aiodata._checks import check_integer, check_positive
from aiodata._core.calls.failures import unless_cancelled
from aiodata._core.concurrency.bridge import CALLER
from aiodata._core.concurrency.host import Host, start_loop_thread
from aiodata._core.concurrency.interrupt import Interrupt, complete
from aiodata._core.concurrency.machine import usable_cpus
from aiodata._core.concurrency.signals import Signal, TrioLoop, call_on
from aiodata._core.concurrency.threads import CLOSE_TIMEOUT, Threads
from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.monitor import Monitor
from aiodata._core.monitor.watchdog import Watchdog
from aiodata._core.plan.chunk import Chunk, LazyState, State, constant
from aiodata._core.plan.fingerprint import Entry, fingerprint
from aiodata._core.plan.node import Node, is_one_pass, seeds_to_draw
from aiodata._core.resume.checkpointer import parts_in
from aiodata._core.resume.commits import Commits
from aiodata._core.resume.state import unmarked
from aiodata._core.resume.stored import Start, pack
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.memory import MemoryBudget
from aiodata._core.runtime.outlet import Outlet
from aiodata._core.runtime.resources import RunResources, Scope
from aiodata.errors import AiodataError, StateError

_running: set["Run"] = set()  # a loop keeps no strong reference to its tasks
_inherited: list["Run"] = []  # kept after a fork, so that no finalizer touches the parent's files


class RunOptions(NamedTuple):
    memory_limit: int | None = None
    cpu_limit: int | None = None
    auto_commit: bool = True
    stall_warning: float | None = None
    state_limit: int | None = None
    allows_state_loss: bool = False

    def checked(self) -> Self:
        for name in ("memory_limit", "cpu_limit", "state_limit"):
            if (limit := getattr(self, name)) is not None:
                check_integer(name, limit, 1)
        if self.stall_warning is not None:
            check_positive("stall_warning", self.stall_warning)
        return self


class Run:
    """It holds no reference to its stream, so that dropping the stream can stop it."""

    caller: TrioLoop | None = None  # where users' async code runs, if not on the run's loop
    opened_from: dict[str, Any] | None = None  # the state that the user gave
    on_end: Callable[[], None] | None = None  # called once the consumer has read all of the data
    allow: Collection[str] = ()  # what may differ from the plan of that state, or of a checkpoint
    consume: Callable[[Context], Awaitable[None]] | None = None  # in place of the outlet's pump
    has_store = False  # `consume` keeps a checkpoint, and also fills the outlet
    forked = False  # this is a child process's copy, which has none of the run's threads

    def __init__(self, plan: Node, scope: Scope, position: State, options: RunOptions) -> None:
        self.plan = plan
        self.scope = scope
        self.outlet = Outlet(position)
        self.meter = Meter("consumer")
        self.meter.work = "the work on one element"
        self.meter.input(-1, plan)
        self.monitor = Monitor(self.meter)
        self._watchdog = Watchdog(self.monitor, options.stall_warning)
        cpus = min(usable_cpus(), options.cpu_limit or usable_cpus())
        # Whoever commits by hand can save `Stream.state` first, unless partitions move.
        saves_itself = not (options.auto_commit or any(n.traits.rebalances for n in plan.walk()))
        self.resources = RunResources(
            seeds={seed: seed.value for seed in seeds_to_draw(plan)},
            commits=Commits(plan),
            monitor=self.monitor,
            memory=MemoryBudget(options.memory_limit),
            cpus=cpus,
            report=self.abort,
            threads=Threads(self.abort),
            local_reads=threading.Semaphore(cpus),
            state_limit=options.state_limit,
            may_lose=options.allows_state_loss or saves_itself,
        )
        self.auto_commit = options.auto_commit and self.resources.commits.expected
        self.aborted = Interrupt()  # cancels the calls of `for_each` too
        self.drain_timed_out = False
        self.demand = 1  # how many elements the consumer is sure to ask for
        self.host: Host | None = None
        self.runner: asyncio.Task[None] | threading.Thread | None = None
        self.closed = False
        self.changed = Signal()
        self.start_position = unmarked(position)
        self._stopping = False
        self._drain_timeout = math.inf
        self._drain_timers: list[asyncio.TimerHandle] = []

    def start_from(self, start: Start) -> None:
        """Go on from a state that was found after the run was made."""
        saved = start.excluded.records if start.excluded else []
        if self.scope.excluded and any(r not in saved for r in self.scope.excluded.records):
            raise StateError("a write that has begun cannot exclude further records")
        self.scope = self.scope._replace(epoch=start.epoch, began_in=start.began_in)
        if start.excluded:
            self.scope = self.scope._replace(source="", excluded=start.excluded)
        self.resources.seeds.update(zip(seeds_to_draw(self.plan), start.seeds, strict=True))
        self.start_position = unmarked(start.position)
        self.outlet.advance(Chunk.at(constant(start.position)))

    def start(self) -> None:
        """Start on the running loop."""
        if self.runner is None and not self.closed:
            self.runner = asyncio.create_task(self._main(background=False))
            self.runner.add_done_callback(lambda _: self._mark_closed())
            _running.add(self)

    def start_in_background(self, caller: TrioLoop | None = None) -> None:
        async def main() -> None:
            try:
                await self._main(background=True)
            finally:
                self._mark_closed()

        if self.runner is None and not self.closed:
            _running.add(self)
            self.caller = caller
            try:
                self.runner = start_loop_thread(main)
            except Exception as error:
                self.outlet.end(error)
                self._mark_closed()

    def stop(self) -> None:
        """Begin to close. Safe from any thread, a signal handler or a finalizer."""
        self._stopping = self.resources.commits.closing = True
        if self.runner is None:
            self.closed = True
            self.outlet.end()
        self.call_soon(self.changed.notify)

    def call_soon(self, callback: Callable[[], object]) -> None:
        if self.host is not None:
            call_on(self.host.loop, callback)

    def end_with_loop(self) -> None:
        if not self.outlet.ended:
            self.outlet.end(AiodataError("the stream's event loop has shut down"))

    def refuse_if_forked(self) -> None:
        if self.forked:
            raise AiodataError(
                "this stream was running when the process forked, and belongs to the parent: "
                "open the dataset again in the child"
            )

    def abort(self, error: BaseException | None) -> None:
        self.outlet.end(error)
        self.aborted.fire()
        self.stop()

    def drain(self, timeout: float | None) -> None:
        if not self.forked:
            self.resources.drain.fire()
        if timeout is not None and timeout < self._drain_timeout:
            self._drain_timeout = timeout
            self.call_soon(self._set_drain_timer)

    @cached_property
    def fingerprint(self) -> list[Entry]:
        return fingerprint(self.plan)

    @property
    def cut_short(self) -> bool:
        """Whether a drain or a close has begun, so that the end need not be that of the data."""
        return self._stopping or self.resources.drain.fired

    def one_pass_source(self) -> Node | None:
        nodes = (*self.plan.walk(), *self.resources.inner_nodes.copy().values())
        return next(filter(is_one_pass, nodes), None)

    def save(self, mark: LazyState) -> dict[str, Any]:
        if node := self.one_pass_source():
            raise StateError(f"{node.label()} cannot be read again, so it cannot resume")
        checkpointer = self.resources.checkpointer
        if self.has_store or (checkpointer and (checkpointer.keepers or checkpointer.prefixes)):
            raise StateError("the state of this stream's stages is in its sink or its store")
        return self.pack(mark)

    def pack(self, mark: LazyState) -> dict[str, Any]:
        position, scope = mark(), self.scope
        seeds = [self.resources.seeds[seed] for seed in seeds_to_draw(self.plan)]
        return pack(
            Start(scope.epoch, seeds, position, scope.began_in, scope.excluded),
            self.fingerprint,
        )

    async def _main(self, background: bool) -> None:
        CALLER.set(self.caller)
        self._watchdog.start()
        async with asyncio.TaskGroup() as group:
            self.host = host = Host(group, background)
            root = Context(self.resources, host, _CONSUMER, self.meter, self.scope)
            committing = group.create_task(self._commit_as_finished())
            root.spawn(self._pump(root))
            self._set_drain_timer()
            try:
                await self.changed.until(lambda: self._stopping)
            except asyncio.CancelledError:
                host.shutting_down = True
                self.end_with_loop()
            await self._close(root, committing)

    async def _pump(self, root: Context) -> None:
        try:
            await (self.consume or self._fill_outlet)(root)
            if self.on_end and not self.cut_short:
                self.on_end()
        except BaseException as error:
            self.outlet.end(unless_cancelled(error))
        self.outlet.end()

    async def _fill_outlet(self, root: Context) -> None:
        if parts_in(self.opened_from):
            raise StateError("the state of a sink goes on only with write")
        chunks = root.open(self.plan, self.start_position)
        try:
            await self.outlet.pump(chunks, lambda: self.demand)
        except BaseException as error:
            self.outlet.end(unless_cancelled(error))  # before the cleanup, which may be slow
            raise
        finally:
            await chunks.aclose()  # here, since a user's generator may have to close where it ran

    async def _commit_as_finished(self) -> None:
        outlet = self.outlet
        try:
            while self.auto_commit and (outlet.commit_due or not self._stopping):
                await outlet.commit_requested.until(lambda: outlet.commit_due)
                outlet.commit_due = False
                barriers, outlet.barriers = outlet.barriers, []
                await self.resources.commits.commit(outlet.finished()())
                for barrier in barriers:
                    barrier.finish()
        except Exception as error:
            self.abort(error)

    async def _close(self, root: Context, committing: asyncio.Task[None]) -> None:
        """Every step is taken, even if the loop's owner cancels this task on the way."""
        self._stopping = self.resources.commits.closing = True
        self.outlet.end()
        self.outlet.request_commit()

        async def close_stages() -> None:
            try:
                await root.aclose()
            except asyncio.CancelledError:
                root.host.shutting_down = True
                raise

        last_commit = partial(self._await_commit, committing)
        close_sources = partial(self.resources.commits.aclose, self.abort)
        for step in (close_stages, last_commit, close_sources, self._end_threads):
            await complete(step)
        for timer in self._drain_timers:
            timer.cancel()

    async def _await_commit(self, committing: asyncio.Task[None]) -> None:
        while not committing.done():
            await asyncio.wait([committing], timeout=CLOSE_TIMEOUT)
            if self.drain_timed_out:
                committing.cancel()

    async def _end_threads(self) -> None:
        for thread in list(self.resources.loop_threads.values()):
            await thread.aclose()
        await self.resources.threads.aclose()

    def _mark_closed(self) -> None:
        task = self.runner
        if isinstance(task, asyncio.Task) and not task.cancelled():
            self.outlet.end(task.exception())
        self.outlet.end()
        self._watchdog.stop()
        self.closed = True
        _running.discard(self)
        self.changed.notify()

    def _set_drain_timer(self) -> None:
        if self._drain_timeout < math.inf and self.host is not None and not self.closed:
            timer = self.host.loop.call_later(self._drain_timeout, self._give_up_draining)
            self._drain_timers.append(timer)

    def _give_up_draining(self) -> None:
        if not self.closed:
            self.drain_timed_out = True
            self.abort(None)


_CONSUMER = Node()


@atexit.register
def _close_background_runs() -> None:
    runs = [run for run in _running.copy() if isinstance(run.runner, threading.Thread)]
    for run in runs:
        run.stop()
    for run in runs:
        assert isinstance(run.runner, threading.Thread)
        run.runner.join(CLOSE_TIMEOUT)


def _disown_runs() -> None:
    """In a forked child, mark each run as closed, without waking anything of the parent's."""
    while _running:
        _inherited.append(run := _running.pop())
        run.forked, run.closed, run.auto_commit, run.host = True, True, False, None
        run.outlet.current.size, run.outlet.error, run.outlet.lock = 0, None, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_runs)
