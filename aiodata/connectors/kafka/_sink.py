"""Writing to Kafka topics."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiodata.abc import Changes, Part, Sink, SinkContext, SinkSession
from aiodata.checks import check_positive, import_extra, require
from aiodata.connectors.kafka._records import Record, Row, check_topic, encoded
from aiodata.errors import InvalidArgumentError

_TRANSACTION_BYTES = 16 << 20
_MISFITS = InvalidArgumentError, TypeError, ValueError


class TopicSink(Sink[Row, int]):
    """Kafka topics, written in transactions. Readers of committed messages get each row once.

    An element is a value, a `(key, value)` pair or a `Record`. `write` returns how many it has
    committed. Rows wait in memory, so a transaction lasts only as long as it takes to send them.
    Outages are waited out. If a transaction times out, the run goes on from the checkpoint.

    Args:
        config: That of a `confluent_kafka.Producer`. Settings of consumers are left out, so a
            `TopicSource`'s will do. A `transactional.id` is the prefix of each run's own.
        topic: Where the rows go, unless they name another. It must exist.
        checkpoint: The compacted topic that keeps the checkpoint, by default `topic` +
            `".checkpoint"`. It is made if it is missing. All copies of a service share it, and
            another service needs its own.
        max_wait: The seconds between commits.
        on_error: Called as `on_error(row, error)`, sync or async, for a row of another type, or one
            over `message.max.bytes`. A `Record` that it returns is written in the row's place.

    Examples:
        >>> events = Dataset.from_source(TopicSource(config, "events"))  # doctest: +SKIP
        >>> pairs = events.map(lambda message: (message.key, message.value))  # doctest: +SKIP
        >>> await pairs.write(TopicSink(config, "copies"))  # doctest: +SKIP
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        topic: str,
        *,
        checkpoint: str | None = None,
        max_wait: float = 1.0,
        on_error: Callable[[Any, Exception], object] | None = None,
    ) -> None:
        import_extra("confluent_kafka", "TopicSink")
        require(isinstance(config, Mapping), "config must be a dict of the producer's settings")
        check_topic(topic)
        checkpoint = f"{topic}.checkpoint" if checkpoint is None else checkpoint
        check_topic(checkpoint)
        require(checkpoint != topic, "checkpoint must be a topic of its own")
        check_positive("max_wait", max_wait)
        require(on_error is None or callable(on_error), "on_error must be a function")
        self.max_wait = max_wait
        self._config, self._topic, self._checkpoint = dict(config), topic, checkpoint
        self._on_error = on_error

    def open(self, context: SinkContext) -> SinkSession[Row, int]:
        """Make a run's producer. `Dataset.write` calls this.

        Args:
            context: Facts about the run.
        """
        return _Session(self, context)


class _Session(SinkSession[Row, int]):
    def __init__(self, sink: TopicSink, context: SinkContext) -> None:
        from aiodata.connectors.kafka._transactions import Transactions  # imports confluent_kafka

        self._sink, self._reject, self._call = sink, context.reject, context.on_thread
        self._most_bytes = int(sink._config.get("message.max.bytes", 1_000_000))
        self._transactions = Transactions(sink._config, sink._checkpoint)
        self._topics: set[str | None] = set()  # which are known to exist
        self._records: list[Record] = []
        self._size = self._committed = 0

    async def load(self, part: str) -> Part:
        await self._check_topics({self._sink._topic})
        stored: Part = await self._call(self._transactions.load, part)
        return stored

    async def claim(self, parts: Sequence[str]) -> None:
        await self._check_topics({self._sink._topic})
        await self._call(self._transactions.claim, parts)

    async def write(self, rows: Sequence[Row]) -> int | None:
        on_error = self._sink._on_error and self._replace
        for index, row in enumerate(rows):
            try:
                self._add(row)
            except _MISFITS as error:
                await self._reject(index, error, on_error)
        return len(rows) if self._size >= _TRANSACTION_BYTES else None

    async def commit(self, changes: Changes, finished: bool) -> None:
        records, self._records, self._size = self._records, [], 0
        await self._check_topics({record.topic for record in records})
        await self._call(self._transactions.commit, records, changes)
        self._committed += len(records)

    async def result(self) -> int:
        return self._committed

    async def aclose(self) -> None:
        self._transactions.closing.set()
        await self._call(self._transactions.close)

    def _add(self, row: Row) -> None:
        record, size = encoded(row, self._sink._topic, self._most_bytes)
        self._records.append(record)
        self._size += size

    async def _replace(self, row: Row, error: Exception) -> None:
        assert self._sink._on_error is not None
        result = self._sink._on_error(row, error)
        result = await result if inspect.isawaitable(result) else result
        if isinstance(result, Record):
            self._add(result)

    async def _check_topics(self, names: set[str | None]) -> None:
        for name in names - self._topics:
            require(name != self._sink._checkpoint, f"a record cannot go to the checkpoint, {name}")
            await self._call(self._transactions.check_topic, name)
            self._topics.add(name)
