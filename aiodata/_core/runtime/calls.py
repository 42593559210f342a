"""Calling a user's function on the loop, one element after another."""

from collections.abc import AsyncIterable, AsyncIterator
from time import perf_counter
from types import AsyncGeneratorType, GeneratorType
from typing import Any

from aiodata._core.calls.failures import annotate, as_error, is_end, unless_cancelled
from aiodata._core.calls.function import Outcome, UserFunction, discard, resolved
from aiodata._core.calls.races import ReusedBufferError
from aiodata._core.concurrency.bridge import on_caller
from aiodata._core.concurrency.host import TURN
from aiodata._core.plan.chunk import Chunk, Position, shifted
from aiodata._core.resume.trail import extent
from aiodata._core.runtime.context import Context
from aiodata._core.runtime.inputs import NOT_NOW, Input
from aiodata._core.runtime.pace import chunk_capacity
from aiodata._elements.size import row_nbytes
from aiodata._elements.snapshot import PLAIN
from aiodata.errors import InvalidArgumentError

_LONG_CALL = 0.1
_QUICK_CALL = 50e-6  # a slower one is always timed, and so takes no shortcut

GENERATORS = (GeneratorType, AsyncGeneratorType)


def calls(
    ctx: Context,
    chunks: AsyncIterable[Chunk],
    function: UserFunction,
    on_error: UserFunction | None = None,
) -> "Calls":
    return ctx.own(Calls(ctx, chunks, function, on_error))


def never_ran(argument: str) -> InvalidArgumentError:
    """The error for a function that is called for its effect, and returned one of `GENERATORS`."""
    return InvalidArgumentError(
        f"{argument} returned a generator, whose body nothing would run: remove its yield"
    )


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
            if type(await resolved(on_error.fn(failed.items[0], error))) in GENERATORS:
                raise never_ran("on_error")
    except Exception as handler_error:
        if is_end(handler_error):  # which must not pass for the end of the data
            raise RuntimeError("on_error failed") from handler_error
        raise
    ctx.meter.skip(error)
    ctx.blame(error, failed.origin(0))
    return Chunk.at(failed.end, failure=ctx.skip(number, error))


class Calls(AsyncIterator[tuple[Chunk, list[Any]]]):
    """The input in pieces, each with the function's results for its elements.

    A failed element becomes an empty piece, and the pieces end where the function ends the data.
    It keeps nothing of a piece that it has given, which a generator's variables would.
    """

    def __init__(
        self,
        ctx: Context,
        chunks: AsyncIterable[Chunk],
        function: UserFunction,
        on_error: UserFunction | None,
    ) -> None:
        self._ctx, self._chunks, self._on_error = ctx, aiter(chunks), on_error
        self._memory = ctx.resources.memory
        self._function = function.for_stage(self._memory.chunk_bytes())
        self._call, self._unshared = self._function.direct, self._function.guard.unshared
        self._chunk: Chunk | None = None  # the input, unless all of it has been given
        self._position: Position  # that of the last input
        self._first = self._index = 0  # the numbers of its first element, and of the next to call
        self._stop: Outcome | None = None  # the error or the awaitable of that next one
        self._most = 1
        self._is_quick = False
        self._memory.producers += 1

    async def aclose(self) -> None:
        self._memory.producers -= 1
        if self._stop:
            discard(self._stop.pending)

    async def __anext__(self) -> tuple[Chunk, list[Any]]:
        if self._chunk is None:
            chunk = await anext(self._chunks)
            if not chunk.size:
                self._index += chunk.places
                return chunk, []
            self._chunk, self._position, self._first = chunk, chunk.position, self._index
        if self._stop is None and (results := self._call_each(self._chunk)):
            return self._advance(len(results)), results
        stop, self._stop, self._is_quick = self._stop, None, False
        assert stop is not None
        index, piece, error = self._index, self._advance(1), stop.error
        if stop.pending is not None:
            try:
                started = perf_counter()
                results = [await on_caller(stop.pending)]
                self._ctx.meter.timings.append((perf_counter() - started, 1))
            except BaseException as raised:
                error = unless_cancelled(raised)
            else:
                return piece, [self._unshared(results.pop(), piece.items[0])]
        assert error is not None
        if stop.fatal:
            raise error
        if is_end(error):
            raise StopAsyncIteration
        return await skip_or_raise(self._ctx, piece, index, error, self._on_error), []

    def read_now(self, source: Input) -> Any:
        """`Context.read_now` for a map. An error or an awaitable is left to `__anext__`."""
        if not self._is_quick or self._chunk or (element := source.read_now()) is NOT_NOW:
            return NOT_NOW
        try:
            results = [self._call(element)]
            if (kind := type(results[0])) in PLAIN:
                self._index += 1
                return results[0]
            if not hasattr(kind, "__await__"):
                result = self._unshared(results.pop(), element)
                self._index += 1
                return result
            self._stop = Outcome([], pending=results.pop())
        except BaseException as error:
            self._stop = Outcome([], as_error(error), fatal=isinstance(error, ReusedBufferError))
        self._position = shifted(self._position, self._index - self._first)
        self._chunk, self._first = Chunk([element], self._position), self._index
        return NOT_NOW

    def _call_each(self, chunk: Chunk) -> list[Any]:
        ctx, function, start = self._ctx, self._function, self._index - self._first
        function.most_bytes = self._memory.chunk_bytes()
        outcome = function.call_each(chunk.items[start : start + self._most], TURN)
        if outcome.seconds > _LONG_CALL and not ctx.host.background:
            ctx.warn_once(
                "blocking",
                f"a call blocked the event loop for {outcome.seconds:.2f} s; "
                "map(..., num_parallel_calls=AUTOTUNE) runs such a function on threads",
            )
        results, outcome.results = outcome.results, []
        if outcome.error is not None or outcome.pending is not None:
            self._stop = outcome
        if count := len(results):
            ctx.meter.time(outcome.seconds, count, outcome.slow_calls)
            self._is_quick = outcome.seconds < count * _QUICK_CALL
            # The end of a chunk is no sign that the function has become slower.
            most = max(2 * count, self._most if start + count == chunk.size else 0)
            self._most = min(most, chunk_capacity(row_nbytes(results), function.most_bytes))
        return results

    def _advance(self, count: int) -> Chunk:
        """The input's next `count` elements."""
        chunk, start = self._chunk, self._index - self._first
        assert chunk is not None
        self._index += count
        if start + count == chunk.size:
            self._chunk = None
        return chunk.slice(start, start + count)
