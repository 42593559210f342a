"""A partitioned topic in memory, with a consumer group that rebalances on command."""

import secrets
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from aiodata._checks import check_integer
from aiodata._core.concurrency.signals import Signal
from aiodata.abc import Assigned, Page, PartitionedSource, Revoked, SourceContext, SourceSession

T = TypeVar("T")


class MemoryTopic(Generic[T]):
    """Stands in for a Kafka topic and one consumer group, to test a service with no broker.

    Args:
        partitions: How many it has.
        name: Topics that one pipeline reads need different ones.

    Attributes:
        committed: For each partition, how many of its messages the group has acknowledged.

    Examples:
        >>> topic = MemoryTopic(2)
        >>> topic.send(["a", "b"], partition=1)
        >>> topic.close()
        >>> list(Dataset.from_source(topic.source())), topic.committed
        (['a', 'b'], [0, 2])
    """

    def __init__(self, partitions: int = 1, *, name: str = "memory") -> None:
        check_integer("partitions", partitions, 1)
        self.committed = [0] * partitions
        self._logs: list[list[T]] = [[] for _ in range(partitions)]
        self._keys: list[list[Any]] = [[] for _ in range(partitions)]
        self._name, self._has_keys = name, False
        self._members: list[_Session[T]] = []
        self._owners: dict[int, _Session[T]] = {}
        self._address = secrets.token_hex(8)
        self._generation = 0
        self._closed = False
        self._changed = Signal()

    def send(self, values: Iterable[T], partition: int = 0, *, key: Any = None) -> None:
        """Append messages.

        Args:
            values: Each is given to the pipeline as it is.
            partition: Where they go.
            key: What Kafka would have chosen the partition by. Until one is sent, stages with keyed
                state do not check the keys of messages.
        """
        self._logs[partition] += values
        self._keys[partition] += [key] * (len(self._logs[partition]) - len(self._keys[partition]))
        self._has_keys |= key is not None and len(self._logs) > 1
        self._changed.notify()

    def close(self) -> None:
        """End the data: each source ends once it has given what its partitions hold."""
        self._closed = True
        self._changed.notify()

    def source(self, *, group: bool = True) -> PartitionedSource[T]:
        """One consumer, for `Dataset.from_source`.

        Args:
            group: Whether it shares the partitions with the other consumers. If not, it reads all.
        """
        return _Source(self, group)

    def rebalance(self) -> None:
        """Revoke every partition, and deal them out anew."""
        self._generation += 1
        for number, owner in self._owners.items():
            owner.revoke(number)

    def expel(self, member: int = 0) -> None:
        """Give a consumer's partitions to the others without telling it, as after a long pause.

        Args:
            member: Its place among the consumers that are running, by when they joined.
        """
        if member < len(self._members):
            self._leave(self._members[member])

    def _leave(self, session: "_Session[T]") -> None:
        self._members = [member for member in self._members if member is not session]
        self._owners = {n: owner for n, owner in self._owners.items() if owner is not session}
        self._deal()

    def _deal(self) -> None:
        for place, member in enumerate(self._members, self._generation):
            ours = range(place % len(self._members), len(self._logs), len(self._members))
            for number in ours:
                if self._owners.get(number, member) is not member:
                    self._owners[number].revoke(number)
            if free := [number for number in ours if number not in self._owners]:
                self._owners |= dict.fromkeys(free, member)
                member.assign(free)


class _Source(PartitionedSource[T]):
    def __init__(self, topic: MemoryTopic[T], group: bool) -> None:
        self._topic, self.rebalances, self.seeks = topic, group, not group

    @property
    def name(self) -> str:
        return "MemoryTopic"

    @property
    def address(self) -> tuple[str, ...]:
        return (self._topic._address,)

    def open(self, context: SourceContext) -> SourceSession[T]:
        session = _Session(self._topic, self.seeks or context.checkpointed)
        if self.rebalances:
            self._topic._members.append(session)
            self._topic._deal()
        else:
            session.assign(range(len(self._topic.committed)))
        return session


class _Session(SourceSession[T]):
    buffered = True

    def __init__(self, topic: MemoryTopic[T], seeks: bool) -> None:
        self._topic, self._seeks = topic, seeks
        self._events: deque[Assigned | Revoked] = deque()
        self._leaving: set[int] = set()
        self._offsets: dict[int, int] = {}  # of the next message, with the next partition first
        self._finished: set[tuple[int, int]] = set()

    def assign(self, numbers: Iterable[int]) -> None:
        self._events.append(Assigned([self._name(number) for number in numbers]))
        self._topic._changed.notify()

    def revoke(self, number: int) -> None:
        if number not in self._leaving:
            self._leaving.add(number)
            self._events.append(Revoked([self._name(number)]))
            self._topic._changed.notify()

    async def read(self, most: int) -> Page[T] | Assigned | Revoked:
        topic = self._topic
        await topic._changed.until(
            lambda: self._events or self._unread() or (topic._closed and not self._leaving)
        )
        if self._events:
            event = self._events.popleft()
            for name in event.partitions if isinstance(event, Revoked) else ():
                del self._offsets[_number(name)]
            return event
        if not (unread := self._unread()):
            raise StopAsyncIteration
        start = self._offsets.pop(number := unread[0])
        values = topic._logs[number][start : start + most]
        self._offsets[number] = start + len(values)
        tokens = [(number, offset) for offset in range(start, start + len(values))]
        keys = topic._keys[number][start : start + most] if topic._has_keys else None
        return Page(values, tokens, self._name(number), lambda k: start + k, keys)

    async def seek(self, positions: Mapping[str, Any]) -> None:
        for name, saved in positions.items():
            committed = self._topic.committed[number := _number(name)]
            start = saved if self._seeks and saved is not None else max(saved or 0, committed)
            self._offsets[number] = start
            self._topic.committed[number] = max(start, committed)

    async def ack(self, tokens: list[tuple[int, int]]) -> None:
        committed = self._topic.committed
        self._finished.update(tokens)
        for number in {number for number, _ in tokens}:
            while (number, committed[number]) in self._finished:
                self._finished.remove((number, committed[number]))
                committed[number] += 1

    def release(self, partitions: Sequence[str]) -> None:
        for number in map(_number, partitions):
            self._leaving.remove(number)
            if self._topic._owners.get(number) is self:
                del self._topic._owners[number]
        self._topic._deal()
        self._topic._changed.notify()

    async def aclose(self) -> None:
        self._topic._leave(self)

    def _name(self, number: int) -> str:
        return f"{self._topic._name}/{number}"

    def _unread(self) -> list[int]:
        logs = self._topic._logs
        return [number for number, offset in self._offsets.items() if offset < len(logs[number])]


def _number(partition: str) -> int:
    return int(partition.rpartition("/")[2])
