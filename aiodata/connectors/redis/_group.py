"""The requests that one consumer of a group makes."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from aiodata.checks import import_extra

PAGE = 256  # entries in one request
# A client that decodes would fail on a whole reply for one bad byte, at every start.
_AS_BYTES = {"NEVER_DECODE": True}


class Message(NamedTuple):
    """An entry of a stream.

    Attributes:
        id: The id that Redis gave it.
        fields: Its fields, as `bytes`, or as `str` if the client decodes responses. What cannot
            be decoded stays `bytes`.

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
        self.target = f"{text(stream)} {text(name)}"  # as commands name it
        self._encoder = client.get_encoder()
        self.errors = import_extra("redis", "StreamSource").exceptions

    async def create(self) -> None:
        try:
            await self._client.xgroup_create(self._stream, self._name, id="0", mkstream=True)
        except self.errors.ResponseError as error:
            if "BUSYGROUP" not in str(error):
                raise

    async def poll(self, most: int, seconds: float) -> list[Message]:
        reply = await self._client.execute_command(
            *("XREADGROUP", "GROUP", self._name, self.consumer, "COUNT", most),
            *("BLOCK", _milliseconds(seconds), "STREAMS", self._stream, ">"),
            **_AS_BYTES,
        )
        if not reply:
            return []
        [(_, entries)] = reply.items() if isinstance(reply, dict) else reply
        # With protocol=3, redis-py wraps the entries in one more list.
        wrapped = entries and isinstance(entries[0], list)
        return self._messages(entries[0] if wrapped else entries)

    async def pending(self, owner: str | bytes | None, idle: float, start: str) -> dict[str, int]:
        """A page of ids, each with how often it has been delivered."""
        entries = await self._client.xpending_range(
            self._stream, self._name, start, "+", PAGE, owner, _milliseconds(idle)
        )
        return {text(entry["message_id"]): entry["times_delivered"] for entry in entries}

    async def claim(self, ids: list[str], idle: float) -> list[Message]:
        arguments = self._stream, self._name, self.consumer, _milliseconds(idle), *ids
        return self._messages(await self._client.execute_command("XCLAIM", *arguments, **_AS_BYTES))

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
                lookups.execute_command("XRANGE", self._stream, id, id, **_AS_BYTES)
            found = await lookups.execute()
        return [id for id, entries in zip(ids, found, strict=True) if not entries]

    async def trimmed(self) -> int:
        """How many entries were trimmed before the group was given them. Redis 6 cannot tell."""
        async with self._client.pipeline(transaction=False) as asking:
            asking.execute_command("XINFO STREAM", self._stream, **_AS_BYTES)
            stream, groups = await asking.xinfo_groups(self._stream).execute(raise_on_error=False)
        if isinstance(stream, Exception) or isinstance(groups, Exception):
            return 0  # the stream is missing, which the next read finds, or XINFO is not allowed
        stream, group = {text(name): value for name, value in stream.items()}, self._own(groups)
        if group.get("entries-read") is None:
            return 0
        last = _order(group["last-delivered-id"])
        is_kept = stream["length"] and _order(stream["recorded-first-entry-id"]) <= last
        is_at_end = _order(stream["last-generated-id"]) <= last
        # Only XDEL moves this. The group's count may then be short for good.
        is_uncounted = any(_order(stream["max-deleted-entry-id"]))
        if is_kept or is_at_end or is_uncounted:
            return 0
        return max(0, int(stream["entries-added"] - stream["length"] - group["entries-read"]))

    async def lag(self) -> int | None:
        if not await self._client.exists(self._stream):
            return None
        return self._own(await self._client.xinfo_groups(self._stream)).get("lag")

    def _own(self, groups: list[dict[str, Any]]) -> dict[str, Any]:
        encode = self._encoder.encode
        return next((group for group in groups if encode(group["name"]) == encode(self._name)), {})

    def _messages(self, entries: list[tuple[Any, Any]]) -> list[Message]:
        """Redis 6.2 gives a deleted entry as nil, and later versions leave it out."""
        decoded = self._decoded if self._encoder.decode_responses else dict
        return [Message(text(id), decoded(fields)) for id, fields in entries if fields]

    def _decoded(self, fields: dict[Any, Any]) -> dict[Any, Any]:
        def decode(data: Any) -> Any:
            try:
                return self._encoder.decode(data)
            except UnicodeDecodeError:
                return data

        return {decode(name): decode(value) for name, value in fields.items()}


def _pages(ids: Sequence[str]) -> Iterator[Sequence[str]]:
    return (ids[start : start + PAGE] for start in range(0, len(ids), PAGE))


def _order(id: str | bytes) -> tuple[int, ...]:
    return tuple(map(int, text(id).split("-")))


def text(id: str | bytes) -> str:
    return id if isinstance(id, str) else id.decode(errors="backslashreplace")


def _milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)
