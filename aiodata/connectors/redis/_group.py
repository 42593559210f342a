"""The requests that one consumer of a group makes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aiodata._checks import import_extra

PAGE = 256  # entries in one request


class Message(NamedTuple):
    """An entry of a stream.

    Attributes:
        id: The id that Redis gave it.
        fields: Its fields, as `bytes`, or as `str` if the client decodes responses.

    Examples:
        >>> Message("1700000000000-0", {b"user": b"ada"}).fields[b"user"]
        b'ada'
    """

    id: str
    fields: dict[Any, Any]


class Group:
    def __init__(
        self, client: Any, stream: str | bytes, name: str | bytes, consumer: str | bytes
    ) -> None:
        self._client, self._stream, self._name, self.consumer = client, stream, name, consumer
        self.path = f"{text(stream)}/{text(name)}"
        self.errors = import_extra("redis", "StreamSource").exceptions

    async def create(self) -> None:
        try:
            await self._client.xgroup_create(self._stream, self._name, id="0", mkstream=True)
        except self.errors.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    async def poll(self, most: int, seconds: float) -> list[Message]:
        reply = await self._client.xreadgroup(
            self._name, self.consumer, {self._stream: ">"}, most, _milliseconds(seconds)
        )
        if not reply:
            return []
        [(_, entries)] = reply.items() if isinstance(reply, dict) else reply
        # With protocol=3, redis-py wraps the entries in one more list.
        return _messages(entries[0] if entries and isinstance(entries[0], list) else entries)

    async def pending(self, owner: str | bytes | None, idle: float, start: str) -> dict[str, int]:
        """A page of ids, each with how often it has been delivered."""
        entries = await self._client.xpending_range(
            self._stream, self._name, start, "+", PAGE, owner, _milliseconds(idle)
        )
        return {text(entry["message_id"]): entry["times_delivered"] for entry in entries}

    async def claim(self, ids: list[str], idle: float) -> list[Message]:
        arguments = self._stream, self._name, self.consumer, _milliseconds(idle), ids
        return _messages(await self._client.xclaim(*arguments))

    async def renew(self, ids: Sequence[str]) -> None:
        """Reset the idle time of entries. That counts as no delivery."""
        for page in _pages(ids):
            await self._client.xclaim(self._stream, self._name, self.consumer, 0, page, justid=True)

    async def ack(self, ids: Sequence[str]) -> None:
        for page in _pages(ids):
            await self._client.xack(self._stream, self._name, *page)

    async def deleted(self, ids: list[str]) -> list[str]:
        """Those that have left the stream."""
        async with self._client.pipeline(transaction=False) as lookups:
            for id in ids:
                lookups.xrange(self._stream, id, id)
            found = await lookups.execute()
        return [id for id, entries in zip(ids, found, strict=True) if not entries]

    async def lag(self) -> int | None:
        if not await self._client.exists(self._stream):
            return None
        name = self._client.get_encoder().encode
        groups = await self._client.xinfo_groups(self._stream)
        return next((g.get("lag") for g in groups if name(g["name"]) == name(self._name)), None)


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))


def _messages(entries: list[tuple[Any, Any]]) -> list[Message]:
    """Redis 6.2 gives a deleted entry as nil, and later versions leave it out."""
    return [Message(text(id), fields) for id, fields in entries if fields]


def text(id: str | bytes) -> str:
    return id if isinstance(id, str) else id.decode(errors="backslashreplace")


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
