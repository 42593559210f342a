"""Sinks for PostgreSQL, on asyncpg."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from aiodata.abc import SinkContext, SinkSession
from aiodata.checks import require
from aiodata.connectors._sql.session import SqlSession
from aiodata.connectors._sql.tables import SqlSink, SqlTableSink, TableSession
from aiodata.connectors.postgres._database import Postgres, check_dsn

__all__ = ["TableSink", "TransactionSink"]


class TableSink(SqlTableSink):
    """Stores rows that are dicts in a table, each exactly once, with the checkpoint beside them.

    It makes a missing table. One that a sink has made gains a column when a row first has a value
    for it, and no other table is altered. It waits out an outage, and logs each try. If another
    writer of this `name` has held a lock for seconds while the server waits for it, as when it is
    paused, the sink ends that writer's connection.

    Args:
        dsn: A `postgresql://` URL. Choose a schema with `?search_path=...`.
        table: A name, or a function that gives one for a row. A dot is a part of the name.
        key: The column or columns by which a row updates an earlier one. They must be unique in
            the table. With none, rows are sent with `COPY`.
        name: What the checkpoint is stored under: by default, the table's name. The consumers of
            a group share one, and each other pipeline needs its own.
        max_wait: The seconds between commits.
        on_error: `on_error(row, error)`, sync or async, takes a row that breaks a constraint or
            has a value that its column would change. Without it, the run fails before it commits.

    Raises:
        InvalidArgumentError: If `table` is a function and there is no `name`.

    Examples:
        >>> sink = TableSink("postgresql://localhost/site", "users", key="user")
        >>> await Dataset.from_iterable([{"user": "ann"}]).write(sink)  # doctest: +SKIP
    """

    def __init__(
        self,
        dsn: str,
        table: str | Callable[[Any], str],
        *,
        key: str | Sequence[str] | None = None,
        name: str | None = None,
        max_wait: float = 1.0,
        on_error: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        super().__init__(table, key, name, max_wait, on_error)
        check_dsn(dsn)
        self._dsn = dsn

    def open(self, context: SinkContext) -> SinkSession[Any, None]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        return TableSession(Postgres(self._dsn, self._name), self, context)


class TransactionSink(SqlSink):
    """Runs your own SQL in the transaction that saves the checkpoint, so it takes effect once.

    Args:
        dsn: A `postgresql://` URL.
        name: What the checkpoint is stored under. The consumers of a group share one.
        fn: `await fn(connection, rows)` is given an `asyncpg.Connection` and a list. What it did
            may be rolled back, and it is then called again with all or some of those rows. So it
            must not change them, commit, or have effects outside the database.
        max_wait: The seconds between commits.
        on_error: `on_error(row, error)`, sync or async, takes a row for which a statement of `fn`
            fails on its data or on a constraint. Without it, the run fails before it commits.

    Examples:
        >>> async def pay(connection, rows):
        ...     sql = "UPDATE accounts SET balance = balance + $2 WHERE id = $1"
        ...     await connection.executemany(sql, rows)
        >>> sink = TransactionSink("postgresql://localhost/bank", "payments", pay)
        >>> await Dataset.from_iterable([("ann", 5)]).write(sink)  # doctest: +SKIP
    """

    def __init__(
        self,
        dsn: str,
        name: str,
        fn: Callable[[Any, list[Any]], Awaitable[object]],
        *,
        max_wait: float = 1.0,
        on_error: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        super().__init__(name, max_wait, on_error)
        check_dsn(dsn)
        require(callable(fn), f"fn must be an async function, not {fn!r:.80}")
        self._dsn, self._fn = dsn, fn

    def open(self, context: SinkContext) -> SinkSession[Any, None]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        return _TransactionSession(self, context)


class _TransactionSession(SqlSession):
    def __init__(self, sink: TransactionSink, context: SinkContext) -> None:
        self._postgres, self._fn = Postgres(sink._dsn, sink._name), sink._fn
        super().__init__(self._postgres, sink._name, context, sink._on_error)

    async def _send(self, rows: Sequence[Any]) -> None:
        await self._fn(self._postgres.connection, list(rows))
