"""Rows that are dicts, into tables: which table, which columns, and whether each value fits."""

import itertools
import reprlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiodata.abc import Sink, SinkContext
from aiodata.checks import check_positive, require
from aiodata.connectors._sql.database import Column, Database, quoted
from aiodata.connectors._sql.rows import Rows
from aiodata.connectors._sql.session import Misfits, OnError, SqlSession
from aiodata.connectors._sql.values import common_kind, plain
from aiodata.errors import InvalidArgumentError, StateError

Table = str | Callable[[Any], str]
Errors = dict[int, Exception]
Shapes = list[tuple[Any, Sequence[int]]]  # the names in some rows, with the indices of those
_WRITTEN = "aiodata/tables"  # a part of the checkpoint: "made" or "found", by table


class SqlSink(Sink[Any, None]):
    def __init__(self, name: str, max_wait: float, on_error: OnError | None) -> None:
        is_name = isinstance(name, str) and name and "\0" not in name
        require(is_name, f"name must be a string with no NUL, not {name!r:.80}")
        check_positive("max_wait", max_wait)
        require(on_error is None or callable(on_error), "on_error must be a function")
        self._name, self.max_wait, self._on_error = name, max_wait, on_error


class SqlTableSink(SqlSink):
    def __init__(
        self,
        table: Table,
        key: str | Sequence[str] | None,
        name: str | None,
        max_wait: float,
        on_error: OnError | None,
    ) -> None:
        if callable(table):
            require(name, "with a function as the table, give the sink's checkpoint a name=")
        else:
            require(isinstance(table, str), f"table must be a name or a function, not {table!r}")
        super().__init__(str(table) if name is None else name, max_wait, on_error)
        self._table, self._key = table, [key] if isinstance(key, str) else list(key or ())
        require(key is None or self._key, "key must name at least one column")


class TableSession(SqlSession):
    def __init__(self, database: Database, sink: SqlTableSink, context: SinkContext) -> None:
        self._table, self._key = sink._table, sink._key
        super().__init__(database, sink._name, context, sink._on_error)
        if isinstance(self._table, str):
            self._check_name(self._table, is_table=True)
        for name in self._key:
            self._check_name(name)

    def _new_rows(self) -> Any:
        return [] if callable(self._table) else Rows()  # a function needs the rows whole

    async def _prepare(self) -> None:
        await super()._prepare()
        table = self._table
        if (
            isinstance(table, str)
            and await self._has_written(table)
            and not await self._db.columns(table)
        ):
            raise StateError(
                f"the table {table!r} is gone, with the rows that its checkpoint counts: to start "
                "again, give the sink another name="
            )

    async def _has_written(self, table: str) -> bool:
        return self._checkpoints.sink in await self._checkpoints.by_sink(_WRITTEN, table)

    async def _send(self, rows: Sequence[Any]) -> None:
        errors: Errors = {}
        batches = []
        if isinstance(self._table, str) and isinstance(rows, Rows) and (given := rows.columns):
            tables: dict[str, Shapes] = {self._table: [(tuple(given), range(len(rows)))]}
        else:
            rows, given = list(rows), {}
            tables = self._sort(rows, errors)
        for table, shapes in tables.items():
            columns = await self._columns(table, shapes, rows)
            for names, places in shapes:
                try:
                    fields = self._match(names, columns)
                except InvalidArgumentError as error:
                    errors |= dict.fromkeys(places, error)
                    continue
                cells = given or {name: [rows[place][name] for place in places] for name in names}
                values = {c: self._fit(n, c, cells[n], places, errors) for n, c in fields.items()}
                stored = [column for column in values if column.type]
                batches.append((table, stored, zip(*map(values.__getitem__, stored), strict=True)))
        if errors:
            raise Misfits(errors)
        for batch in batches:
            await self._db.insert(*batch, self._key)

    def _sort(self, rows: list[Any], errors: Errors) -> dict[str, Shapes]:
        """For each table, the indices of its rows, in groups that have the same columns."""
        table = self._table
        tables: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        for place, row in enumerate(rows):
            try:
                if not isinstance(row, Mapping):
                    raise InvalidArgumentError(f"a row must be a dict, not {reprlib.repr(row)}")
                name = table if isinstance(table, str) else table(row)
                if not isinstance(name, str) or name not in tables:
                    self._check_name(name, is_table=True)
                tables[name].append((tuple(row), place))
            except Exception as error:
                errors[place] = error
        return {name: self._group(shapes) for name, shapes in tables.items()}

    def _group(self, shapes: list[tuple[Any, int]]) -> Shapes:
        if self._key:  # the last row of a key wins, so only neighbors may go together
            runs = itertools.groupby(shapes, lambda pair: pair[0])
            return [(names, [place for _, place in run]) for names, run in runs]
        groups = defaultdict(list)
        for names, place in shapes:
            groups[names].append(place)
        return list(groups.items())

    async def _columns(
        self, table: str, shapes: Shapes, rows: Sequence[Any]
    ) -> dict[Any, Column | None]:
        """The table's columns, once it has those that this sink may add.

        A name maps to `None` if the sink will add it when a row has a value for it.
        """
        db = self._db
        columns = await db.columns(table)
        if columns and table == self._table and not await self._has_written(table):
            await self._checkpoints.store({_WRITTEN: {table: "found"}})
        names = dict.fromkeys(name for names, _ in shapes for name in names)
        if all(isinstance(name, str) and db.fold(name) in columns for name in names):
            return dict(columns)
        if columns and "made" not in (await self._checkpoints.by_sink(_WRITTEN, table)).values():
            return dict(columns)

        kinds: dict[str, str | None] = {}
        rows = list(rows)
        for name in filter(self._is_name, names):
            if db.fold(name) not in columns:
                groups = (places for names, places in shapes if name in names)
                kinds[name] = common_kind(rows[place][name] for g in groups for place in g)
        if any(kinds.values()):
            await db.lock_schema()
            await self._extend(table, {name: kind for name, kind in kinds.items() if kind})
            columns = await db.columns(table)
        return {db.fold(name): None for name, kind in kinds.items() if not kind} | columns

    async def _extend(self, table: str, kinds: dict[str, str]) -> None:
        db = self._db
        columns = await db.columns(table)  # another consumer may have come first
        new: dict[str, str] = {}
        for name, kind in kinds.items():
            if db.fold(name) not in columns and len(columns) + len(new) < db.most_columns:
                new.setdefault(db.fold(name), f"{quoted(name)} {db.types[kind]}")
        if columns:
            for column in new.values():
                await db.run(f"ALTER TABLE {quoted(table)} ADD COLUMN {column}")
        elif all(db.fold(name) in new for name in self._key):
            key = [f"PRIMARY KEY ({', '.join(map(quoted, self._key))})"] if self._key else []
            await db.run(f"CREATE TABLE {quoted(table)} ({', '.join([*new.values(), *key])})")
            await self._checkpoints.store({_WRITTEN: {table: "made"}})

    def _match(self, names: Any, columns: dict[Any, Column | None]) -> dict[str, Column]:
        """The column for each of a row's names."""
        fields: dict[str, Column] = {}
        for name in self._key:
            require(name in names, f"a row lacks the column {name!r}, which is in the key")
        for name in names:
            self._check_name(name)
            require(self._db.fold(name) in columns, f"the table has no column {name!r}")
            if column := columns[self._db.fold(name)]:
                require(column not in fields.values(), f"a row has the column {name!r} twice")
                fields[name] = column
            else:
                fields[name] = Column(name, "", _refuse)
        require(any(column.type for column in fields.values()), "a row has no value to store")
        return fields

    def _fit(
        self, name: str, column: Column, values: list[Any], places: Sequence[int], errors: Errors
    ) -> list[Any]:
        """The values as the column stores them."""
        if column.takes_all(values):
            return values
        values = values.copy()  # since the commit may be tried again
        for index, value in enumerate(values):
            try:
                if (known := plain(value)) is None and name in self._key:
                    raise ValueError("the column is in the key")
                values[index] = None if known is None else column.convert(known)
            except (ValueError, ArithmeticError, RecursionError) as error:
                kind = f" ({column.type})" if column.type else ""
                errors[places[index]] = InvalidArgumentError(
                    f"{reprlib.repr(value)} does not fit the column {name!r}{kind}: {error}"
                )
        return values

    def _check_name(self, name: Any, is_table: bool = False) -> None:
        try:
            if not isinstance(name, str) or not name or b"\0" in name.encode():
                raise ValueError("it must be a string, not empty and with no NUL")
            if is_table and name.lower().startswith("aiodata_"):
                raise ValueError("names that begin with aiodata_ are kept for checkpoints")
            self._db.check_name(name, is_table)
        except ValueError as error:
            what = "table" if is_table else "column"
            raise InvalidArgumentError(f"{name!r:.200} cannot name a {what}: {error}") from None

    def _is_name(self, name: Any) -> bool:
        try:
            self._check_name(name)
        except InvalidArgumentError:
            return False
        return True


def _refuse(value: Any) -> None:
    raise ValueError(f"no type of column holds a {type(value).__name__}")
