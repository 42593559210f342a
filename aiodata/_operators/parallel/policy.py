"""Retries and timeouts around a map's calls."""

from functools import partial
from typing import Any

from aiodata._core.calls.failures import StageFailure, time_limit
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.concurrency.bridge import engine_side, on_caller
from aiodata._core.monitor.meter import Meter
from aiodata._operators.parallel.executors import Executor
from aiodata.errors import WorkerError


def with_policy(
    function: UserFunction,
    executor: Executor | None,
    retry: Retry | None,
    timeout: float | None,
    meter: Meter,
) -> UserFunction:
    """An async function that calls `function` under the policy, on `executor` or on the loop."""

    async def attempt(element: Any) -> Any:
        if executor is None:
            async with time_limit(timeout):
                return await function.call(element)
        try:
            outcome = await executor.call_one(element, timeout, meter)
        except WorkerError:  # another attempt gets another process
            raise
        except Exception as error:
            raise StageFailure(error) from None
        if outcome.error is not None:
            raise outcome.error
        if outcome.pending is None:
            return outcome.results[0]
        async with time_limit(timeout):
            return await on_caller(outcome.pending)

    @engine_side
    async def call(element: Any) -> Any:
        return await Backoff(retry, meter).call(partial(attempt, element))

    governed = UserFunction(call, "map_func", spread=False)
    governed.guard.enabled = function.guard.enabled
    return governed
