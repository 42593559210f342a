"""What has been fetched, delivered, finished and committed of each partition."""

import threading
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby, islice, repeat
from operator import attrgetter
from typing import NamedTuple

from aiodata._core.concurrency.signals import Signal
from aiodata.abc import Assigned, Page, Revoked

Key = tuple[str, int]  # a topic, and the number of a partition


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


@dataclass(eq=False, slots=True)
class Partition:
    """A partition for as long as it is assigned. If it is assigned again, that is another one."""

    key: Key
    delivered: int  # the offset after the last message that the pipeline has taken
    committed: int
    unfinished: dict[int, None] = field(default_factory=dict)  # offsets, in the order delivered
    paused: bool = False
    high_watermark: int = -1  # as last heard
    end: int = -1  # where the fetches found that nothing more was written, until `skip_gaps`
    has_ended: bool = False  # they have done so at some time

    @property
    def finished(self) -> int:
        """The offset to commit."""
        return next(iter(self.unfinished), self.delivered)


Token = tuple[Partition, int]


class Assignment:
    """What the run and the client's thread share. Each holds `changed` while it uses this."""

    def __init__(self, checkpointed: bool) -> None:
        self.changed = threading.Condition()  # wakes the thread
        self.news = Signal()  # wakes the run
        self.checkpointed = checkpointed  # a sink keeps the offsets
        self.events: deque[Page[Message] | Assigned | Revoked] = deque()  # before any message
        self.saved: Mapping[str, int | None] | None = None  # the answer to an `Assigned`
        self.partitions: dict[Key, Partition] = {}
        self.fetched: deque[Message] = deque()
        self.fetched_bytes = 0
        self.polls = 0  # those that brought something
        self.revoking = self.commit_wanted = self.closing = self.closed = False
        self.error: Exception | None = None  # which ends the run
        self.commit_error: Exception | None = None  # of a commit that will be tried again

    def add(self, partition: Partition) -> None:
        self.partitions[partition.key] = partition
        self._announce(partition)

    def stop_delivering(self, keys: Iterable[Key]) -> list[Partition]:
        """Drop what was fetched of these partitions, and return those that are assigned."""
        leaving = {key: self.partitions[key] for key in keys if key in self.partitions}
        self.fetched = deque(message for message in self.fetched if message[:2] not in leaving)
        self.fetched_bytes = total_bytes(self.fetched)
        for partition in leaving.values():
            partition.end = -1  # or what was dropped would pass for a gap
        return list(leaving.values())

    def next_to_fetch(self, partition: Partition) -> int:
        with self.changed:
            after = (m.offset + 1 for m in reversed(self.fetched) if m[:2] == partition.key)
            return next(after, partition.delivered)

    def skip_gaps(self) -> None:
        """With nothing fetched, pass over offsets that hold no message, as transactions leave."""
        for partition in self.partitions.values():
            if partition.delivered < partition.end:
                partition.delivered = partition.end
                self._announce(partition)
            partition.end = -1

    def take(self, most: int) -> Page[Message]:
        """The next messages, as far as they are of one partition."""
        self.changed.notify_all()
        key, run = next(groupby(islice(self.fetched, most), attrgetter("topic", "partition")))
        messages = [self.fetched.popleft() for _ in list(run)]
        self.fetched_bytes -= total_bytes(messages)
        partition, offsets = self.partitions[key], [message.offset for message in messages]
        partition.unfinished.update(zip(offsets, repeat(None)))
        partition.delivered = offsets[-1] + 1
        tokens = list(zip(repeat(partition), offsets))
        return Page(messages, tokens, name_of(key), lambda k: offsets[k - 1] + 1)

    def _announce(self, partition: Partition) -> None:
        """Tell the run where a partition stands, though it has no message to give."""
        offset = partition.delivered
        self.events.append(Page((), (), name_of(partition.key), lambda _: offset))

    def uncommitted(self) -> dict[Partition, int]:
        return {p: p.finished for p in self.partitions.values() if p.finished != p.committed}

    def has_committed(self, offsets: dict[Partition, int]) -> bool:
        """A partition that has been given up meanwhile is no longer ours to commit."""
        given_up = () if self.closing else offsets.keys() - list(self.partitions.values())
        return all(p.committed >= offset or p in given_up for p, offset in offsets.items())

    def lag(self) -> int | None:
        partitions = list(self.partitions.values())
        if any(p.high_watermark < 0 for p in partitions):
            return None
        return sum(max(0, p.high_watermark - p.delivered) for p in partitions)


def total_bytes(messages: Iterable[Message]) -> int:
    return sum(map(len, filter(None, map(attrgetter("value"), messages))))


def name_of(key: Key) -> str:
    """Checkpoints store this."""
    return f"kafka/{key[0]}/{key[1]}"
