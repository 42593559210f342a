"""The rows that wait for a table's next commit."""

from collections.abc import Iterator, Sequence
from operator import itemgetter
from typing import Any, Self

from aiodata.connectors._sql.values import all_are


class Rows(Sequence[Any]):
    """Dicts with the same keys are taken apart as they come, while they are in the CPU's cache.

    From the first row that differs, rows are kept as they are.
    """

    def __init__(self) -> None:
        self._columns: dict[Any, list[Any]] = {}
        self._count = 0  # of the rows in the columns
        self._others: list[Any] = []

    @property
    def columns(self) -> dict[Any, list[Any]] | None:
        """`None` unless they hold all the rows."""
        return None if self._others else self._columns

    def __len__(self) -> int:
        return self._count + len(self._others)

    def __getitem__(self, index: Any) -> Any:
        place = range(len(self))[index]
        if isinstance(place, range):
            return [self[each] for each in place]
        if place >= self._count:
            return self._others[place - self._count]
        return {name: column[place] for name, column in self._columns.items()}

    def __iter__(self) -> Iterator[Any]:
        for place in range(self._count):
            yield {name: column[place] for name, column in self._columns.items()}
        yield from self._others

    def __iadd__(self, rows: Sequence[Any]) -> Self:
        rows = list(rows)
        if self._others or (columns := self._taken_apart(rows)) is None:
            self._others += rows
            return self
        for name, values in columns.items():
            self._columns.setdefault(name, []).extend(values)
        self._count += len(rows)
        return self

    def _taken_apart(self, rows: list[Any]) -> dict[Any, list[Any]] | None:
        """`None` unless all are dicts with the keys of the rows so far."""
        if not all_are(rows, dict):
            return None
        names = self._columns if self._count else rows[0]
        if set(map(len, rows)) != {len(names)}:
            return None
        try:
            return {name: list(map(itemgetter(name), rows)) for name in names}
        except KeyError:
            return None
