"""A connection to SQLite, used from the session's thread."""

import os
import sqlite3
import string
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiodata.connectors._sql.database import Column, Database, insert_statement
from aiodata.connectors.sqlite._columns import TYPES, column

_BUSY_SECONDS = 1.0  # for which a thread waits for a lock, and so cannot be cancelled
_PASSING = sqlite3.SQLITE_BUSY, sqlite3.SQLITE_LOCKED, sqlite3.SQLITE_FULL
_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)


class Sqlite(Database):
    types = TYPES
    most_columns = 2000

    def __init__(self, path: str, on_thread: Callable[..., Awaitable[Any]]) -> None:
        self._path, self._on_thread = path, on_thread
        self._connection: sqlite3.Connection | None = None

    @asynccontextmanager
    async def transaction(self, attempt: int) -> AsyncIterator[None]:
        try:
            await self.run("BEGIN IMMEDIATE")
            yield
            await self.run("COMMIT")
        except Exception:
            await self.aclose()  # which rolls back
            raise

    async def run(self, sql: str, *values: Any) -> Any:
        return await self._on_thread(lambda: self._connected().execute(sql, values).fetchall())

    async def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        await self._on_thread(lambda: self._connected().executemany(sql, rows).close())

    async def columns(self, table: str) -> dict[str, Column]:
        found = await self.run("SELECT name, type FROM pragma_table_info(?)", table)
        return {self.fold(name): column(name, declared) for name, declared in found}

    async def insert(
        self, table: str, columns: list[Column], rows: Iterable[Sequence[Any]], key: Sequence[str]
    ) -> None:
        await self.run_many(insert_statement(table, columns, key, "?"), rows)

    def is_passing(self, error: Exception) -> bool:
        return getattr(error, "sqlite_errorcode", 0) & 0xFF in _PASSING

    def blames_rows(self, error: Exception) -> bool:
        return isinstance(error, sqlite3.IntegrityError | sqlite3.DataError)

    def check_name(self, name: str, is_table: bool) -> None:
        if is_table and self.fold(name).startswith("sqlite_"):
            raise ValueError("SQLite keeps names that begin with sqlite_ for itself")

    def fold(self, name: str) -> str:
        return name.translate(_LOWER)

    async def lock_schema(self) -> None:
        """A transaction already has the whole file to itself."""

    async def aclose(self) -> None:
        await self._on_thread(self._close)

    def _connected(self) -> sqlite3.Connection:
        if self._connection is None:
            os.makedirs(os.path.dirname(self._path), exist_ok=True)
            self._connection = sqlite3.connect(self._path, _BUSY_SECONDS, isolation_level=None)
        return self._connection

    def _close(self) -> None:
        if self._connection is not None:
            self._connection.close()
            self._connection = None
