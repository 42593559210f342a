"""A sink for tables of SQLite, which needs no server and no other package."""

import os
from collections.abc import Callable, Sequence
from typing import Any

from aiodata.abc import SinkContext, SinkSession
from aiodata.checks import require
from aiodata.connectors._sql.tables import SqlTableSink, TableSession
from aiodata.connectors.sqlite._database import Sqlite

__all__ = ["TableSink"]


class TableSink(SqlTableSink):
    """Stores rows that are dicts in a table, each exactly once, with the checkpoint beside them.

    It makes a missing table. One that a sink has made gains a column when a row first has a value
    for it, and no other table is altered. Lists and dicts are stored as JSON, and times as ISO
    text. Several processes may share the file, but one that is paused inside a commit makes the
    others wait.

    Args:
        path: The database's file, which is made if it is missing.
        table: A name, or a function that gives one for a row.
        key: The column or columns by which a row updates an earlier one. They must be unique in
            the table.
        name: What the checkpoint is stored under: by default, the table's name. The consumers of
            a group share one, and each other pipeline needs its own.
        max_wait: The seconds between commits.
        on_error: `on_error(row, error)`, sync or async, takes a row that breaks a constraint or
            has a value that its column would change. Without it, the run fails before it commits.

    Raises:
        InvalidArgumentError: If `table` is a function and there is no `name`.

    Examples:
        >>> import asyncio, sqlite3
        >>> rows = Dataset.from_iterable([{"user": "ann", "seen": 1}, {"user": "ann", "seen": 2}])
        >>> asyncio.run(rows.write(TableSink("site.db", "users", key="user")))
        >>> database = sqlite3.connect("site.db")
        >>> database.execute("SELECT * FROM users").fetchall()
        [('ann', 2)]
        >>> database.close()
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        table: str | Callable[[Any], str],
        *,
        key: str | Sequence[str] | None = None,
        name: str | None = None,
        max_wait: float = 1.0,
        on_error: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        super().__init__(table, key, name, max_wait, on_error)
        is_file = os.fspath(path) not in ("", ":memory:") and "://" not in os.fspath(path)
        require(is_file, f"path must name a local file, not {path!r}")
        self._path = os.path.abspath(os.path.expanduser(path))

    def open(self, context: SinkContext) -> SinkSession[Any, None]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        return TableSession(Sqlite(self._path, context.on_thread), self, context)
