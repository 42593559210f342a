"""One limit on a map's calls for all the partitions of `data_parallel` that run in a process."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Self

from aiodata._core.runtime.context import Context
from aiodata._operators.parallel.executors import Executor
from aiodata._operators.parallel.work_queue import WorkQueue


class RankLimit:
    """Each partition has a copy of the map. They share `width` calls, and any processes."""

    def __init__(self, ctx: Context, width: int) -> None:
        self.executor: Executor | None = None
        self.calls = asyncio.Semaphore(width)  # for tasks
        self._users = 0
        self._forget = partial(ctx.site.forget, RankLimit)
        self._jobs: WorkQueue[Callable[[], object]] = WorkQueue(
            partial(ctx.resources.threads.submit, self._serve)
        )
        self._jobs.resize(width)

    @classmethod
    def joined(cls, ctx: Context, width: int) -> Self:
        """The limit of this stage, which lasts until its last copy closes."""
        limit = ctx.site.kept(cls, ctx, width)
        limit._users += 1
        return ctx.own(limit)

    def submit(self, job: Callable[[], object]) -> None:
        """Run `job` on a thread, once fewer than `width` are busy."""
        self._jobs.submit([job])

    def _serve(self) -> None:
        for job in self._jobs:
            job()

    async def aclose(self) -> None:
        self._users -= 1
        if not self._users:
            self._forget()
            if self.executor:
                await self.executor.aclose()
