"""The rows that wait for a table's next commit."""

from collections.abc import Iterator, Sequence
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
        if self._others or not self._fit(rows):
            self._others += rows
            return self
        for name in rows[0]:
            self._columns.setdefault(name, []).extend([row[name] for row in rows])
        self._count += len(rows)
        return self

    def _fit(self, rows: list[Any]) -> bool:
        if not all_are(rows, dict):
            return False
        names = set(self._columns).union(*rows)
        is_known = not self._count or len(names) == len(self._columns)
        return is_known and set(map(len, rows)) == {len(names)}
