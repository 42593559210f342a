"""Sources that acknowledge each message by itself."""

import uuid
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from functools import partial
from itertools import repeat, takewhile
from typing import Any, Generic, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import resolved
from aiodata._core.calls.retry import Backoff, Retry, check_retry
from aiodata._core.monitor.monitor import SourceMeter
from aiodata._core.plan.barrier import Barrier
from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Node, frozen
from aiodata._core.plan.traits import Traits
from aiodata._core.resume.commits import Account, Held
from aiodata._core.resume.state import Inexact, SourcePosition
from aiodata._core.runtime.context import Context
from aiodata._operators.sources.acknowledged import read_pages
from aiodata._operators.sources.inbox import Inbox
from aiodata._operators.sources.lag import LagPoller
from aiodata._operators.sources.session import Reader, Session
from aiodata.errors import StateError

T_co = TypeVar("T_co", covariant=True)


class MessageSource(Generic[T_co]):
    """The base of a source whose broker acknowledges by message, such as SQS, RabbitMQ or NATS.

    Write `read` and `ack`, and give an instance to `Dataset.from_source`. A message that is stuck
    holds back the acknowledgement of no other. States hold no tokens: after a restore, the broker
    delivers again whatever was not acknowledged.

    Examples:
        >>> class Jobs(ad.MessageSource):
        ...     waiting = {"receipt-1": "resize", "receipt-2": "encode"}
        ...
        ...     async def read(self, position):
        ...         for receipt, job in list(self.waiting.items()):
        ...             yield job, receipt
        ...
        ...     async def ack(self, tokens):
        ...         for receipt in tokens:
        ...             del self.waiting[receipt]
        >>> list(Dataset.from_source(Jobs())), Jobs.waiting
        (['resize', 'encode'], {})
    """

    def read(self, position: None, /) -> AsyncIterator[tuple[T_co, Any]]:
        """Yield `(element, token)` for each message. A token is any object.

        It is closed after the last `ack`. If it raises, the run fails, or `retry` calls it again.

        Args:
            position: Always `None`, since the broker knows what to deliver.
        """
        raise NotImplementedError

    async def ack(self, tokens: list[Any], /) -> None:
        """Acknowledge messages at the broker.

        Calls never overlap. If one raises, the run fails, or `retry` makes the same call again.

        Args:
            tokens: Those of messages that are finished, with all that came from them. They come in
                any order.
        """
        raise NotImplementedError

    async def lag(self) -> int | None:
        """How many messages wait at the broker, or `None` if that is not known.

        It is asked once a second for `stats()`, while `read` and `ack` may be under way.
        """
        return None

    async def aclose(self) -> None:
        """Called once in each run that has read, after its last `ack`, however the run ends."""

    def _read_after(self, token: Any) -> AsyncIterator[tuple[T_co, Any]]:
        """`read`, for a subclass that needs the run's last token at a retry."""
        return self.read(None)

    def _acks_by_message(self) -> bool:
        """If not, the source has a `commit`, and is read as one that commits prefixes."""
        return True


def acks_by_message(source: object) -> bool:
    if isinstance(source, MessageSource):
        return source._acks_by_message()
    return hasattr(source, "_open_session")


@frozen
class FromMessages(Node):
    """Its source is a `MessageSource`, or is `Connectable`."""

    kind = "from_source"
    traits = Traits(rereadable=True, waits=True, acknowledged=True)
    free = ("source", "retry")

    source: Any
    retry: Retry | None = None

    def __post_init__(self) -> None:
        check_retry(self.retry)
        for name in ("read", "ack") if isinstance(self.source, MessageSource) else ():
            require(
                _overrides(self.source, name),
                f"a MessageSource needs a method {name}, which {self.source!r:.80} lacks",
            )
        self.amend_traits(awaited=isinstance(self.source, Inbox))

    def abandon(self) -> None:
        if isinstance(self.source, Inbox):
            self.source._abandon()

    async def run(self, ctx: Context, state: State) -> Chunks:
        session: Session[Any]
        meter = ctx.source_meter()
        if isinstance(self.source, MessageSource):
            session = _UserSession(ctx, self.source, self.retry)
        else:
            session = self.source._open_session(_saved_position(state), meter)
        commits, account = ctx.resources.commits, _MessageAccount(ctx, meter, session, self.retry)
        number = commits.register(self, account)
        save = partial(_save, number, account.run, session.exact)
        async for elements, tokens, position in read_pages(ctx, session):
            barrier = Barrier(saves=False) if session.flushing else None
            numbers = account.add(tokens)
            origins = list(zip(repeat(number), numbers, repeat(None)))
            yield Chunk(elements, partial(save, numbers.start, position), None, origins, barrier)


def _save(
    source: int, run: str, exact: bool, first: int, position: Callable[[int], Any] | None, k: int
) -> State:
    state = SourcePosition(source, first + k, {"run": run, "seek": position and position(k)})
    return state if exact else Inexact(state)


def _saved_position(state: State) -> Any:
    """A source that once committed prefixes may be given a state with a position of that time."""
    return state.value.get("seek") if state and isinstance(state.value, dict) else None


def _overrides(source: MessageSource[Any], name: str) -> bool:
    return getattr(getattr(source, name), "__func__", None) is not getattr(MessageSource, name)


class _MessageAccount(Account):
    def __init__(
        self, ctx: Context, meter: SourceMeter, session: Session[Any], retry: Retry | None
    ) -> None:
        super().__init__(meter)
        self.run = uuid.uuid4().hex  # so that a state of another run acknowledges nothing
        self._session, self._backoff = session, Backoff(retry, ctx.meter)
        self._tokens: dict[int, Any] = {}  # of the unfinished messages, by ascending number
        if not isinstance(session, _UserSession) or session.has_lag:
            ctx.own(LagPoller(ctx.host, self.meter, session.lag))

    def add(self, tokens: Sequence[Any]) -> range:
        numbers = range(self.meter.read, self.meter.read + len(tokens))
        self._tokens.update(zip(numbers, tokens, strict=True))
        self.meter.read = numbers.stop
        return numbers

    async def _acknowledge(self, reached: SourcePosition, held: Held) -> None:
        if not isinstance(reached.value, dict) or reached.value.get("run") != self.run:
            return
        numbers = [n for n in takewhile(reached.count.__gt__, self._tokens) if n not in held]
        if numbers:
            tokens = [self._tokens[number] for number in numbers]
            await self._backoff.call(lambda: self._session.ack(tokens.copy()))
            for number in numbers:
                del self._tokens[number]
            self.meter.finished += len(numbers)

    async def confirm(self) -> None:
        await self._session.confirm()

    def blame(self, numbers: Iterable[int] | None, error: Exception) -> None:
        for number in list(self._tokens) if numbers is None else numbers:
            self._session.blame(self._tokens.get(number), error)

    async def aclose(self) -> None:
        await self._session.aclose()


class _UserSession(Reader):
    def __init__(self, ctx: Context, source: MessageSource[Any], retry: Retry | None) -> None:
        super().__init__(ctx, source._read_after, None, retry)
        self._source, self._closed = source, False
        self.has_lag = _overrides(source, "lag")

    async def ack(self, tokens: list[Any]) -> None:
        if self._closed:
            raise StateError("the stream has closed its source: commit inside `async with`")
        await resolved(self._source.ack(tokens))

    async def lag(self) -> int | None:
        return await resolved(self._source.lag())  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            if not self._closed and _overrides(self._source, "aclose"):
                self._closed = True
                await resolved(self._source.aclose())
