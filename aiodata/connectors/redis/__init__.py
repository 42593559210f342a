"""A Redis Streams consumer, for `Dataset.from_source`."""

import asyncio
import inspect
import math
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from aiodata.abc import PartitionedSource, SourceContext, SourceSession
from aiodata.checks import check_integer, check_positive, require
from aiodata.connectors.redis._group import PAGE, Group, Message
from aiodata.connectors.redis._session import RedisSession
from aiodata.errors import DataLossError

if TYPE_CHECKING:
    from redis.asyncio import Redis

__all__ = ["Message", "StreamSource"]

_POLL_SECONDS = 1.0  # must stay below the client's socket timeout
_SWEEP_SECONDS = 5.0  # between checks of the group's pending entries
_ALONE_SECONDS = 10.0  # that a message on its last delivery may have the pipeline to itself

_Pages = AsyncGenerator[list[Message], None]


class StreamSource(PartitionedSource[Message]):
    """The entries of a Redis stream, each acknowledged once it is finished.

    A missing group is created at the start of the stream. If entries leave the stream before they
    are finished, the run fails with `DataLossError`. One run reads a source at a time. It needs
    Redis 6.2 or later, and Redis 7 to find entries that were trimmed before any delivery.

    Args:
        client: A `redis.asyncio` client, which the source does not close.
        stream: The key of the stream.
        group: The name of the consumer group.
        consumer: This process's own name, which should survive a restart: its pending entries
            come first.
        claim_idle: Take over entries that others have left pending for this many seconds. It also
            keeps renewing its own claims, so only those of a dead consumer grow that old.
        max_deliveries: A message delivered more often goes to `on_dead`, and is acknowledged.
        on_dead: A function of a `Message`, sync or async. If it raises, the message stays pending.
        skip_lost: Go on past lost entries, as for a capped stream that may drop them. `deleted`
            counts those that were pending.

    Raises:
        InvalidArgumentError: If only one of `max_deliveries` and `on_dead` is given.

    Examples:
        >>> source = StreamSource(client, "events", "ingest", "worker-1")  # doctest: +SKIP
        >>> await Dataset.from_source(source).for_each(store)  # doctest: +SKIP
    """

    def __init__(
        self,
        client: "Redis",
        stream: str | bytes,
        group: str | bytes,
        consumer: str | bytes,
        *,
        claim_idle: float | None = None,
        max_deliveries: int | None = None,
        on_dead: Callable[[Message], object] | None = None,
        skip_lost: bool = False,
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
        if max_deliveries is not None or on_dead is not None:
            check_integer("max_deliveries, which goes with on_dead,", max_deliveries, 1)
            require(callable(on_dead), "max_deliveries needs a function on_dead, to keep messages")
        self.deleted, self._skip_lost = 0, skip_lost
        self._group = Group(client, stream, group, consumer)
        self._claim_idle = claim_idle
        self._max_deliveries, self._on_dead = max_deliveries or math.inf, on_dead

    @property
    def name(self) -> str:
        """The names of its stream and its group."""
        return f"Redis {self._group.path}"

    def open(self, context: SourceContext) -> SourceSession[Message]:
        """Make a run's session. `Dataset.from_source` calls this.

        Args:
            context: Facts about the run.
        """
        return RedisSession(self._group, self._pages, self._claim_idle, context.checkpointed)

    async def lag(self) -> int | None:
        """How many entries no consumer of the group has been given. It needs Redis 7."""
        return await self._group.lag()

    async def _pages(self, session: RedisSession) -> _Pages:
        """Alternate between pending entries and new ones.

        This consumer's pending entries are checked every time: a client that reconnects by itself
        may lose a reply, whose entries are then pending but were never delivered.
        """
        clock = asyncio.get_running_loop().time
        sweeps: list[tuple[str | bytes | None, float]] = [(self._group.consumer, 0)]
        if self._claim_idle is not None:
            sweeps.append((None, self._claim_idle))
        most = 1 if self._max_deliveries == 1 else PAGE
        while True:
            try:
                for owner, idle in sweeps:
                    async with aclosing(self._sweep(session, owner, idle)) as pages:
                        async for page in pages:
                            yield page
                next_sweep = clock() + min(_SWEEP_SECONDS, self._claim_idle or math.inf)
                while (left := next_sweep - clock()) > 0:
                    await self._check_untrimmed()
                    yield []  # at which the session looks for a cancellation that was swallowed
                    yield await self._group.poll(most, min(left, _POLL_SECONDS))
            except self._group.errors.ResponseError as error:
                # Only now, since a server that is out of memory refuses to create a group.
                if not str(error).startswith(("NOGROUP", "UNBLOCKED the")):
                    raise
                if session.count and not self._skip_lost:
                    raise self._lost(
                        "the group has gone, with its entries", "start again"
                    ) from error
                session.unacked.clear()
                await self._group.create()

    async def _sweep(self, session: RedisSession, owner: Any, idle: float) -> _Pages:
        """The pending entries that this run does not have.

        On its last delivery a message goes alone. Or one that kills the process would use up the
        deliveries of all that were in flight with it.
        """
        # Copied first, since an acknowledgement may overtake the reply that lists its ids.
        in_flight, start, alone = set(session.unacked), "-", True
        while pending := await self._group.pending(owner, idle, start):
            start = f"({[*pending][-1]}"
            left = {
                id: self._max_deliveries - n for id, n in pending.items() if id not in in_flight
            }
            for message in await self._claim([id for id in left if left[id] < 1], idle):
                await self._give_up(message)
            for id in [id for id in left if left[id] == 1]:
                alone = alone and await session.settle(_ALONE_SECONDS)
                yield await self._claim([id], idle)
                alone = alone and await session.settle(_ALONE_SECONDS)
            yield await self._claim([id for id in left if left[id] > 1], idle)

    async def _claim(self, ids: list[str], idle: float) -> list[Message]:
        """Another consumer may claim some first."""
        # Before the claim, at which Redis 7 forgets an entry that has left the stream.
        if deleted := await self._group.deleted(ids) if ids else []:
            if not self._skip_lost:
                remedy = f"run XACK {self._group.target} {' '.join(deleted)}"
                raise self._lost(f"{len(deleted)} pending entries have left the stream", remedy)
            self.deleted += len(deleted)
            await self._group.ack(deleted)
        return await self._group.claim(ids, idle) if len(ids) > len(deleted) else []

    async def _check_untrimmed(self) -> None:
        if not self._skip_lost and (count := await self._group.trimmed()):
            remedy = f"run XGROUP SETID {self._group.target} 0"
            raise self._lost(f"{count} entries were trimmed before they were delivered", remedy)

    def _lost(self, what: str, remedy: str) -> DataLossError:
        return DataLossError(f"{self.name}: {what}. To go on, pass skip_lost=True, or {remedy}")

    async def _give_up(self, message: Message) -> None:
        assert self._on_dead is not None
        if inspect.isawaitable(result := self._on_dead(message)):
            await result
        await self._group.ack([message.id])
