"""Asking a broker how many messages wait, so that `stats()` never has to."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping

from aiodata._core.concurrency.host import Host
from aiodata._core.concurrency.interrupt import RECANCEL
from aiodata._core.monitor.monitor import SourceMeter

_log = logging.getLogger("aiodata")
_FIRST_DELAY = 0.05  # seconds, in which the source can connect
_INTERVAL = 1.0
_STALE = 2.0  # seconds with no answer, as from a client that keeps reconnecting


class LagPoller:
    def __init__(
        self,
        host: Host,
        meter: SourceMeter,
        lag: Callable[[], Awaitable[int | Mapping[str, int] | None]],
    ) -> None:
        self._meter, self._lag = meter, lag
        meter.lags = None
        self._task = host.group.create_task(self._poll())

    async def aclose(self) -> None:
        while self._task.cancel():
            await asyncio.wait([self._task], timeout=RECANCEL)

    async def _poll(self) -> None:
        await asyncio.sleep(_FIRST_DELAY)
        failing = False
        while True:
            stale = asyncio.get_running_loop().call_later(_STALE, self._note, None)
            try:
                lag, failing = await self._lag(), False
            except Exception as error:  # a missing figure must not end the run
                if not failing:
                    _log.warning("%s: lag() failed: %r", self._meter.stage.name, error)
                lag, failing = None, True
            finally:
                stale.cancel()
            if self._task.cancelling():  # the client has swallowed it
                return
            self._note(lag)
            await asyncio.sleep(_INTERVAL)

    def _note(self, lag: int | Mapping[str, int] | None) -> None:
        lags = self._meter.lags = lag if lag is None or isinstance(lag, Mapping) else {"": lag}
        self._meter.lag = None if lags is None else sum(lags.values())
