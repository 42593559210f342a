"""Calling a user's function on the loop, one element after another."""

from collections.abc import AsyncGenerator, AsyncIterable
from time import perf_counter
from typing import Any

from aiodata._core.calls.failures import annotate, is_end, unless_cancelled
from aiodata._core.calls.function import UserFunction, discard, resolved
from aiodata._core.concurrency.bridge import on_caller
from aiodata._core.concurrency.host import TURN
from aiodata._core.plan.chunk import Chunk
from aiodata._core.resume.trail import extent
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.size import row_nbytes

_LONG_CALL = 0.1

Calls = AsyncGenerator[tuple[Chunk, list[Any]], None]


def calls(
    ctx: Context,
    chunks: AsyncIterable[Chunk],
    function: UserFunction,
    on_error: UserFunction | None = None,
) -> Calls:
    """The input in pieces, each with the function's results for its elements.

    A failed element becomes an empty piece, and the pieces end where the function ends the data.
    """
    return ctx.own(_calls(ctx, chunks, function, on_error))


async def skip_or_raise(
    ctx: Context,
    failed: Chunk,
    index: int,
    error: BaseException,
    on_error: UserFunction | None,
) -> Chunk:
    """Deal with the error of the one element in `failed`, and return what takes its place."""

    def number() -> int:
        return extent(failed.end())[0] - 1

    if on_error is None or not isinstance(error, Exception):
        return ctx.fail(error, index, failed.end, failed.origin(0), number)
    annotate(error, ctx.node, index)
    try:
        with ctx.meter.at_work():
            await resolved(on_error.fn(failed.items[0], error))
    except Exception as handler_error:
        if is_end(handler_error):  # which must not pass for the end of the data
            raise RuntimeError("on_error failed") from handler_error
        raise
    ctx.meter.skip(error)
    ctx.blame(error, failed.origin(0))
    return Chunk.at(failed.end, failure=ctx.skip(number, error))


async def _calls(
    ctx: Context,
    chunks: AsyncIterable[Chunk],
    function: UserFunction,
    on_error: UserFunction | None,
) -> Calls:
    index, most, memory = 0, 1, ctx.resources.memory
    function = function.for_stage(memory.chunk_bytes())
    unshared = function.guard.unshared
    memory.producers += 1
    try:
        async for chunk in chunks:
            if not chunk.size:
                yield chunk, []
            start = 0
            while start < chunk.size:
                function.most_bytes = memory.chunk_bytes()
                outcome = function.call_each(chunk.items[start : start + most], TURN)
                if outcome.seconds > _LONG_CALL and not ctx.host.background:
                    ctx.warn_once(
                        "blocking",
                        f"a call blocked the event loop for {outcome.seconds:.2f} s; "
                        "map(..., num_parallel_calls=AUTOTUNE) runs such a function on threads",
                    )
                results, error = outcome.results, outcome.error
                if results:
                    ctx.meter.time(outcome.seconds, len(results), outcome.slow_calls)
                    # The end of a chunk is no sign that the function has become slower.
                    most = max(2 * len(results), most if start + len(results) == chunk.size else 0)
                    most = min(most, chunk_capacity(row_nbytes(results), function.most_bytes))
                    try:
                        yield chunk.slice(start, start + len(results)), results
                    except GeneratorExit:
                        discard(outcome.pending)
                        raise
                    start += len(results)
                if outcome.pending is not None:
                    try:
                        started = perf_counter()
                        results = [unshared(await on_caller(outcome.pending), chunk.items[start])]
                        ctx.meter.timings.append((perf_counter() - started, 1))
                    except BaseException as raised:
                        error = unless_cancelled(raised)
                    else:
                        yield chunk.slice(start, start + 1), results
                        start += 1
                if error is not None:
                    if is_end(error):
                        return
                    failed = chunk.slice(start, start + 1)
                    yield await skip_or_raise(ctx, failed, index + start, error, on_error), []
                    start += 1
            index += chunk.places
    finally:
        memory.producers -= 1
