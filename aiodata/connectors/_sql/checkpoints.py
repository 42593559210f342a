"""A checkpoint in four tables, which all the sinks of a database share."""

import hashlib
import uuid
from collections.abc import Iterable

from aiodata.abc import Changes
from aiodata.connectors._sql.database import Database
from aiodata.errors import FencedError, StateError

FORMAT = 1
_TABLES = (
    "aiodata_sinks (sink text PRIMARY KEY, format integer NOT NULL)",
    "aiodata_owners (sink text, part text, session text NOT NULL, PRIMARY KEY (sink, part))",
    # A key may be longer than an index allows, so its digest stands for it there.
    "aiodata_checkpoints (sink text, part text, digest text, key text NOT NULL, "
    "value text NOT NULL, PRIMARY KEY (sink, part, digest))",
    "aiodata_commits (session text PRIMARY KEY, count bigint NOT NULL)",
)


class Checkpoints:
    """One session's view of one sink's checkpoint. Call it inside a transaction."""

    def __init__(self, database: Database, sink: str) -> None:
        self._db, self.sink, self._session = database, sink, uuid.uuid4().hex
        self._claimed: set[str] = set()

    async def prepare(self) -> None:
        db = self._db
        if not await db.columns("aiodata_sinks"):
            await db.lock_schema()
            for table in _TABLES:
                await db.run(f"CREATE TABLE IF NOT EXISTS {table}")
        enter = "INSERT INTO aiodata_sinks (sink, format) VALUES (?, ?) ON CONFLICT DO NOTHING"
        await db.run(enter, self.sink, FORMAT)
        [[stored]] = await db.run("SELECT format FROM aiodata_sinks WHERE sink = ?", self.sink)
        if stored > FORMAT:
            raise StateError(
                f"the sink {self.sink!r} has format {stored}, which is newer than this release's "
                f"{FORMAT}"
            )

    async def load(self, part: str) -> dict[str, str]:
        sql = "SELECT key, value FROM aiodata_checkpoints WHERE sink = ? AND part = ?"
        return dict(await self._db.run(sql, self.sink, part))

    async def by_sink(self, part: str, key: str) -> dict[str, str]:
        """One key's value in each checkpoint of the database that has it."""
        sql = (
            "SELECT sink, value FROM aiodata_checkpoints "
            "WHERE sink IN (SELECT sink FROM aiodata_sinks) AND part = ? AND digest = ?"
        )
        return dict(await self._db.run(sql, part, _digest(key)))

    async def claim(self, parts: Iterable[str]) -> None:
        self._claimed.update(parts)
        await self._db.run_many(
            "INSERT INTO aiodata_owners VALUES (?, ?, ?) "
            "ON CONFLICT (sink, part) DO UPDATE SET session = excluded.session",
            [(self.sink, part, self._session) for part in sorted(parts)],
        )

    async def fence(self, parts: Iterable[str]) -> None:
        """Raise if another has claimed one of these, and let none do so until the commit."""
        sql = "SELECT part FROM aiodata_owners WHERE sink = ? AND session = ? ORDER BY part"
        owned = await self._db.run(sql + self._db.for_update, self.sink, self._session)
        if lost := self._claimed.intersection(parts) - {part for [part] in owned}:
            raise FencedError(f"another writer of {self.sink!r} has claimed {sorted(lost)}")

    async def store(self, changes: Changes) -> None:
        kept, deleted = [], []
        for part, values in sorted(changes.items()):
            for key, value in values.items():
                place = self.sink, part, _digest(key)
                if value is None:
                    deleted.append(place)
                else:
                    kept.append((*place, key, value))
        if deleted:
            sql = "DELETE FROM aiodata_checkpoints WHERE sink = ? AND part = ? AND digest = ?"
            await self._db.run_many(sql, deleted)
        if kept:
            await self._db.run_many(
                "INSERT INTO aiodata_checkpoints VALUES (?, ?, ?, ?, ?) "
                "ON CONFLICT (sink, part, digest) DO UPDATE SET value = excluded.value",
                kept,
            )

    async def count_commit(self, number: int) -> bool:
        """False if this session's commit of that number has taken place, and its reply was lost.

        The first statement waits for an earlier try that the database is still working on.
        """
        await self._db.run(
            "INSERT INTO aiodata_commits VALUES (?, 1) "
            "ON CONFLICT (session) DO UPDATE SET count = aiodata_commits.count + 1",
            self._session,
        )
        sql = "SELECT count FROM aiodata_commits WHERE session = ?"
        [[count]] = await self._db.run(sql, self._session)
        if count < number:
            raise StateError(
                f"the database has lost commits of {self.sink!r} that it had confirmed, as after "
                "a failover to a replica that was behind"
            )
        return bool(count == number)

    async def leave(self) -> None:
        await self._db.run("DELETE FROM aiodata_commits WHERE session = ?", self._session)


def _digest(key: str) -> str:
    return hashlib.blake2b(key.encode(), digest_size=16).hexdigest()
