"""A connection to PostgreSQL that outlives outages, and writers that stall."""

import asyncio
import hashlib
import itertools
import re
import ssl
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from operator import itemgetter
from typing import Any

from aiodata.checks import import_extra, require
from aiodata.connectors._sql.database import Column, Database, insert_statement
from aiodata.connectors.postgres._columns import DESCRIBE, TYPES, column

asyncpg = import_extra("asyncpg", "aiodata.connectors.postgres")

# These double when a transaction is cut short, so that one that is only slow is done in the end.
LOCK_SECONDS = 3.0  # to wait for a lock, before its holder is taken to have stalled
SILENCE_SECONDS = 60.0  # for a whole transaction, before the connection is taken to be dead

# Error codes or their classes, from appendix A of PostgreSQL's manual.
_LOCK_TIMEOUT = "55P03"
_PASSING = "08", "25006", "25P03", "40001", "40P01", "53", _LOCK_TIMEOUT, "57P"
_OF_ROWS = "22", "23", "44", "54000", "P0001"  # data, constraints, views, size, a trigger's RAISE

_SYSTEM_COLUMNS = "tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"
_SCHEMA_LOCK = int.from_bytes(b"aiodata")
_END_STALLED = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = $1 AND usename = session_user AND datname = current_database()
    AND wait_event_type = 'Client' AND xact_start < now() - make_interval(secs => $2)
"""


def check_dsn(dsn: object) -> None:
    is_url = isinstance(dsn, str) and dsn.startswith(("postgresql://", "postgres://"))
    require(is_url, "dsn must be a URL, such as postgresql://user@host/database")


class Postgres(Database):
    types = TYPES
    most_columns = 1600
    for_update = " FOR UPDATE"

    def __init__(self, dsn: str, sink: str) -> None:
        self._dsn = dsn
        self._label = f"aiodata {hashlib.blake2b(sink.encode(), digest_size=8).hexdigest()}"
        self.connection: Any = None
        self._lock_seconds, self._silence_seconds = LOCK_SECONDS, SILENCE_SECONDS
        self._was_blocked = False

    @asynccontextmanager
    async def transaction(self, attempt: int) -> AsyncIterator[None]:
        if attempt == 0:
            self._lock_seconds, self._silence_seconds = LOCK_SECONDS, SILENCE_SECONDS
        transaction = None
        try:
            async with asyncio.timeout(self._silence_seconds) as silence:
                transaction = await self._begin()
                yield
                await transaction.commit()
        except Exception as error:
            if self.connection is None:  # a wrong password or certificate is no outage
                is_lost = isinstance(error, OSError) and not isinstance(
                    error, ssl.SSLCertVerificationError
                )
                is_lost |= isinstance(error, asyncpg.exceptions.TargetServerAttributeNotMatched)
            else:
                is_lost = silence.expired() or self.connection.is_closed()
            self._disconnect()  # which rolls back
            self._was_blocked = _code(error) == _LOCK_TIMEOUT
            if is_lost and transaction is not None:
                self._lock_seconds *= 2  # or two slow writers could end each other for ever
                self._silence_seconds *= 2 if silence.expired() else 1
            if is_lost:
                raise _Lost(repr(error)) from error
            raise

    async def _begin(self) -> Any:
        if self.connection is None:
            # Cached statements would go stale when a table is altered, and behind a pooler.
            self.connection = await asyncpg.connect(self._dsn, statement_cache_size=0)
        if self._was_blocked:
            await self.connection.execute(_END_STALLED, self._label, self._lock_seconds)
        transaction = self.connection.transaction(isolation="read_committed")
        await transaction.start()
        # Sources are acknowledged after a commit, so it must be on disk by then.
        await self.connection.execute(
            f"SET LOCAL application_name = '{self._label}';"
            f"SET LOCAL lock_timeout = {min(int(self._lock_seconds * 1000), 2**31 - 1)};"
            "SELECT set_config('synchronous_commit', 'local', true) "
            "WHERE current_setting('synchronous_commit') = 'off'"
        )
        return transaction

    async def run(self, sql: str, *values: Any) -> Any:
        return await self.connection.fetch(_numbered(sql) if values else sql, *values)

    async def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        await self.connection.executemany(_numbered(sql), rows)

    async def columns(self, table: str) -> dict[str, Column]:
        return {found[0]: column(*found) for found in await self.run(DESCRIBE, table)}

    async def insert(
        self, table: str, columns: list[Column], rows: Iterable[Sequence[Any]], key: Sequence[str]
    ) -> None:
        names = [column.name for column in columns]
        if key:  # each update of a row in one transaction is slower than the one before
            rows = _last_of_each(list(rows), itemgetter(*map(names.index, key)))
        if key or any(column.cast for column in columns):
            await self.connection.executemany(insert_statement(table, columns, key, "$"), rows)
        else:
            await self.connection.copy_records_to_table(table, records=rows, columns=names)

    def is_passing(self, error: Exception) -> bool:
        return isinstance(error, _Lost) or _code(error).startswith(_PASSING)

    def blames_rows(self, error: Exception) -> bool:
        return _code(error).startswith(_OF_ROWS)

    def check_name(self, name: str, is_table: bool) -> None:
        if len(name.encode()) > 63:
            raise ValueError("PostgreSQL would cut it to 63 bytes")
        if name.startswith("pg_") if is_table else name in _SYSTEM_COLUMNS:
            raise ValueError("PostgreSQL keeps that name for itself")

    async def lock_schema(self) -> None:
        await self.run("SELECT pg_advisory_xact_lock(?)", _SCHEMA_LOCK)

    async def aclose(self) -> None:
        self._disconnect()

    def _disconnect(self) -> None:
        if self.connection is not None:
            self.connection.terminate()
            self.connection = None


class _Lost(ConnectionError):
    """There is no connection to the server."""


def _code(error: Exception) -> str:
    return getattr(error, "sqlstate", None) or ""


def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql)


def _last_of_each(rows: list[Sequence[Any]], key: Any) -> list[Sequence[Any]]:
    last = {key(row): place for place, row in enumerate(rows)}
    return [rows[place] for place in sorted(last.values())]
