"""A session that keeps its rows in memory, and sends them in one short transaction.

So it holds no lock between commits, and after an outage it has all that it needs to try again.
"""

import asyncio
import itertools
import logging
import sys
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Awaitable, Callable, Sequence
from contextlib import aclosing, suppress
from functools import partial
from typing import Any, TypeVar

from aiodata.abc import Changes, Part, SinkContext, SinkSession
from aiodata.connectors._sql.checkpoints import Checkpoints
from aiodata.connectors._sql.database import Database
from aiodata.errors import InvalidArgumentError

T = TypeVar("T")
OnError = Callable[[Any, Exception], object]
_log = logging.getLogger("aiodata")
_FULL_BYTES = 4 << 20  # of rows, at which it asks for a commit; more would leave the CPU's cache
_LONGEST_PAUSE = 5.0
_LEAVING_SECONDS = 2.0


class Misfits(Exception):
    """Some rows cannot be stored, so the transaction is rolled back."""

    def __init__(self, errors: dict[int, Exception]) -> None:
        self.errors = errors  # by the row's index


class _Repeated(Exception):
    """The commit has already taken place."""


class SqlSession(SinkSession[Any, None]):
    def __init__(
        self, database: Database, name: str, context: SinkContext, on_error: OnError | None
    ) -> None:
        self._db, self._context, self._on_error = database, context, on_error
        self._checkpoints = Checkpoints(database, name)
        self._is_prepared = self._is_connected = False
        self._commits = self._bytes = 0
        self._rows = self._new_rows()
        self._starts: list[int] = []  # of each write, in `_rows`
        self._rejects: list[Callable[..., Awaitable[None]]] = []  # of each write

    def _new_rows(self) -> Any:
        """An empty sequence that takes rows with `+=`."""
        return []

    async def _prepare(self) -> None:
        await self._checkpoints.prepare()

    @abstractmethod
    async def _send(self, rows: Sequence[Any]) -> None:
        """Run the statements that store these. It may raise `Misfits`."""

    async def load(self, part: str) -> Part:
        return await self._transact(partial(self._checkpoints.load, part))

    async def claim(self, parts: Sequence[str]) -> None:
        await self._transact(partial(self._checkpoints.claim, parts))

    async def write(self, rows: Sequence[Any]) -> int | None:
        self._starts.append(len(self._rows))
        if self._on_error:  # only then, since each of these keeps its rows in memory
            self._rejects.append(self._context.reject_later())
        self._rows += rows
        values = rows[0].values() if isinstance(rows[0], dict) else [rows[0]]
        self._bytes += len(rows) * sum(map(sys.getsizeof, values))
        return len(rows) if self._bytes >= _FULL_BYTES else None

    async def commit(self, changes: Changes, finished: bool) -> None:
        rows = self._rows
        places: Sequence[int] = range(len(rows))
        while errors := await self._try_commit(rows, changes):
            if not self._on_error:
                raise errors[min(errors)]
            # No lock is held now, so `on_error` may write to the same database.
            for index, error in sorted(errors.items()):
                write = bisect_right(self._starts, places[index]) - 1
                index_in_write = places[index] - self._starts[write]
                await self._rejects[write](index_in_write, error, self._on_error)
            places = [place for index, place in enumerate(places) if index not in errors]
            rows, every = self._new_rows(), list(self._rows)
            rows += [every[place] for place in places]
        self._commits += 1
        self._rows, self._starts, self._rejects, self._bytes = self._new_rows(), [], [], 0

    async def aclose(self) -> None:
        async with aclosing(self._db):
            if self._commits and self._is_connected:
                with suppress(Exception):  # it only tidies up
                    async with asyncio.timeout(_LEAVING_SECONDS), self._db.transaction(0):
                        await self._checkpoints.leave()

    async def _try_commit(self, rows: Sequence[Any], changes: Changes) -> dict[int, Exception]:
        """Commit, or else give the errors of the rows that do not fit."""

        async def steps() -> None:
            if not await self._checkpoints.count_commit(self._commits + 1):
                raise _Repeated
            await self._checkpoints.fence(changes)
            if rows and (errors := await self._sift(rows, 0)):
                raise Misfits(errors)
            await self._checkpoints.store(changes)

        try:
            with suppress(_Repeated):
                await self._transact(steps)
        except Misfits as misfits:
            return misfits.errors
        return {}

    async def _sift(self, rows: Sequence[Any], start: int) -> dict[int, Exception]:
        """Send the rows. A database does not say which one it refuses, so halves are tried."""
        await self._db.run("SAVEPOINT aiodata")
        errors: dict[int, Exception] = {}
        halves = []
        try:
            await self._send(rows)
        except Misfits as misfits:
            errors = {start + index: error for index, error in misfits.errors.items()}
        except Exception as error:
            if not self._db.blames_rows(error):
                raise
            await self._db.run("ROLLBACK TO aiodata")
            if middle := len(rows) // 2:
                halves = [(rows[:middle], start), (rows[middle:], start + middle)]
            else:
                errors[start] = InvalidArgumentError(f"the database refused a row: {error}")
                errors[start].__cause__ = error
        await self._db.run("RELEASE aiodata")
        for half in halves:
            if not errors or self._on_error:
                errors |= await self._sift(*half)
        return errors

    async def _transact(self, steps: Callable[[], Awaitable[T]]) -> T:
        """Take these steps in a transaction, as often as it takes."""
        if not self._is_prepared and steps != self._prepare:
            await self._transact(self._prepare)
            self._is_prepared = True
        self._is_connected = False
        attempts = itertools.count()
        while True:
            try:
                async with self._db.transaction(attempt := next(attempts)):
                    result = await steps()
            except Exception as error:
                if not self._db.is_passing(error):
                    raise
                _log.warning("the sink %r will try again: %r", self._checkpoints.sink, error)
                await asyncio.sleep(min(_LONGEST_PAUSE, 0.05 * 2 ** min(attempt, 10)))
            else:
                self._is_connected = True
                return result
