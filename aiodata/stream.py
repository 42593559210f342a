"""`Stream`: the handle on one run of a dataset."""

from collections.abc import Coroutine
from typing import Any, Generic, Self, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import UserFunction
from aiodata._core.calls.retry import Retry
from aiodata._core.monitor.stats import Stats
from aiodata._core.plan.records import records_in
from aiodata._core.protocols.sink import Sink
from aiodata._core.resume.stored import unpack
from aiodata._core.runtime.consumer import Consumer
from aiodata._core.runtime.run import Run
from aiodata._operators import consuming, writing
from aiodata._operators.building import optional_function
from aiodata._typing import OfElement

__all__ = ["Stream"]

T_co = TypeVar("T_co", covariant=True)
R = TypeVar("R")


class Stream(Generic[T_co]):
    """One run of a dataset, from `Dataset.open`. Iterate it with `async for` or with `for`.

    A cancelled wait loses no element, and several tasks may pull at once. The stream closes at
    its end, after an error, and soon after it is dropped. `async with` and `with` also wait
    until its cleanup and its last commit are done. A stream that is running cannot be read in a
    forked child.

    Examples:
        >>> import asyncio
        >>> async def main():
        ...     async with Dataset.range(3).open() as stream:
        ...         return [n async for n in stream]
        >>> asyncio.run(main())
        [0, 1, 2]
    """

    def __init__(self, _run: Run) -> None:
        self._run = _run
        self._outlet = _run.outlet
        self._consumer = Consumer(_run)
        self._needs_one_task = _run.auto_commit and _run.resources.commits.binding

    @property
    def epoch(self) -> int:
        """The epoch of this run, which decides its random order.

        Examples:
            >>> numbers = Dataset.range(3)
            >>> numbers.open().epoch, numbers.open().epoch
            (0, 1)
        """
        return self._run.scope.epoch

    @property
    def drain_timed_out(self) -> bool:
        """Whether a drain ran out of time, and left elements undelivered and uncommitted.

        Examples:
            >>> stream = Dataset.counter().open()
            >>> stream.drain(timeout=30)
            >>> rest = list(stream)
            >>> stream.drain_timed_out
            False
        """
        return self._run.drain_timed_out

    def state(self, finished: bool = False) -> dict[str, Any]:
        """A JSON-ready dict, from which `Dataset.open` goes on after the last element received.

        It can be taken at any time, also after closing. Where `state["exact"]` is false, a restore
        may repeat elements; it never loses one. During a parallel `for_each` or a `write` it counts
        only finished elements.

        Args:
            finished: Count only finished elements, so that a restore gives the one in hand again.
                Use it to save in `finally`.

        Raises:
            StateError: The pipeline cannot resume, as when it reads an iterator or a queue.

        Examples:
            >>> numbers = Dataset.range(3)
            >>> with numbers.open() as stream:
            ...     first = next(stream)
            ...     after, before = stream.state(), stream.state(finished=True)
            >>> list(numbers.open(state=after)), list(numbers.open(state=before))
            ([1, 2], [0, 1, 2])
        """
        finished = finished or self._outlet.finished_up_to is not None
        return self._run.save(self._outlet.finished() if finished else self._outlet.received())

    def records(self) -> list[dict[str, Any]]:
        """The source records that made the last element received. It needs `open(trace=True)`.

        Each is JSON, for `Dataset.look_up` and `open(exclude=)`. It has a `place`, in its `file` if
        it is a reader's, and its `source`, which names the inputs of mixes that lead to it.

        Raises:
            InvalidArgumentError: The run is not traced, or is in a `write` or a parallel
                `for_each`, which have no one element in hand.

        Examples:
            >>> with Dataset.range(10, 20).batch(2).open(trace=True) as stream:
            ...     next(stream).tolist(), [record["place"] for record in stream.records()]
            ([10, 11], [0, 1])
        """
        require(self._run.scope.source is not None, "records() needs open(trace=True)")
        require(
            self._outlet.finished_up_to is None and self._run.consume is None,
            "records() needs a consumer that takes one element at a time, as a for loop does",
        )
        current = self._outlet.current
        found = (
            records_in(current.origins[current.taken - 1])
            if current.origins and current.taken
            else []
        )
        return [shelf.record(place) for shelf, place, _ in found]

    async def commit(self, state: dict[str, Any]) -> None:
        """Tell the acknowledged sources that all messages up to a state are finished.

        A stream does so by itself, unless it was opened with `auto_commit=False`.

        Args:
            state: What `state()` of this stream gave.

        Raises:
            StateError: The state is damaged, or is that of another pipeline.

        Examples:
            >>> import asyncio
            >>> class Log:
            ...     async def read(self, position):
            ...         yield "first line", 1
            ...
            ...     async def commit(self, position):
            ...         print("committed", position)
            >>> async def main():
            ...     async with Dataset.from_source(Log()).open(auto_commit=False) as stream:
            ...         async for line in stream:
            ...             await stream.commit(stream.state())
            >>> asyncio.run(main())
            committed 1
        """
        position = unpack(state, self._run.plan).position
        commits = self._run.resources.commits
        await self._consumer.on_asyncio(lambda: commits.commit(position))
        await self._consumer.on_asyncio(commits.confirm)

    def stats(self) -> Stats:
        """Each stage's figures, and the bottleneck. It prints as a table with a line of advice.

        Examples:
            >>> with Dataset.range(3).batch(2).open() as stream:
            ...     batches = list(stream)
            >>> [(stage.name, stage.elements) for stage in stream.stats().stages]
            [('range', 3), ('batch', 2)]
        """
        return self._consumer.stats()

    def drain(self, timeout: float | None = None) -> None:
        """Stop gracefully: read no more, deliver what was read, and then end.

        It returns at once, and a signal handler may call it.

        Args:
            timeout: After this many seconds the stream ends anyway, and sets `drain_timed_out`.

        Examples:
            >>> stream = Dataset.counter().open()
            >>> next(stream)
            0
            >>> stream.drain()
            >>> rest = list(stream)  # ends, though the dataset is endless
        """
        valid = timeout is None or (isinstance(timeout, int | float) and timeout >= 0)
        require(valid, f"timeout must be a number of seconds, not {timeout!r}")
        self._run.drain(timeout)

    async def for_each(
        self,
        fn: OfElement[T_co, object],
        num_parallel_calls: int | None = None,
        *,
        key: OfElement[T_co, object] | None = None,
        retry: Retry | None = None,
    ) -> None:
        """Call a function on every element, and close.

        Args:
            fn, num_parallel_calls, key, retry: As in `Dataset.for_each`.

        Examples:
            >>> import asyncio
            >>> asyncio.run(Dataset.range(2).open().for_each(print))
            0
            1
        """
        async with self:
            function, by_key = UserFunction(fn, "fn"), optional_function(key, "key")
            await consuming.for_each(self._consumer, function, num_parallel_calls, by_key, retry)

    async def write(self, sink: Sink[T_co, R]) -> R:
        """Write the elements to a sink, going on from its checkpoint, and close.

        A drain commits what has been read, and leaves the sink to go on later. An error or a
        cancellation discards what is not committed.

        Args:
            sink: Such as a `FileSink`.

        Returns:
            The sink's result, such as the paths of its files. `None` if a drain ran out of time
            while the sink was at work.

        Raises:
            StateError: The sink's rows are of another pipeline, or do not end at the given state.
            InvalidArgumentError: An element does not fit the sink.
            FencedError: Another run has taken over the sink.

        Examples:
            >>> import asyncio
            >>> sink = ad.FileSink("streamed", "jsonl")
            >>> asyncio.run(Dataset.range(3).open().write(sink))
            ['streamed/part-0-00000000.jsonl']
        """
        async with self:
            return await writing.write(self._consumer, sink)

    async def aclose(self) -> None:
        """Stop now, and wait for the cleanup. The element in hand stays uncommitted.

        Examples:
            >>> import asyncio
            >>> async def first(dataset):
            ...     stream = dataset.open()
            ...     try:
            ...         return await anext(stream)
            ...     finally:
            ...         await stream.aclose()
            >>> asyncio.run(first(Dataset.counter()))
            0
        """
        await self._consumer.aclose()
        self._outlet.raise_error()

    def close(self) -> None:
        """`aclose`, for a stream that is iterated with `for`.

        Examples:
            >>> stream = Dataset.counter().open()
            >>> stream.close()
            >>> list(stream)
            []
        """
        self._consumer.close()
        self._outlet.raise_error()

    def __aiter__(self) -> Self:
        return self

    def __anext__(self) -> Coroutine[Any, Any, T_co]:
        return self._consumer.alone(self._pull()) if self._needs_one_task else self._pull()

    async def _pull(self) -> T_co:
        if self._consumer.has_next() or await self._consumer.wait():
            return self._outlet.take()  # type: ignore[no-any-return]
        await self.aclose()
        raise StopAsyncIteration

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T_co:
        with self._outlet.lock:
            if self._consumer.block():
                return self._outlet.take()  # type: ignore[no-any-return]
        self.close()
        raise StopIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        await (self.aclose() if error is None else self._consumer.aclose())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self.close() if error is None else self._consumer.close()

    def __del__(self) -> None:
        self._run.stop()
