"""When to try again, and after how long."""

import asyncio
import logging
import random
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from aiodata._checks import check_integer, require
from aiodata._core.calls.failures import is_end
from aiodata._core.monitor.meter import Meter

T = TypeVar("T")

_log = logging.getLogger("aiodata")
_random = random.SystemRandom()  # so that processes that are seeded alike still spread out


@dataclass(frozen=True)
class Retry:
    """When to try failed work again, for the `retry` of `map`, `for_each`, sources and readers.

    Each retry is logged as a warning to the `aiodata` logger.

    Args:
        attempts: How many times to try in all.
        on: The class of the errors that are worth another attempt, or a tuple of such classes.
        backoff: The seconds to wait after the first failure. The wait doubles after each one.
        max_backoff: The longest wait, in seconds.
        jitter: The fraction of each wait that is random. With 0.5, a wait of 2 seconds becomes one
            of 1 to 2.

    Examples:
        >>> failures = [ConnectionError("reset")]
        >>> def fetch(n):
        ...     if failures:
        ...         raise failures.pop()
        ...     return n
        >>> list(Dataset.range(2).map(fetch, retry=ad.Retry(3, on=ConnectionError, backoff=0.01)))
        [0, 1]
    """

    attempts: int
    on: type[Exception] | tuple[type[Exception], ...] = Exception
    backoff: float = 0.1
    max_backoff: float = 30
    jitter: float = 0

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
        require(
            isinstance(self.jitter, int | float) and 0 <= self.jitter <= 1,
            f"jitter must be a fraction from 0 to 1, not {self.jitter!r}",
        )


def check_retry(retry: object) -> None:
    require(
        retry is None or isinstance(retry, Retry),
        f"retry must be a Retry, such as Retry(3), not {retry!r}",
    )


class Backoff:
    """Makes attempts at one piece of work. Errors that are `final` get no other attempt.

    An attempt that makes progress before it fails may set `failures` back to 0.
    """

    def __init__(
        self,
        retry: Retry | None,
        meter: Meter | None = None,
        final: tuple[type[Exception], ...] = (),
    ) -> None:
        self._retry, self._meter, self._final = retry, meter, final
        self.failures = 0

    async def call(
        self,
        attempt: Callable[[], Awaitable[T]],
        sleep: Callable[[float], Awaitable[object]] | None = None,
    ) -> T:
        """The result of the first attempt that succeeds, or the error of the last."""
        self.failures = 0
        while True:
            try:
                return await attempt()
            except Exception as error:
                delay = self.delay_after(error)
            await (sleep or asyncio.sleep)(delay)

    def call_blocking(self, attempt: Callable[[], T], sleep: Callable[[float], object]) -> T:
        """`call`, for a thread."""
        self.failures = 0
        while True:
            try:
                return attempt()
            except Exception as error:
                delay = self.delay_after(error)
            sleep(delay)

    def delay_after(self, error: Exception) -> float:
        """The wait before the next attempt. Raises `error` if there is to be none."""
        retry, self.failures = self._retry, self.failures + 1
        if not retry or self.failures >= retry.attempts:
            raise error
        if is_end(error) or isinstance(error, self._final) or not isinstance(error, retry.on):
            raise error
        if self._meter is not None:
            self._meter.retries += 1
        delay = min(retry.backoff * 2.0 ** min(self.failures - 1, 64), retry.max_backoff)
        delay *= 1 - retry.jitter * _random.random()
        _log.warning(
            "%s: attempt %d of %d failed with %r; trying again in %.3g s",
            *(self._meter.name if self._meter else "read", self.failures, retry.attempts),
            *(error, delay),
        )
        return delay
