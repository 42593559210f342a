"""When to try again, and after how long."""

from dataclasses import dataclass

from aiodata._calls.failures import is_end
from aiodata._checks import check_integer, require
from aiodata._monitor.meter import Meter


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
        return min(retry.backoff * 2.0 ** min(self.failures - 1, 64), retry.max_backoff)
