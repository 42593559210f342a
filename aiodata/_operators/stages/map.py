"""`map`: one call at a time on the loop, or many at once."""

import concurrent.futures
from contextlib import closing, suppress
from dataclasses import field
from functools import partial
from typing import Any, ClassVar

from aiodata._checks import (
    AUTOTUNE,
    check_choice,
    check_integer,
    check_positive,
    check_tunable,
    require,
)
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry, check_retry
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import UNKNOWN, Stage, frozen
from aiodata._core.plan.traits import MAPS
from aiodata._core.resume.ledger import Ledger, entries
from aiodata._core.runtime.calls import calls
from aiodata._core.runtime.context import Context
from aiodata._elements.spec import check_signature
from aiodata._operators.parallel.executors import ExecutorChoice, open_executor
from aiodata._operators.parallel.job import Work
from aiodata._operators.parallel.order import BoundedOrder, FinishOrder, InputOrder, Order
from aiodata._operators.parallel.policy import with_policy
from aiodata._operators.parallel.rank_limit import RankLimit
from aiodata._operators.parallel.scheduler import Scheduler
from aiodata._operators.parallel.setup import Setup
from aiodata._operators.parallel.tuner import MOST_TASKS
from aiodata._operators.parallel.window import job_bytes

_TUNED_THREADS_PER_CPU = 4  # at most, for all the partitions of a rank


@frozen
class Map(Stage):
    kind = "map"
    traits = MAPS
    free: ClassVar[tuple[str, ...]] = (
        *("num_parallel_calls", "executor", "buffer_size"),
        *("retry", "timeout", "on_error", "signature"),
        *("key", "max_overtakes", "setup"),
    )

    function: UserFunction
    num_parallel_calls: int | None = None
    deterministic: bool = True
    executor: ExecutorChoice = None
    buffer_size: int | None = None
    retry: Retry | None = None
    timeout: float | None = None
    on_error: UserFunction | None = None
    signature: Any = None
    key: UserFunction | None = field(default=None, kw_only=True)
    max_overtakes: int | None = field(default=None, kw_only=True)
    setup: Setup | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        check_tunable("num_parallel_calls", self.num_parallel_calls)
        check_tunable("buffer_size", self.buffer_size)
        check_retry(self.retry)
        check_signature(self.signature)
        if self.timeout is not None:
            check_positive("timeout", self.timeout)
        if not isinstance(self.executor, concurrent.futures.Executor):
            check_choice("executor", self.executor, None, "thread", "process")
        require(
            self.executor is None or not self.function.is_async,
            "an async function runs as tasks on the loop, so it takes no executor",
        )
        if self.max_overtakes is not None:
            check_integer("max_overtakes", self.max_overtakes, 0)
            require(not self.deterministic, "max_overtakes needs deterministic=False")
        require(
            not (self.key and self.timeout) or self.function.is_async or self.executor == "process",
            "a call that times out on a thread goes on running beside the next one of its key: "
            'with key and timeout, use an async def or executor="process"',
        )
        if self.setup is not None:
            require(
                not isinstance(self.executor, concurrent.futures.Executor),
                'setup needs executor="thread" or "process": give your own an initializer instead',
            )
            require(
                self.function.is_async or not self.setup.function.is_async,
                "an async setup needs an async function, since its result belongs to the loop",
            )
        in_place = self.deterministic and self.on_error is None
        self.amend_traits(repeatable=in_place, keeps_places=in_place, stateless=self.deterministic)
        self.amend_traits(drops_failures=self.deterministic and not in_place)

    @property
    def prefers_groups(self) -> bool:
        """Whether a call for many elements costs much less than a call for each."""
        return False

    @property
    def width(self) -> int | None:
        """How many calls run at once, or `None` for one at a time on the loop."""
        if self.num_parallel_calls is not None:
            return self.num_parallel_calls
        if self.executor is None:
            # Only a call on a thread can be given up while it blocks, or wait for a worker.
            return 1 if (self.timeout or self.setup) and not self.function.is_async else None
        return 1 if self.executor == "thread" else AUTOTUNE

    async def run(self, ctx: Context, state: State) -> Chunks:
        ctx.meter.remedy = self._remedy()
        if self.deterministic:
            source = ctx.open(self.input, state, None if self.on_error else ctx.exact_limit)
            source.want(self.function.least_group)
            ledger, pending = None, entries(source, state)
        else:
            source = ctx.open(self.input, Ledger.input_state(state), rereads=True)
            ledger = Ledger(source.replay, state)
            pending = ledger.read(source)
        ctx.own(pending)
        on_error = self.on_error
        # No variable holds a chunk, or it would stay in memory until the next is asked for.
        if self.width is None:
            inputs = source if ledger is None else ctx.own(e.chunk async for e in pending)
            pieces = calls(ctx, inputs, (await self._work(ctx, 1, on_loop=True)).function, on_error)
            if ledger is None:
                ctx.read_now = partial(pieces.read_now, source)
            with suppress(StopAsyncIteration):
                while True:
                    yield Chunk.replace(*await anext(pieces))
                    if self.prefers_groups:
                        source.want(ctx.demand(likely=True))
        else:
            work = await self._work(ctx, self.width, on_loop=self.function.is_async)
            capacity = None if self.buffer_size == AUTOTUNE else self.buffer_size
            results = Scheduler(ctx, work, self._order(ledger, state), capacity, self.key, on_error)
            with closing(results), suppress(StopAsyncIteration):
                results.start(pending, source)
                while True:
                    yield await anext(results)

    async def _work(self, ctx: Context, width: int, on_loop: bool) -> Work:
        if width == AUTOTUNE and self.setup and self.executor == "process":
            width = ctx.resources.cpus  # each trial of more would run `setup` again
        function, executor = self.function.for_stage(job_bytes(ctx, width), width != 1), None
        limit = self._rank_limit(ctx, width, on_loop)
        if not on_loop:
            threads = ctx.resources.threads
            executor = open_executor(self.executor, function, threads, self.setup, width)
            if limit and self.executor == "process":
                executor = limit.executor = limit.executor or executor
            else:
                ctx.own(executor)
        elif self.setup:
            function = function.bound_to(await self.setup.result_on_loop())
        if self.retry or self.timeout:
            function = with_policy(function, executor, self.retry, self.timeout, ctx.meter)
            executor = None
        own_threads = isinstance(self.executor, concurrent.futures.ThreadPoolExecutor)
        shares_gil = own_threads or self.executor in (None, "thread")
        return Work(function, executor, width, not on_loop, shares_gil, limit)

    def _rank_limit(self, ctx: Context, width: int, on_loop: bool) -> RankLimit | None:
        if ctx.scope.partitions == 1 or ctx.scope.inner or self.width is None:
            return None
        threads_per_cpu = 1 if self.executor == "process" else _TUNED_THREADS_PER_CPU
        most = MOST_TASKS if on_loop else threads_per_cpu * ctx.resources.cpus
        return RankLimit.joined(ctx, most if width == AUTOTUNE else width)

    def _order(self, ledger: Ledger | None, state: State) -> Order:
        if ledger is None:
            return InputOrder()
        if self.max_overtakes is None:
            return FinishOrder(ledger.holding, ledger.frontier)
        overtakers = Ledger.passed_early(state)
        return BoundedOrder(ledger.holding, ledger.frontier, self.max_overtakes, overtakers)

    def _remedy(self) -> str:
        if self.key and self.width:
            return "calls of one key run in turn: use more keys if few are busy, or else more calls"
        if self.width == AUTOTUNE:
            return "it is as parallel as pays: make its function cheaper, or cache() its results"
        return "give it num_parallel_calls=AUTOTUNE"

    def cardinality(self) -> int:
        return UNKNOWN if self.on_error else self.input.cardinality()

    def spec(self) -> Any:
        return self.signature
