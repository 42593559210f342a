"""A Redis Streams consumer, for `Dataset.from_source`."""

import asyncio
import inspect
import math
import uuid
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import aclosing
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

from aiodata._checks import check_positive, import_extra, require

if TYPE_CHECKING:
    from redis.asyncio import Redis

__all__ = ["Message", "StreamSource"]

_PAGE = 256  # entries in one request
_POLL_SECONDS = 1.0  # must stay below the client's socket timeout
_SWEEP_SECONDS = 5.0  # between checks of the group's pending entries


class Message(NamedTuple):
    """An entry of a stream. Its fields are `bytes`, or `str` if the client decodes responses."""

    id: str
    fields: dict[Any, Any]


class _Deliveries:
    """The ids that one run has been given and has not committed, in the order given.

    Claimed entries arrive out of id order, so a position is a count of messages and not an id. It
    also has this run's token, so that a position from another run acknowledges nothing.
    """

    def __init__(self) -> None:
        self.token = uuid.uuid4().hex
        self.unacked: deque[str] = deque()
        self.acked = 0

    def position(self) -> list[Any]:
        return [self.token, self.acked + len(self.unacked)]

    def forget_up_to(self, count: int) -> None:
        while self.acked < count:
            self.unacked.popleft()
            self.acked += 1


class StreamSource:
    """The `Message`s of `stream`, read as `consumer` of `group` and acknowledged once finished.

    A missing group is created at the start of the stream. The consumer's own pending entries come
    first, so give each process a name of its own that survives a restart. With `claim_idle`, it
    also takes over entries that others have left pending for that many seconds.

    `deleted` counts the pending entries that had left the stream when their turn came. One run
    reads a source at a time. It needs Redis 6.2 or later, and does not close `client`.
    """

    def __init__(
        self,
        client: "Redis",
        stream: str | bytes,
        group: str | bytes,
        consumer: str | bytes,
        *,
        claim_idle: float | None = None,
    ) -> None:
        require(
            inspect.iscoroutinefunction(getattr(client, "execute_command", None)),
            f"client must be a redis.asyncio client, not {type(client)}",
        )
        for what, name in (("stream", stream), ("group", group), ("consumer", consumer)):
            require(name and isinstance(name, str | bytes), f"{what} must be a name, not {name!r}")
        if claim_idle is not None:
            check_positive("claim_idle", claim_idle)
            require(math.isfinite(claim_idle), "claim_idle must be finite; None never claims")
        self.deleted = 0
        self._client: Any = client
        self._stream, self._group, self._consumer = stream, group, consumer
        self._claim_idle = claim_idle
        self._deliveries = _Deliveries()

    async def read(self, position: Any) -> AsyncGenerator[tuple[Message, Any], None]:
        """Continue if `position` is the latest one yielded. Else start with the pending entries."""
        if position != self._deliveries.position():
            self._deliveries = _Deliveries()
        deliveries = self._deliveries
        await self._create_group()
        async with aclosing(self._pages(deliveries)) as pages:
            async for page in pages:
                _raise_if_cancelled()
                require(deliveries is self._deliveries, "another run has opened this StreamSource")
                for message in page:
                    deliveries.unacked.append(message.id)
                    yield message, deliveries.position()

    async def commit(self, position: Any) -> None:
        """Acknowledge the messages up to `position`, if it is one of the current run."""
        deliveries, (token, count) = self._deliveries, position
        while token == deliveries.token and deliveries.acked < count:
            stop = min(count, deliveries.acked + _PAGE)
            ids = islice(deliveries.unacked, stop - deliveries.acked)
            await self._client.xack(self._stream, self._group, *ids)
            deliveries.forget_up_to(stop)

    async def _create_group(self) -> None:
        redis = import_extra("redis", "StreamSource")
        try:
            await self._client.xgroup_create(self._stream, self._group, id="0", mkstream=True)
        except redis.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    async def _pages(self, deliveries: _Deliveries) -> AsyncGenerator[list[Message], None]:
        """Alternate between pending entries and new ones.

        This consumer's pending entries are checked every time: a client that reconnects by itself
        may lose a reply, whose entries are then pending but were never delivered.
        """
        clock = asyncio.get_running_loop().time
        period = min(_SWEEP_SECONDS, self._claim_idle or math.inf)
        sweeps: list[tuple[str | bytes | None, int]] = [(self._consumer, 0)]
        if self._claim_idle is not None:
            sweeps.append((None, _milliseconds(self._claim_idle)))
        while True:
            for owner, idle_ms in sweeps:
                # Copied first, since a commit may overtake the reply that lists its ids.
                in_flight, start = set(deliveries.unacked), "-"
                while ids := await self._pending(owner, idle_ms, start):
                    yield await self._claim([id for id in ids if id not in in_flight], idle_ms)
                    start = f"({ids[-1]}"
            next_sweep = clock() + period
            while (left := next_sweep - clock()) > 0:
                yield await self._poll(min(left, _POLL_SECONDS))

    async def _pending(self, owner: str | bytes | None, idle_ms: int, start: str) -> list[str]:
        entries = await self._client.xpending_range(
            self._stream, self._group, start, "+", _PAGE, consumername=owner, idle=idle_ms
        )
        return [_text(entry["message_id"]) for entry in entries]

    async def _claim(self, ids: list[str], idle_ms: int) -> list[Message]:
        if not ids:
            return []
        entries = await self._client.xclaim(self._stream, self._group, self._consumer, idle_ms, ids)
        messages = _messages(entries)
        if missing := set(ids).difference(message.id for message in messages):
            await self._drop_deleted(list(missing))
        return messages

    async def _drop_deleted(self, ids: list[str]) -> None:
        """Acknowledge the ids that have left the stream. Another consumer has claimed the rest."""
        async with self._client.pipeline(transaction=False) as lookups:
            for id in ids:
                lookups.xrange(self._stream, id, id)
            found = await lookups.execute()
        if deleted := [id for id, entries in zip(ids, found, strict=True) if not entries]:
            self.deleted += len(deleted)
            await self._client.xack(self._stream, self._group, *deleted)

    async def _poll(self, seconds: float) -> list[Message]:
        reply = await self._client.xreadgroup(
            self._group, self._consumer, {self._stream: ">"}, _PAGE, _milliseconds(seconds)
        )
        if not reply:
            return []
        [(_, entries)] = reply.items() if isinstance(reply, dict) else reply
        # With protocol=3, redis-py wraps the entries in one more list.
        return _messages(entries[0] if entries and isinstance(entries[0], list) else entries)


def _messages(entries: list[tuple[Any, Any]]) -> list[Message]:
    """Redis 6.2 gives a deleted entry as nil, and later versions leave it out."""
    return [Message(_text(id), fields) for id, fields in entries if fields]


def _text(id: str | bytes) -> str:
    return id if isinstance(id, str) else id.decode()


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


def _raise_if_cancelled() -> None:
    """redis-py sends through `wait_for`, which on Python 3.11 can swallow a cancellation."""
    task = asyncio.current_task()
    if task is not None and task.cancelling():
        raise asyncio.CancelledError
