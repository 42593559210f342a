"""Sources that acknowledge each message by itself."""

from collections.abc import AsyncIterator
from typing import Any, Generic, TypeVar

from aiodata._checks import require
from aiodata._core.calls.function import resolved
from aiodata._core.protocols.source import Page
from aiodata._operators.sources.generators import GeneratorSession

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


class MessageSession(GeneratorSession):
    """The pages of a `MessageSource`, whose generator gives tokens in place of positions."""

    @staticmethod
    def check(source: MessageSource[Any]) -> None:
        for name in ("read", "ack"):
            method = getattr(source, name)
            require(
                getattr(method, "__func__", None) is not getattr(MessageSource, name),
                f"a MessageSource needs a method {name}, which {source!r:.80} lacks",
            )

    async def ack(self, tokens: list[Any]) -> None:
        await resolved(self._source.ack(tokens))

    async def lag(self) -> int | None:
        return await resolved(self._source.lag())  # type: ignore[no-any-return]

    async def aclose(self) -> None:
        try:
            await super().aclose()
        finally:
            await resolved(self._source.aclose())

    def _keep(self, mark: Any) -> Any:
        return mark

    def _page(self, elements: list[Any], marks: list[Any]) -> Page[Any]:
        return Page(elements, marks)
