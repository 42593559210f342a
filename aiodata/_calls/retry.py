"""When to try again, and after how long."""

import logging
import random
from dataclasses import dataclass

from aiodata._calls.failures import is_end
from aiodata._checks import check_integer, require
from aiodata._monitor.meter import Meter

_log = logging.getLogger("aiodata")
_random = random.SystemRandom()  # so that processes that are seeded alike still spread out


@dataclass(frozen=True)
class Retry:
    """Try up to `attempts` times in all, as long as the error is an instance of `on`.

    The wait before another attempt starts at `backoff` seconds and doubles up to `max_backoff`.
    `jitter` is the fraction of each wait that is random: with `jitter=0.5`, a wait of 2 seconds
    becomes one of 1 to 2. Each retry is logged as a warning to the `aiodata` logger.

        ds.map(fetch, 64, retry=Retry(5, on=ConnectionError, jitter=0.5))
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
    """Counts the failures in a row of one piece of work."""

    def __init__(self, retry: Retry | None, meter: Meter | None = None) -> None:
        self._retry, self._meter = retry, meter
        self.failures = 0

    def delay_after(self, error: Exception) -> float:
        """The wait before the next attempt. Raises `error` if there is to be none."""
        retry, self.failures = self._retry, self.failures + 1
        if not retry or self.failures >= retry.attempts:
            raise error
        if is_end(error) or not isinstance(error, retry.on):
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
