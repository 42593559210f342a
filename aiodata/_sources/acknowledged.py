"""What all acknowledged sources do alike: reading pages until a drain, and retrying commits."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any

from aiodata._calls.retry import Backoff
from aiodata._runtime.context import Context
from aiodata._runtime.pace import CHUNK_ELEMENTS
from aiodata._sources.session import Page, Session


def read_pages(ctx: Context, session: Session[Any]) -> AsyncGenerator[Page[Any], None]:
    async def pages() -> AsyncGenerator[Page[Any], None]:
        watch = ctx.watch(live=True)
        while True:
            try:
                with watch:
                    page = await session.next_page(min(ctx.demand(), CHUNK_ELEMENTS))
            except StopAsyncIteration:
                break
            yield page
            del page
        if (page := session.backlog())[0]:
            yield page

    ctx.meter.remedy = "it is waiting for input, or else its read() is slow"
    return ctx.own(pages())


async def with_retries(backoff: Backoff, commit: Callable[[], Awaitable[object]]) -> None:
    backoff.failures = 0
    while True:
        try:
            await commit()
            return
        except Exception as error:
            await asyncio.sleep(backoff.delay_after(error))
