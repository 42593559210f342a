"""What a destination provides: rows and a small key-value store, under one transaction."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias, TypeVar

T_contra = TypeVar("T_contra", contravariant=True)
R_co = TypeVar("R_co", covariant=True)

Part: TypeAlias = Mapping[str, str]  # one part of a checkpoint: text by key
Changes: TypeAlias = Mapping[str, Mapping[str, str | None]]  # by part and key; `None` deletes
OnError: TypeAlias = Callable[[Any, Exception], object]
Reject: TypeAlias = Callable[[int, Exception, OnError | None], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class SinkContext:
    """What a sink is told about the run that opens it.

    Attributes:
        sources: The acknowledged sources, as they were given to `from_source`.
        endless: Whether the data is known to have no end.
        column_types: Once rows have come, it gives the Arrow types that the pipeline's Parquet
            files declare, by column. It may block.
        reject: Await `reject(index, error, on_error)` inside `write`, for the row at that index
            if it does not fit. It calls `on_error(row, error)` and counts the row as skipped. With
            no `on_error` it raises `error`.
        reject_later: Call it inside `write` for a `reject` of those rows that still works during
            the next `commit`. It keeps them in memory.
        on_thread: Await `on_thread(fn, *args)` for blocking work. The session has one thread, which
            takes the calls in order, and a stall warning shows its stack.

    Examples:
        >>> ad.abc.SinkContext([], False, dict, print, lambda: print, print).endless
        False
    """

    sources: Sequence[object]
    endless: bool
    column_types: Callable[[], Mapping[str, Any]]
    reject: Reject
    reject_later: Callable[[], Reject]
    on_thread: Callable[..., Awaitable[Any]]


class SinkSession(ABC, Generic[T_contra, R_co]):
    """One run's connection to a sink. Its methods run on asyncio, and never overlap.

    A checkpoint has one part for each source partition, and one for the pipeline. The sink only
    stores them. `load` and `claim` are called between transactions. Keys and values may be long,
    and hold no NUL.

    Examples:
        >>> issubclass(ad.abc.SinkSession, ad.abc.SinkSession)
        True
    """

    @abstractmethod
    async def load(self, part: str) -> Part:
        """What has been committed to a part, which is empty at first.

        Args:
            part: Its name.
        """

    @abstractmethod
    async def claim(self, parts: Sequence[str]) -> None:
        """Become the owner of these parts, durably, so that no earlier owner can commit to them.

        Args:
            parts: Their names.
        """

    @abstractmethod
    async def write(self, rows: Sequence[T_contra]) -> int | None:
        """Add rows to the open transaction, where no reader sees them yet.

        To ask for a commit, as when a file is full, return how many of them it took: at least one.
        The others come again, and more may come before the commit does.

        Args:
            rows: One or more elements of the pipeline.
        """

    @abstractmethod
    async def commit(self, changes: Changes, finished: bool) -> None:
        """Store the rows written since the last commit, and the changes: all of that or none.

        Args:
            changes: For each part, the new value of each key that changed, or `None` to delete it.
            finished: Whether the data has ended.

        Raises:
            FencedError: This session claimed a part that is named in `changes`, and another has
                claimed it since. Nothing was stored.
            AbortedError: The transaction is lost, or its outcome is unknown. The run goes on from
                the checkpoint in a new session, if its sources can be read again.
        """

    async def result(self) -> R_co:
        """What `Dataset.write` returns. It is asked after the last commit."""
        return None  # type: ignore[return-value]

    async def aclose(self) -> None:
        """Discard what is not committed. It is called once, however the run ends."""


class Sink(ABC, Generic[T_contra, R_co]):
    """The base of a destination for `Dataset.write`, which then holds each row exactly once.

    Attributes:
        max_wait: The seconds from a transaction's first row to its commit. With `None`, only the
            end of the data or `SinkSession.write` brings a commit about.
        resumes: False if it stores no checkpoint, which saves hashing the pipeline's data.

    Examples:
        >>> from aiodata.testing import MemorySink
        >>> isinstance(MemorySink(), ad.abc.Sink)
        True
    """

    max_wait: float | None = 1.0
    resumes: bool = True

    @abstractmethod
    def open(self, context: SinkContext) -> SinkSession[T_contra, R_co]:
        """Make a run's session, on its loop. Connect in the first call of that, which may wait.

        Args:
            context: Facts about the run.
        """
