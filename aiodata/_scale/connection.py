"""In the parent: the exchanges with one job, from its start to its cleanup."""

import asyncio
from contextlib import AsyncExitStack, suppress

from aiodata._core.concurrency.threads import CLOSE_TIMEOUT
from aiodata._core.runtime.context import Context
from aiodata._scale.figures import Mirror
from aiodata._scale.job import WorkerJob
from aiodata._scale.messages import Close, Fetch, Reply, Start, decode_result
from aiodata._scale.workers import Exchange, Workers
from aiodata.errors import WorkerError


class Died(Exception):
    """Tells a worker's death from a `WorkerError` that its plan raised."""


class Connection:
    """An exchange outlives a cancelled wait for it, so that the job can still be asked to close."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._mirror = Mirror(ctx.meter, ctx.meter.parallelism)
        self._stack = AsyncExitStack()
        self._exchange: Exchange
        self._last: asyncio.Future[Reply] | None = None

    async def open(self, workers: Workers, index: int) -> None:
        try:
            self._exchange = await self._stack.enter_async_context(
                workers.start(WorkerJob(), index)
            )
        except WorkerError as error:
            raise Died(error) from error

    async def ask(self, request: Start | Fetch | Close) -> Reply:
        self._last = asyncio.ensure_future(self._exchange(request))
        await asyncio.wait([self._last])
        try:
            reply = self._last.result()
        except WorkerError as error:
            raise Died(error) from error
        self._mirror.update(reply.figures)
        return reply

    async def aclose(self) -> None:
        try:
            async with self._stack:
                await self._stop_job()
        except Exception as error:
            self._ctx.resources.report(error)
        finally:
            self._mirror.withdraw()

    async def _stop_job(self) -> None:
        if self._last is None:
            return
        try:
            with suppress(TimeoutError, Died):
                async with asyncio.timeout(CLOSE_TIMEOUT):
                    await asyncio.wait([self._last])
                    answers = not self._last.cancelled() and self._last.exception() is None
                    if answers and (error := (await self.ask(Close())).error):
                        self._ctx.resources.report(decode_result(error))
        finally:
            if self._last.cancel():
                await asyncio.wait([self._last])
