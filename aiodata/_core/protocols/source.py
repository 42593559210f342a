"""What a broker's connector provides: partitions that come and go, pages, and acknowledgements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True, slots=True)
class Page(Generic[T_co]):
    """Consecutive messages of one partition. An empty page only moves its position.

    Attributes:
        elements: What the pipeline gets.
        tokens: For each element, whatever `SourceSession.ack` needs. They are never stored.
        partition: The partition's name, which an `Assigned` has announced.
        position: Given k, it returns the JSON value from which `SourceSession.seek` goes on after
            the first k elements. It is called later or never. A source that cannot seek has none.
        keys: In a group with several partitions: for each element, the key by which its partition
            was chosen, or `None`. They show when one key of state is spread over partitions.

    Examples:
        >>> page = ad.abc.Page(["a", "b"], [40, 41], "events/0", lambda k: 40 + k)
        >>> page.position(2)
        42
    """

    elements: Sequence[T_co]
    tokens: Sequence[Any]
    partition: str = ""
    position: Callable[[int], Any] | None = None
    keys: Sequence[Any] | None = None


@dataclass(frozen=True, slots=True)
class Assigned:
    """These partitions are now this run's. The run answers with `SourceSession.seek`.

    Attributes:
        partitions: Their names, under which a sink keeps their checkpoints. So a name stays the
            same across runs, and differs from those of other sources, as `"kafka/events/0"` does.
            A source with one partition may leave its name empty.

    Examples:
        >>> ad.abc.Assigned(["events/0"]).partitions
        ['events/0']
    """

    partitions: Sequence[str]


@dataclass(frozen=True, slots=True)
class Revoked:
    """These partitions give no more pages. The run answers with `SourceSession.release`.

    Attributes:
        partitions: Their names.

    Examples:
        >>> ad.abc.Revoked(["events/0"]).partitions
        ['events/0']
    """

    partitions: Sequence[str]


@dataclass(frozen=True, slots=True)
class SourceContext:
    """What a source is told about the run that opens it.

    Attributes:
        checkpointed: Whether a sink keeps the positions. Those that `seek` gets are then the truth,
            whatever the broker has been told, and all that came before them is stored.
        committing: A context manager for any thread. `stats()` and the stall warning count the time
            inside it as a commit.

    Examples:
        >>> from contextlib import nullcontext
        >>> ad.abc.SourceContext(False, nullcontext).checkpointed
        False
    """

    checkpointed: bool
    committing: Callable[[], AbstractContextManager[object]]


class SourceSession(ABC, Generic[T_co]):
    """One run's connection to a source. Its methods run on asyncio, on one loop.

    `read` and `seek` never overlap. `ack` may come during either, but not during another `ack`.

    Attributes:
        buffered: Whether messages wait in its memory, so that it costs nothing to take more than
            the pipeline has asked for.

    Examples:
        >>> issubclass(ad.abc.SourceSession, ad.abc.SourceSession)
        True
    """

    buffered: bool = False

    @abstractmethod
    async def read(self, most: int) -> Page[T_co] | Assigned | Revoked:
        """Wait for the next page or change of partitions. The first result is an `Assigned`.

        Only a drain or the end of the run cancels it. If it raises, the run fails, or the `retry`
        of `from_source` calls it again.

        Args:
            most: The largest number of messages that the page may have.

        Raises:
            StopAsyncIteration: The data has ended.
        """

    async def seek(self, positions: Mapping[str, Any]) -> None:
        """Start the partitions that were just assigned.

        Args:
            positions: For each of them, the position to go on from, or `None` if none is saved.
        """

    @abstractmethod
    async def ack(self, tokens: list[Any]) -> None:
        """Acknowledge messages that are finished, with all that came from them.

        Args:
            tokens: Each comes once, in any order, also after its partition was released.
        """

    def release(self, partitions: Sequence[str]) -> None:
        """Hear that all that can be finished of revoked partitions has been acknowledged.

        A stuck pipeline never says so. A source that cannot wait any longer may let them go anyway.

        Args:
            partitions: Their names.
        """

    def skipped(self, token: Any, error: Exception) -> None:
        """Hear, before its `ack`, that an element of a message failed and was left out.

        Args:
            token: The message's.
            error: What the stage or the sink raised.
        """

    def backlog(self) -> Page[T_co] | None:
        """At a drain: the messages that it has accepted, and that must still be delivered."""
        return None

    async def confirm(self) -> None:
        """Wait until the broker has heard of every `ack`, if those only take note."""

    async def lag(self) -> int | Mapping[str, int] | None:
        """How many messages wait at the broker, in all or by partition. `None` if not known now."""
        return None

    async def aclose(self) -> None:
        """Called once, after the last `ack`, however the run ends."""


class PartitionedSource(ABC, Generic[T_co]):
    """The base of a broker's connector, for `Dataset.from_source`. One run reads it at a time.

    `Source` and `MessageSource` are simpler ways to write one that has a single partition.

    Attributes:
        rebalances: Whether its partitions move between the consumers of a group.
        seeks: Whether `seek` gives exactly the messages after the positions in `Stream.state`.

    Examples:
        >>> from aiodata.testing import MemoryTopic
        >>> isinstance(MemoryTopic(2).source(), ad.abc.PartitionedSource)
        True
    """

    rebalances: bool = False
    seeks: bool = False

    @property
    def name(self) -> str:
        """What it reads. A checkpoint records this, and refuses a source of another name."""
        return type(self).__name__

    @property
    def address(self) -> tuple[str, ...]:
        """Where it reads and for whom, such as a cluster and a group, if that can be told.

        The writers of one destination take partitions over from each other if their addresses are
        not empty, and one starts with the other.
        """
        return ()

    @abstractmethod
    def open(self, context: SourceContext) -> SourceSession[T_co]:
        """Make a run's session, on its loop. Connect in the first `read`, which may wait.

        Args:
            context: Facts about the run.
        """
