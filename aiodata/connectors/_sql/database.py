"""What a sink needs of a SQL database."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple


class Column(NamedTuple):
    name: str
    type: str
    convert: Callable[[Any], Any]  # gives what to send, or raises if the value would be changed
    takes_all: Callable[[list[Any]], bool] = lambda values: False  # as they are: a quick test
    cast: str = ""  # what follows the value in a statement


class Database(ABC):
    """One connection, which is made again whenever it is lost."""

    types: Mapping[str, str]  # of a new column, by `kind_of` its values
    most_columns: int
    for_update = ""  # makes a SELECT lock its rows

    @abstractmethod
    def transaction(self, attempt: int) -> AbstractAsyncContextManager[None]:
        """Commits at its end, or rolls back. `attempt` counts the failed tries before it."""

    @abstractmethod
    async def run(self, sql: str, *values: Any) -> Sequence[Any]:
        """The rows that a statement gives. If there are values, each `?` stands for one."""

    @abstractmethod
    async def run_many(self, sql: str, rows: Iterable[Sequence[Any]]) -> None: ...

    @abstractmethod
    async def columns(self, table: str) -> dict[str, Column]:
        """By their folded names. A missing table has none."""

    @abstractmethod
    async def insert(
        self, table: str, columns: list[Column], rows: Iterable[Sequence[Any]], key: Sequence[str]
    ) -> None: ...

    @abstractmethod
    def is_passing(self, error: Exception) -> bool:
        """Whether the same transaction may succeed later."""

    @abstractmethod
    def blames_rows(self, error: Exception) -> bool:
        """Whether the transaction may succeed without some of its rows."""

    @abstractmethod
    def check_name(self, name: str, is_table: bool) -> None:
        """Raise a `ValueError` if the database would refuse or change it."""

    @abstractmethod
    async def aclose(self) -> None: ...

    @abstractmethod
    async def lock_schema(self) -> None:
        """Keep other sinks from making tables and columns until this transaction ends."""

    def fold(self, name: str) -> str:
        """The same text for all the spellings that the database takes for one name."""
        return name


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def insert_statement(table: str, columns: list[Column], key: Sequence[str], mark: str) -> str:
    names = [quoted(column.name) for column in columns]
    places = (f"{mark}{number}{column.cast}" for number, column in enumerate(columns, 1))
    # Without the alias, `excluded` would be ambiguous for a table of that name.
    into = f"{quoted(table)} AS stored ({', '.join(names)})"
    sql = f"INSERT INTO {into} VALUES ({', '.join(places)})"
    if not key:
        return sql
    updates = ", ".join(f"{name} = excluded.{name}" for name in names)
    return f"{sql} ON CONFLICT ({', '.join(map(quoted, key))}) DO UPDATE SET {updates}"
