"""The policy behind `AUTOTUNE` for parallel calls. It reads no clock of its own."""

from dataclasses import dataclass

MOST_TASKS = 1024
MOST_THREADS = 256

_ROUND_JOBS = 8
_ROUND_SECONDS = 0.03
_SATURATED = 0.6  # the share of the lanes' time that work must fill, for more lanes to help
_GAIN = 1.1  # more lanes are kept if they are this much faster
_LOSS = 0.92  # fewer are kept if they are at least this fast
_LONGEST_REST = 128  # rounds


@dataclass
class _Round:
    started: float
    jobs: int = 0
    elements: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class Tuner:
    """Tries twice or half as many lanes for a round, and keeps the change if it pays.

    Each trial that fails turns the direction, and doubles the rest before the next.
    """

    def __init__(self, width: int, ceiling: int, cpus: int) -> None:
        self.width = width
        self.holds_gil = False
        self._ceiling = ceiling
        self._cpus = cpus
        self._unsettled = width  # jobs to ignore, since they overlap the last change
        self._round: _Round | None = None
        self._trial: tuple[int, float] | None = None  # the width and the rate to compare with
        self._upward = True
        self._failures = 0
        self._rest = 0

    def record(self, now: float, elements: int, seconds: float, cpu_seconds: float) -> None:
        """Take in a finished job, and perhaps change `width`."""
        if self._unsettled or self._round is None:
            self._unsettled = max(0, self._unsettled - 1)
            self._round = _Round(now)
            return
        tally = self._round
        tally.jobs += 1
        tally.elements += elements
        tally.seconds += seconds
        tally.cpu_seconds += cpu_seconds
        elapsed = now - tally.started
        if tally.jobs < max(self.width, _ROUND_JOBS) or elapsed < _ROUND_SECONDS:
            return
        before, self._round = self.width, _Round(now)
        if tally.seconds:
            # By Little's law, the rate and the cores in use if every lane is always busy.
            rate = before * tally.elements / tally.seconds
            cores = before * tally.cpu_seconds / tally.seconds
            self._decide(rate, cores, tally.seconds >= _SATURATED * before * elapsed)
        if self.width != before:
            self._unsettled = max(before, self.width)

    def _decide(self, rate: float, cores: float, saturated: bool) -> None:
        if self._trial is not None:
            (width, old_rate), self._trial = self._trial, None
            if rate < old_rate * (_GAIN if self.width > width else _LOSS):
                self.width, self._upward = width, not self._upward
                self._failures += 1
                self._rest = min(2 ** min(self._failures, 16) - 2, _LONGEST_REST)
                return
            self._failures = 0
            self.holds_gil = self.width == 1 and cores > 0.7
        if self._rest:
            self._rest -= 1
        elif saturated:
            wanted = self._wider(cores) if self._upward else self._narrower(cores)
            if wanted == self.width:
                self._upward = not self._upward
            else:
                self._trial, self.width = (self.width, rate), wanted

    def _wider(self, cores: float) -> int:
        if self.width > 1 and 0.8 < cores < 1.2:  # as much as the GIL allows
            return self.width
        affordable = int(self.width * self._cpus / cores) if cores else self._ceiling
        return max(self.width, min(2 * self.width, self._ceiling, affordable))

    def _narrower(self, cores: float) -> int:
        all_running = cores > 0.7 * self.width
        return self.width if all_running else max(1, self.width // 2)
