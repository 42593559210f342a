"""What all acknowledged sources do alike: reading pages until a drain, and retrying commits."""

from collections.abc import AsyncGenerator
from time import perf_counter
from typing import Any

from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import MESSAGES_AHEAD, next_size
from aiodata._operators.sources.session import Page, Session


def read_pages(ctx: Context, session: Session[Any]) -> AsyncGenerator[Page[Any], None]:
    async def pages() -> AsyncGenerator[Page[Any], None]:
        watch, size = ctx.watch(live=True), 1
        while True:
            most = min(size, (ctx.limit or size) if session.prefetches else ctx.demand())
            try:
                with watch:
                    page = await session.next_page(most)
            except StopAsyncIteration:
                break
            yielded = perf_counter()
            yield page
            size = min(next_size(ctx, len(page[0]) or 1, yielded), MESSAGES_AHEAD)
            del page
        if (page := session.backlog())[0]:
            yield page

    ctx.meter.remedy = "it is waiting for input, or else its read() is slow"
    return ctx.own(pages())
