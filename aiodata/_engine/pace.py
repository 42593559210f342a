"""How a source cuts what it has into chunks, and how it reads what blocks."""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from functools import partial
from time import perf_counter
from typing import Any, TypeVar

from aiodata._engine.context import Context

T = TypeVar("T")

CHUNK_ELEMENTS = 4096
CHUNK_BYTES = 1 << 20
_ROUND_SECONDS = 0.01


def spans(
    ctx: Context, start: int, stop: int | None, element_bytes: int = 1
) -> Iterator[tuple[int, int]]:
    """Cut the indices from `start` to `stop`, or without end, into the spans of chunks.

    A span starts at one element and doubles while all that is below handles it quickly. So a
    slow consumer has little read ahead of it. A drain ends the spans.
    """
    meter = ctx.meter
    most = max(1, min(CHUNK_ELEMENTS, CHUNK_BYTES // max(1, element_bytes)))
    while (stop is None or start < stop) and not ctx.must_stop():
        size = min(meter.chunk_size, most)
        end = start + size if stop is None else min(start + size, stop)
        yielded = perf_counter()
        yield start, end
        quick = perf_counter() - yielded < _ROUND_SECONDS
        meter.chunk_size = 2 * size if quick else max(1, size // 2)
        start = end


def off_loop(ctx: Context, start: Callable[[], Iterable[T]]) -> AsyncGenerator[T, None]:
    """Iterate `start()` on demand, with every step and the closing on one thread."""
    return ctx.own(_off_loop(ctx, start))


async def _off_loop(ctx: Context, start: Callable[[], Iterable[T]]) -> AsyncGenerator[T, None]:
    def iterate() -> Any:
        yield from start()  # which passes `close` on

    threads, iterator, end = ctx.commons.threads, iterate(), object()
    worker = threads.lease()
    step = partial(worker.run, next, iterator, end)
    try:
        while (item := await ctx.poll(step)) is not end:
            yield item
    finally:
        closing = worker.run(iterator.close)
        threads.release(worker)
        await threads.wait_for(closing)
