import sqlite3
from contextlib import closing

import asyncpg
import pytest

from aiodata.connectors import postgres as pg
from aiodata.connectors import sqlite


class Sqlite:
    def __init__(self, path):
        self.path = path

    def sink(self, table="t", **options):
        return sqlite.TableSink(self.path, table, **options)

    async def run(self, sql):
        with closing(sqlite3.connect(self.path, isolation_level=None)) as connection:
            return connection.execute(sql).fetchall()

    async def tables(self):
        found = await self.run("SELECT name FROM sqlite_master WHERE type = 'table'")
        return {name for [name] in found if not name.startswith("aiodata_")}


class Postgres:
    def __init__(self, dsn):
        self.dsn = dsn

    def sink(self, table="t", **options):
        return pg.TableSink(self.dsn, table, **options)

    async def run(self, sql):
        connection = await asyncpg.connect(self.dsn)
        try:
            return list(map(tuple, await connection.fetch(sql)))
        finally:
            await connection.close()

    async def tables(self):
        found = await self.run("SELECT tablename FROM pg_tables WHERE schemaname = 'public'")
        return {name for [name] in found if not name.startswith("aiodata_")}


@pytest.fixture
def sqlite_db(tmp_path):
    return Sqlite(tmp_path / "rows.db")


@pytest.fixture
def postgres_db(postgres):
    return Postgres(postgres.create_database())


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def db(request):
    return request.getfixturevalue(f"{request.param}_db")
