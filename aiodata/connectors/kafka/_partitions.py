"""What has been fetched, delivered, finished and committed of each partition."""

import asyncio
import threading
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from aiodata.abc import Page

Key = tuple[str, int]  # a topic, and the number of a partition
NO_EPOCH = -1


class Message(NamedTuple):
    """A record of a topic.

    Attributes:
        topic: The name of the topic.
        partition: The number of its partition.
        offset: Its place in that partition.
        key: Its key, or `None`.
        value: Its payload. That of a tombstone is `None`.
        headers: Pairs of a name and a value.
        timestamp: In milliseconds since 1970, or `None` if the record has none.

    Examples:
        >>> message = Message("events", 0, 41, b"ada", b"login", (("trace", b"7"),), None)
        >>> message.value, dict(message.headers)
        (b'login', {'trace': b'7'})
    """

    topic: str
    partition: int
    offset: int
    key: bytes | None
    value: bytes | None
    headers: tuple[tuple[str, bytes | None], ...]
    timestamp: int | None


class Messages(Sequence[Message]):
    """Messages of one partition as columns, each of which becomes an object when it is read.

    Many objects at once would give the garbage collector much to do.
    """

    __slots__ = ("_columns", "keys", "offsets", "partition", "timestamps", "values")

    def __init__(self, partition: Key, *columns: Sequence[Any]) -> None:
        self.partition, self._columns = partition, columns
        self.offsets, self.keys, self.values, _, self.timestamps = columns

    def __len__(self) -> int:
        return len(self.offsets)

    def __getitem__(self, index: Any) -> Any:
        if type(index) is not slice:
            return Message(*self.partition, *[column[index] for column in self._columns])
        if index.indices(size := len(self.offsets)) == (0, size, 1):
            return self
        return Messages(self.partition, *[column[index] for column in self._columns])

    def __iter__(self) -> Iterator[Message]:
        rows = zip(*map(repeat, self.partition), *self._columns, strict=False)
        return map(tuple.__new__, repeat(Message), rows)


_NO_MESSAGES = Messages(("", 0), (), (), (), (), ())


class Position(NamedTuple):
    """Where a partition goes on. States and checkpoints store it as a dict."""

    offset: int
    epoch: int = NO_EPOCH  # of the leader, by which the client finds that the log was cut short
    # These tell a topic from an earlier one of its name. Where the broker has no ids, the
    # timestamp of the message before `offset` serves.
    topic_id: str | None = None
    timestamp: int | None = None

    @classmethod
    def read(cls, stored: Any) -> "Position":
        """Formats 1 and 2 stored only the offset."""
        return cls(**stored) if isinstance(stored, dict) else cls(stored)

    def stored(self) -> dict[str, Any]:
        return {name: value for name, value in self._asdict().items() if value is not None}


@dataclass(eq=False, slots=True)
class Partition:
    """A partition for as long as it is assigned. If it is assigned again, that is another one.

    The run is told of it and answers with what is `saved`. The client looks up what the group
    has committed, as `found`. The surveyor then sets the `start`, from which the client fetches.
    """

    key: Key
    is_told: bool = False
    is_answered: bool = False
    saved: Position | None = None
    is_looked_up: bool = False
    found: Position | None = None
    start: Position | None = None
    stop: int | None = None
    is_new: bool = False  # it was made after the run began
    is_fetching: bool = False
    has_fetched: bool = False
    is_leaving: bool = False
    fetched: int = -1  # the offset after the last message that the client has given
    delivered: int = -1  # and that the pipeline has taken
    committed: int = -1
    # The tokens and offsets of each page that has unfinished messages.
    pages: list[tuple[range, Sequence[int]]] = field(default_factory=list)
    epochs: list[tuple[int, int]] = field(default_factory=list)  # each with its first offset

    @property
    def name(self) -> str:
        """Checkpoints store this."""
        return f"kafka/{self.key[0]}/{self.key[1]}"

    @property
    def has_stopped(self) -> bool:
        return self.stop is not None and self.fetched >= self.stop

    def epoch_at(self, offset: int) -> int:
        return next((epoch for first, epoch in reversed(self.epochs) if first <= offset), NO_EPOCH)


@dataclass(slots=True)
class Fetched:
    """Consecutive messages of one partition and one leader. With none, it only moves a position."""

    partition: Partition
    messages: Messages
    end: Position
    size: int = 0  # in bytes
    taken: int = 0


class Assignment:
    """What the run and the two threads share. Each holds `changed` while it changes this."""

    def __init__(self, checkpointed: bool) -> None:
        self.changed = threading.Condition()  # wakes the client
        self.survey_wanted = threading.Event()  # wakes the surveyor
        self._loop, self._news = asyncio.get_running_loop(), asyncio.Event()  # wakes the run
        self.checkpointed = checkpointed  # a sink keeps the offsets
        self.gives_keys = False  # a sink may keep state, and other consumers may have partitions
        self.partitions: dict[Key, Partition] = {}
        self.untold: list[Partition] = []
        self.revoked: deque[list[Partition]] = deque()  # which the run has yet to be told of
        self.releases_due = 0
        self.fetched: deque[Fetched] = deque()
        self.fetched_count = self.fetched_bytes = 0
        self._count = 0  # of the messages delivered, each of which has its number as its token
        self._frontier = 0  # The tokens from here on are unfinished,
        self._passed_over: set[int] = set()  # and so are these earlier ones.
        self._has_new_acks = False
        self.commit_wanted = self.closing = self.closed = False
        self.error: Exception | None = None  # which ends the run
        self.commit_error: Exception | None = None  # of a commit that will be tried again

    def wake_run(self) -> None:
        with suppress(RuntimeError):  # its loop has closed
            self._loop.call_soon_threadsafe(self._news.set)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            self._news.clear()
            await self._news.wait()

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """Hand a thread's exception to the run."""
        try:
            yield
        except Exception as error:
            self.error = self.error or error
            self.wake_run()

    def add(self, keys: Iterable[Key]) -> None:
        with self.changed:
            added = [Partition(key) for key in keys if key not in self.partitions]
            self.partitions = self.partitions | {partition.key: partition for partition in added}
            self.untold += added
        self.wake_run()

    def begin(self, partition: Partition, start: Position) -> None:
        if not partition.is_leaving:
            partition.start, partition.delivered = start, start.offset
            self._append(Fetched(partition, _NO_MESSAGES, start), start.offset)

    def receive(self, partition: Partition, messages: Messages, epoch: int) -> None:
        assert partition.start is not None
        end = messages.offsets[-1] + 1
        if partition.stop is not None:
            messages = messages[: bisect_left(messages.offsets, partition.stop)]
        if offsets := messages.offsets:
            position = Position(offsets[-1] + 1, epoch, partition.start.topic_id)
            size = sum(map(len, filter(None, messages.values)))
            self._append(Fetched(partition, messages, position, size), offsets[0])
        self.skip_to(partition, end)

    def skip_to(self, partition: Partition, end: int) -> None:
        """Pass over offsets that hold no message, as transactions leave. Their epoch is unknown."""
        assert partition.start is not None
        end = end if partition.stop is None else min(end, partition.stop)
        if end > partition.fetched:
            position = Position(end, NO_EPOCH, partition.start.topic_id)
            self._append(Fetched(partition, _NO_MESSAGES, position), end)

    def take(self, most: int) -> Page[Message]:
        run = self.fetched[0]
        partition, taken = run.partition, run.messages[run.taken : run.taken + most]
        offsets = taken.offsets
        run.taken += len(offsets)
        if run.taken == len(run.messages):
            self._forget(self.fetched.popleft())
        if not offsets:
            partition.delivered = run.end.offset
            return Page((), (), partition.name, lambda _: run.end.stored())
        tokens = range(self._count, self._count + len(offsets))
        self._count, partition.delivered = tokens.stop, offsets[-1] + 1
        partition.pages.append((tokens, offsets))
        stamps = None if run.end.topic_id else taken.timestamps
        position = partial(_position_after, run.end, offsets, stamps)
        keys = taken.keys if self.gives_keys else None
        return Page(taken, tokens, partition.name, position, keys)

    def revoke(self, keys: Iterable[Key]) -> list[Partition]:
        """Drop what was fetched of these partitions, and return those that are assigned."""
        leaving = [self.partitions[key] for key in keys if key in self.partitions]
        for partition in leaving:
            partition.is_leaving = True
        for run in self.fetched:
            if run.partition.is_leaving:
                self._forget(run)
        self.fetched = deque(run for run in self.fetched if not run.partition.is_leaving)
        self.untold = [partition for partition in self.untold if not partition.is_leaving]
        if told := [partition for partition in leaving if partition.is_told]:
            self.revoked.append(told)
            self.releases_due += 1
        return leaving

    def remove_leaving(self) -> None:
        self.partitions = {key: p for key, p in self.partitions.items() if not p.is_leaving}

    def uncommitted(self) -> dict[Partition, int]:
        """The offset to commit, for each partition that has moved on."""
        begun = (p for p in self.partitions.values() if p.start is not None)
        return {p: offset for p in begun if (offset := self.finished(p)) != p.committed}

    def finish(self, tokens: list[int]) -> None:
        new = range(self._frontier, max(self._frontier, max(tokens, default=-1) + 1))
        if len(tokens) != len(new) or min(tokens, default=0) < new.start:  # out of order
            self._passed_over.update(new)
            self._passed_over.difference_update(tokens)
        self._frontier, self._has_new_acks = new.stop, True

    def finished(self, partition: Partition) -> int:
        """The offset of its first unfinished message."""
        if self._has_new_acks:
            self._has_new_acks = False
            for p in self.partitions.values():
                p.pages = [page for page in p.pages if self._first_unfinished(page[0]) is not None]
        if not partition.pages:
            return partition.delivered
        tokens, offsets = partition.pages[0]
        return offsets[self._first_unfinished(tokens) or 0]

    def _first_unfinished(self, tokens: range) -> int | None:
        """Its index among the tokens of a page."""
        first = max(tokens.start, self._frontier)
        if self._passed_over:
            first = min(self._passed_over.intersection(tokens), default=first)
        return first - tokens.start if first in tokens else None

    def has_committed(self, offsets: dict[Partition, int]) -> bool:
        """A partition that has been given up meanwhile is no longer ours to commit."""
        given_up = () if self.closing else offsets.keys() - list(self.partitions.values())
        return all(p.committed >= offset or p in given_up for p, offset in offsets.items())

    def _append(self, run: Fetched, first: int) -> None:
        partition = run.partition
        partition.fetched = run.end.offset
        if partition.epoch_at(first) != run.end.epoch:
            needed = [entry for entry in partition.epochs if entry[0] > partition.committed]
            partition.epochs = [*partition.epochs[-len(needed) - 1 :], (first, run.end.epoch)]
        self.fetched.append(run)
        self.fetched_count += len(run.messages)
        self.fetched_bytes += run.size

    def _forget(self, run: Fetched) -> None:
        self.fetched_count -= len(run.messages)
        self.fetched_bytes -= run.size
        self.changed.notify_all()


def _position_after(
    end: Position, offsets: Sequence[int], stamps: Sequence[int | None] | None, k: int
) -> dict[str, Any]:
    if k == 0:
        return end._replace(offset=offsets[0]).stored()
    timestamp = stamps[k - 1] if stamps else None
    return end._replace(offset=offsets[k - 1] + 1, timestamp=timestamp).stored()
