"""The policy behind `AUTOTUNE` for parallel calls. It reads no clock of its own."""

from collections.abc import Callable
from dataclasses import dataclass

MOST_TASKS = 1024
MOST_THREADS = 256

_ROUND_JOBS = 8
_ROUND_SECONDS = 0.03
_SATURATED = 0.6  # the share of the workers' time that work must fill, for more workers to help
# The share of its time from which the loop is the bottleneck. One that is a little less busy still
# has much to give, since it spends less on each call when more of them end in a round.
_FULL_LOOP = 0.96
_GAIN = 1.2  # more workers are kept if they are this much faster
_SCALES = 0.8  # the share of its rate that each worker keeps, unless calls queue somewhere
_LOSS = 0.92  # fewer are kept if they are at least this fast
_MANY = 64  # from this many workers on, a step doubles them and no longer quadruples them
_SHORTEST_PAUSE, _LONGEST_PAUSE = 8, 128  # rounds
_COMPUTES = 0.6  # cores, above which the calls compute and do not merely wait
_COLD_ROUNDS = 3  # the first ones, in which stages upstream take cores to fill their buffers


@dataclass
class _Round:
    started: float
    loop_cpu: float
    jobs: int = 0
    elements: int = 0
    seconds: float = 0.0
    cpu_seconds: float = 0.0


class Tuner:
    """Tries more or fewer workers for a round of measurement, and keeps the change if it pays.

    New workers get a second round, since their first may go on connections or imports. Each trial
    that fails turns the direction, and doubles the pause before the next.
    """

    def __init__(self, width: int, ceiling: int, cpus: int, loop_cpu: Callable[[], float]) -> None:
        self.width = width
        self.holds_gil = False
        self._ceiling = ceiling
        self._cpus = cpus
        self._loop_cpu = loop_cpu  # the seconds of CPU that the loop's thread has used
        self._unsettled = width  # jobs to ignore, since they overlap the last change
        self._round: _Round | None = None
        self._trial: tuple[int, float] | None = None  # the width and the rate to compare with
        self._cold_rounds = _COLD_ROUNDS
        self._one_suffices = False
        self._warming = False
        self._upward: bool | None = None
        self._last_pause = _SHORTEST_PAUSE
        self._pause = 0

    def restart_round(self) -> None:
        """Drop the round in progress, and ignore the jobs that are now under way."""
        self._unsettled, self._round = self.width, None

    def record(
        self, now: float, elements: int, seconds: float, cpu_seconds: float, jobs: int = 1
    ) -> None:
        """Take in finished jobs, and perhaps change `width`."""
        if self._unsettled or self._round is None:
            self._unsettled = max(0, self._unsettled - jobs)
            self._round = None if self._unsettled else _Round(now, self._loop_cpu())
            return
        tally = self._round
        tally.jobs += jobs
        tally.elements += elements
        tally.seconds += seconds
        tally.cpu_seconds += cpu_seconds
        elapsed = now - tally.started
        if tally.jobs < max(self.width, _ROUND_JOBS) or elapsed < _ROUND_SECONDS:
            return
        before, self._round = self.width, _Round(now, self._loop_cpu())
        if tally.seconds:
            # Jobs that end in waves can make a round look shorter than its workers were busy.
            rate = tally.elements / max(elapsed, tally.seconds / before)
            cores = before * tally.cpu_seconds / tally.seconds  # if every worker were always busy
            if before >= _MANY and self._round.loop_cpu - tally.loop_cpu > _FULL_LOOP * elapsed:
                self._trial = None
            else:
                self._decide(rate, cores, tally.seconds >= _SATURATED * before * elapsed)
        if self.width != before:
            self._unsettled = max(before, self.width)

    def _decide(self, rate: float, cores: float, saturated: bool) -> None:
        if self._cold_rounds:
            self._cold_rounds -= 1
            if cores > _COMPUTES:  # its rate is too low for now to compare a trial with
                return
        if self._upward is None:  # about one core's worth hints at the GIL, so try fewer first
            self._upward = not _COMPUTES < cores < 1.2
        on_trial = self._trial is not None
        if self._trial is not None:
            self._judge(*self._trial, rate)
        elif self._pause:
            self._pause -= 1
        self.holds_gil = self._one_suffices and cores > _COMPUTES
        if saturated and rate and self._trial is None and not self._pause:
            wanted = self._wider(cores) if self._upward else self._narrower(cores)
            if wanted == self.width and on_trial:  # the other direction has just been measured
                self._turn()
            elif wanted == self.width:
                self._upward = not self._upward
            else:
                self._trial, self._warming = (self.width, rate), self._upward
                self.width = wanted

    def _judge(self, old_width: int, old_rate: float, rate: float) -> None:
        scales = rate / self.width >= _SCALES * old_rate / old_width
        if self._warming and not scales:
            self._warming = False
            return
        pays = rate >= old_rate * (_GAIN if self.width > old_width else _LOSS)
        self._trial = None
        if pays:
            self._pause = 0 if scales else _SHORTEST_PAUSE
            self._one_suffices = self.width == 1
        else:
            self.width = old_width
            self._turn()

    def _turn(self) -> None:
        self._upward = not self._upward
        self._pause = self._last_pause = min(2 * self._last_pause, _LONGEST_PAUSE)

    def _wider(self, cores: float) -> int:
        affordable = int(self.width * self._cpus / cores) if cores else self._ceiling
        wanted = self.width * (4 if self.width < _MANY and cores < 0.25 else 2)
        return max(self.width, min(wanted, self._ceiling, affordable))

    def _narrower(self, cores: float) -> int:
        return min(self.width, max(1, self.width // 2, int(cores + 0.8)))
