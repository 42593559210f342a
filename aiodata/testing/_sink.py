"""A sink in memory, which fails on command."""

from collections.abc import Sequence
from typing import Generic, Literal, TypeVar

from aiodata._checks import check_choice
from aiodata.abc import Changes, Part, Sink, SinkContext, SinkSession
from aiodata.errors import FencedError

T = TypeVar("T")
Step = Literal["claim", "write", "commit", "reply"]


class MemorySink(Sink[T, list[T]], Generic[T]):
    """Keeps rows and their checkpoint across runs, as a table would. `write` returns the rows.

    Args:
        max_wait: The seconds between commits.

    Attributes:
        rows: Those that have been committed.
        parts: The checkpoint.

    Examples:
        >>> import asyncio
        >>> asyncio.run(Dataset.range(3).write(MemorySink()))
        [0, 1, 2]
    """

    def __init__(self, *, max_wait: float = 0.01) -> None:
        self.max_wait = max_wait
        self.rows: list[T] = []
        self.parts: dict[str, dict[str, str]] = {}
        self._owners: dict[str, object] = {}
        self._failures: dict[str, Exception] = {}

    def fail(self, step: Step, error: Exception | None = None) -> None:
        """Have the next step of this kind raise, in whichever run takes it.

        Args:
            step: `"claim"`, `"write"`, `"commit"`, or `"reply"` for just after a commit is stored.
            error: By default a `ConnectionError`, which ends the run as a crash would.
        """
        check_choice("step", step, "claim", "write", "commit", "reply")
        self._failures[step] = error or ConnectionError(f"the sink was told to fail at {step!r}")

    def open(self, context: SinkContext) -> SinkSession[T, list[T]]:
        """Make a run's session. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        return _Session(self)


class _Session(SinkSession[T, list[T]]):
    def __init__(self, sink: MemorySink[T]) -> None:
        self._sink = sink
        self._claimed: set[str] = set()
        self._rows: list[T] = []

    async def load(self, part: str) -> Part:
        return dict(self._sink.parts.get(part, {}))

    async def claim(self, parts: Sequence[str]) -> None:
        self._reach("claim")
        self._claimed.update(parts)
        self._sink._owners |= dict.fromkeys(parts, self)

    async def write(self, rows: Sequence[T]) -> None:
        self._reach("write")
        self._rows += rows

    async def commit(self, changes: Changes, finished: bool) -> None:
        sink = self._sink
        self._reach("commit")
        if lost := [part for part in self._claimed & changes.keys() if sink._owners[part] != self]:
            raise FencedError(f"another run has claimed {lost}")
        sink.rows += self._rows
        self._rows = []
        for part, values in changes.items():
            stored = sink.parts.setdefault(part, {})
            for key, value in values.items():
                if value is None:
                    stored.pop(key, None)
                else:
                    stored[key] = value
        self._reach("reply")

    async def result(self) -> list[T]:
        return self._sink.rows

    def _reach(self, step: Step) -> None:
        if error := self._sink._failures.pop(step, None):
            raise error
