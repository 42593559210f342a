"""Logging where a run is stuck."""

import _thread
import logging
import math
import threading
from contextlib import suppress
from time import perf_counter

from aiodata._core.monitor.meter import Meter
from aiodata._core.monitor.monitor import Call, Monitor

_log = logging.getLogger("aiodata")
_LOOKS = 8  # within the time that makes a stall
_MOST_STACKS = 3


class Watchdog:
    """It has a thread of its own, since what is stuck may be blocking the run's loop."""

    def __init__(self, monitor: Monitor, seconds: float | None) -> None:
        self._monitor, self._seconds = monitor, seconds or math.inf
        self._progress: dict[Meter, tuple[int, float]] = {}  # its count, and since when
        self._stalled: set[Meter] = set()
        self._stopped = threading.Event()

    def start(self) -> None:
        if self._seconds < math.inf:
            with suppress(RuntimeError):  # the run can do without, if threads have run out
                # `Thread.start` would wait for the thread, which can take longer than a short run.
                _thread.start_new_thread(self._watch, ())

    def stop(self) -> None:
        self._stopped.set()

    def look(self, now: float) -> None:
        """Log a stall, unless it is one that has been logged and has not ended."""
        calls = [call for call in self._monitor.running(now) if self._is_stalled(call, now)]
        stalled = {call.meter for call in calls}
        if new := [call for call in calls if call.meter not in self._stalled]:
            first = new[0]
            stacks = dict.fromkeys(activity.stack() for _, activity in first.meter.running(now))
            shown = "\n".join(list(stacks)[:_MOST_STACKS]).rstrip()
            _log.warning("the stream is stuck in %s: %s\n%s", first.name, first.describe(), shown)
        self._stalled = stalled

    def _is_stalled(self, call: Call, now: float) -> bool:
        """A long call is no stall while the other calls of its stage give elements."""
        done = call.meter.elements + call.meter.skipped
        count, since = self._progress.get(call.meter) or (done, now - call.age)
        self._progress[call.meter] = done, (since := since if done == count else now)
        return min(call.age, now - since) >= self._seconds

    def _watch(self) -> None:
        while not self._stopped.wait(min(self._seconds / _LOOKS, threading.TIMEOUT_MAX)):
            self.look(perf_counter())
