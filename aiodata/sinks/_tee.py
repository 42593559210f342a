"""One pipeline into several sinks."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from typing import Any

from aiodata.abc import Changes, Part, Sink, SinkContext, SinkSession
from aiodata.checks import check_positive, require

AnySink = Sink[Any, Any]
Route = Callable[[Any], AnySink | Iterable[AnySink]]


class Tee(Sink[Any, tuple[Any, ...]]):
    """Writes each row to several sinks. `write` returns a tuple of their results.

    The first holds the checkpoint and commits last. So it has each of its rows exactly once, and
    the others have theirs at least once.

    Args:
        first: The sink that is exactly once.
        *others: The rest.
        route: A plain function that gives, for a row, one of the sinks or a list of them. It may
            be called more than once for a row. By default each row goes to all.
        max_wait: The seconds between commits, which the sinks make together. By default, the
            least of theirs.

    Raises:
        InvalidArgumentError: If a sink is given twice.

    Examples:
        >>> import asyncio
        >>> from aiodata.testing import MemorySink
        >>> even, odd = MemorySink(), MemorySink()
        >>> tee = ad.Tee(even, odd, route=lambda n: odd if n % 2 else even)
        >>> asyncio.run(Dataset.range(4).write(tee))
        ([0, 2], [1, 3])
    """

    def __init__(
        self,
        first: AnySink,
        *others: AnySink,
        route: Route | None = None,
        max_wait: float | None = None,
    ) -> None:
        self._sinks, self._route = (first, *others), route
        for sink in self._sinks:
            require(isinstance(sink, Sink), f"Tee takes sinks, not {sink!r:.80}")
        require(len(set(map(id, self._sinks))) == len(self._sinks), "Tee was given a sink twice")
        require(route is None or callable(route), f"route must be a function, not {route!r:.80}")
        if max_wait is not None:
            check_positive("max_wait", max_wait)
        waits = [sink.max_wait for sink in self._sinks if sink.max_wait is not None]
        self.max_wait = max_wait or min(waits, default=None)

    def open(self, context: SinkContext) -> SinkSession[Any, tuple[Any, ...]]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        # A sink that knew the sources could acknowledge them before the first has committed.
        # And the others need no limits of their own if the Tee commits by the clock.
        context = replace(context, endless=context.endless and self.max_wait is None)
        first, *others = self._sinks
        branches = [_Branch(sink, replace(context, sources=[])) for sink in others]
        return _Session([_Branch(first, context), *branches], self._route)


class _Branch:
    """One sink's session, which sees only some of the rows of each write."""

    def __init__(self, sink: AnySink, context: SinkContext) -> None:
        self.sink, self.has_rows = sink, False
        self._places: Sequence[int] = ()
        self.session = sink.open(
            replace(
                context,
                reject=lambda *args: _reject(context.reject, self._places, *args),
                reject_later=lambda: partial(_reject, context.reject_later(), self._places),
            )
        )

    async def write(self, rows: Sequence[Any], places: Sequence[int]) -> int | None:
        self._places, self.has_rows = places, True
        return await self.session.write([rows[place] for place in places])

    async def commit(self, changes: Changes, finished: bool) -> None:
        await self.session.commit(changes, finished)
        self.has_rows = False


def _reject(
    reject: Callable[..., Awaitable[None]], places: Sequence[int], index: int, *rest: Any
) -> Awaitable[None]:
    return reject(places[index], *rest)


class _Session(SinkSession[Any, tuple[Any, ...]]):
    def __init__(self, branches: list[_Branch], route: Route | None) -> None:
        self._branches, self._route = branches, route
        self._first, *self._others = branches

    async def load(self, part: str) -> Part:
        return await self._first.session.load(part)

    async def claim(self, parts: Sequence[str]) -> None:
        for branch in self._branches:
            await branch.session.claim(parts)

    async def write(self, rows: Sequence[Any]) -> int | None:
        own, *shares = self._shares(rows)
        taken = await self._first.write(rows, own) if own else None
        end = own[taken - 1] + 1 if taken else len(rows)
        for branch, share in zip(self._others, shares, strict=True):
            places = [place for place in share if place < end]
            while places and (count := await branch.write(rows, places)):
                await branch.commit({}, False)  # it is full, and need not wait for a checkpoint
                places = places[count:]
        return end if taken else None

    async def commit(self, changes: Changes, finished: bool) -> None:
        for branch in self._others:
            if branch.has_rows or finished:
                await branch.commit({part: {} for part in changes}, finished)
        await self._first.commit(changes, finished)

    async def result(self) -> tuple[Any, ...]:
        return tuple([await branch.session.result() for branch in self._branches])

    async def aclose(self) -> None:
        async with AsyncExitStack() as stack:
            for branch in self._branches:
                stack.push_async_callback(branch.session.aclose)

    def _shares(self, rows: Sequence[Any]) -> Sequence[Sequence[int]]:
        """For each sink, the indices of its rows."""
        if self._route is None:
            return [range(len(rows))] * len(self._branches)
        shares: dict[int, list[int]] = {id(branch.sink): [] for branch in self._branches}
        for place, row in enumerate(rows):
            chosen = self._route(row)
            for sink in set(map(id, chosen if isinstance(chosen, Iterable) else [chosen])):
                if sink not in shares:
                    require(False, f"route must give sinks of this Tee, or [], not {chosen!r:.80}")
                shares[sink].append(place)
        return list(shares.values())
