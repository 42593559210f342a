"""Retries and timeouts around a call."""

import asyncio
from dataclasses import dataclass
from typing import Any

from aiodata._calls.failures import is_end, time_limit
from aiodata._calls.function import UserFunction
from aiodata._checks import check_integer, require
from aiodata._monitor.meter import Meter
from aiodata._parallel.executors import Executor


@dataclass(frozen=True)
class Retry:
    """Try up to `attempts` times in all, as long as the error is an instance of `on`.

    The wait before another attempt starts at `backoff` seconds and doubles up to `max_backoff`.
    """

    attempts: int
    on: type[Exception] | tuple[type[Exception], ...] = Exception
    backoff: float = 0.1
    max_backoff: float = 30

    def __post_init__(self) -> None:
        check_integer("attempts", self.attempts, 1)
        kinds = self.on if isinstance(self.on, tuple) else (self.on,)
        require(
            all(isinstance(kind, type) and issubclass(kind, Exception) for kind in kinds),
            f"on must be an exception class or a tuple of them, not {self.on!r}",
        )
        require(
            all(isinstance(s, int | float) and s >= 0 for s in (self.backoff, self.max_backoff)),
            "backoff and max_backoff must be numbers of seconds, not below zero",
        )


def check_retry(retry: object) -> None:
    require(
        retry is None or isinstance(retry, Retry),
        f"retry must be a Retry, such as Retry(3), not {retry!r}",
    )


def next_delay(retry: Retry | None, error: Exception, failures: int, meter: Meter) -> float:
    """Count a retry and return the wait before it, or raise `error` if there is to be none."""
    if not retry or failures >= retry.attempts or is_end(error) or not isinstance(error, retry.on):
        raise error
    meter.retries += 1
    return min(retry.backoff * 2.0 ** min(failures - 1, 64), retry.max_backoff)


def guard(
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
        outcome = await executor.call_one(element, timeout)
        if outcome.error is not None:
            raise outcome.error
        if outcome.pending is None:
            return outcome.results[0]
        async with time_limit(timeout):
            return await outcome.pending

    async def call(element: Any) -> Any:
        failures = 0
        while True:
            try:
                return await attempt(element)
            except Exception as error:
                failures += 1
                delay = next_delay(retry, error, failures, meter)
            await asyncio.sleep(delay)

    return UserFunction(call, "map_func", spread=False)
