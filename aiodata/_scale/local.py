"""The default `Workers`: processes of this machine, which are kept between runs."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiodata._core.concurrency.threads import Threads
from aiodata._core.processes import WorkerProcess, pack
from aiodata._scale.workers import Exchange


class LocalWorkers:
    def __init__(self, threads: Threads) -> None:
        self._threads = threads

    @asynccontextmanager
    async def start(self, job: Callable[[Any], Any], index: int) -> AsyncIterator[Exchange]:
        process, idle = WorkerProcess.borrow(), False

        async def exchange(message: Any) -> Any:
            nonlocal idle
            idle = False
            reply = await self._threads.run(process.call, message)
            idle = True
            return reply

        try:
            await self._threads.run(process.load, pack(job))
            yield exchange
        finally:
            if idle:
                process.release()
            else:
                process.kill()
