"""The blocking side of a `TopicSink`: one producer, and the steps of its transactions."""

import threading
import uuid
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import count
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException, Producer

from aiodata.abc import Changes, Part
from aiodata.connectors.kafka._checkpoints import CheckpointTopic, Entry, Spans
from aiodata.connectors.kafka._errors import REQUEST_SECONDS, RETRY_SECONDS, Outages, is_temporary
from aiodata.connectors.kafka._records import Record
from aiodata.connectors.kafka._settings import OF_CONSUMERS, without
from aiodata.errors import AbortedError

T = TypeVar("T")

# Readers of committed messages, and the next owner, wait this long for a producer that was killed.
_DEFAULTS = {"transaction.timeout.ms": 10_000, "topic.metadata.refresh.interval.ms": 60_000}
_REQUIRED = {"queue.buffering.max.messages": 0, "delivery.report.only.error": False}
_MISSING_TRIES = 4  # in which a broker may make a topic by itself
_PURGED = KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT
# What a transaction meets after it has timed out, or after its coordinator has moved.
_LOST = {
    *(*_PURGED, KafkaError._FENCED, KafkaError._STATE, KafkaError._FATAL),
    *(KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH, KafkaError.INVALID_TXN_STATE),
    *(KafkaError.UNKNOWN_PRODUCER_ID, KafkaError.INVALID_PRODUCER_ID_MAPPING),
    *(KafkaError.TRANSACTION_COORDINATOR_FENCED, KafkaError.CONCURRENT_TRANSACTIONS),
    *(KafkaError.OUT_OF_ORDER_SEQUENCE_NUMBER, 120),  # TRANSACTION_ABORTABLE, in newer clients
}


class Transactions:
    """One thread calls its methods. They wait out an outage, until `closing` is set."""

    def __init__(self, config: Mapping[str, Any], checkpoint: str) -> None:
        self.closing = threading.Event()
        self._outages = Outages(config.get("error_cb"))
        # An id of its own, since the checkpoint fences a part, and Kafka would fence all of them.
        name = f"{config.get('transactional.id', checkpoint)}-{uuid.uuid4().hex}"
        own = {"transactional.id": name, "error_cb": self._outages.hear}
        self._config = _DEFAULTS | without(config, OF_CONSUMERS) | _REQUIRED | own
        self._checkpoint = CheckpointTopic(config, checkpoint, name)
        self._loaded: dict[str, dict[str, str]] = {}  # by the last claim
        self._spans: dict[int, range] = {}
        self._failures: list[KafkaError] = []

    def close(self) -> None:
        self._checkpoint.close()
        vars(self).pop("_producer", None)  # its callbacks refer back to this

    def check_topic(self, name: str) -> None:
        """Messages for a missing topic would only time out, as in an outage."""
        ask = partial(self._producer.list_topics, name, REQUEST_SECONDS)
        for tries in count(1):
            if (error := self._patiently(ask).topics[name].error) is None:
                return
            if tries == _MISSING_TRIES or not is_temporary(error):
                raise KafkaException(KafkaError(error.code(), f"{name}: {error.str()}"))
            self.closing.wait(RETRY_SECONDS)

    def load(self, part: str) -> Part:
        if part in self._loaded:
            return self._loaded.pop(part)
        checkpoint = self._checkpoint
        self._patiently(checkpoint.create)
        return self._patiently(lambda: checkpoint.load([part], checkpoint.whole(part)))[part]

    def claim(self, parts: Sequence[str]) -> None:
        spans = self._transact((), self._checkpoint.claims(parts), ())
        self._checkpoint.claimed(parts, spans)
        self._loaded = self._patiently(partial(self._checkpoint.load, parts, spans))

    def commit(self, records: Sequence[Record], changes: Changes) -> None:
        self._loaded = {}
        entries = list(self._checkpoint.entries(changes))
        if records or entries:
            self._transact(records, entries, changes)

    def _transact(
        self, records: Iterable[Record], entries: Sequence[Entry], parts: Iterable[str]
    ) -> Spans:
        producer, checkpoint = self._producer, self._checkpoint
        if entries:
            self._patiently(checkpoint.create)
        self._spans, self._failures = {}, []
        try:
            producer.begin_transaction()
            self._send(records, entries)
            self._patiently(partial(checkpoint.check, parts, self._spans))
            self._patiently(self._commit_transaction)
        except Exception as error:
            with suppress(KafkaException):  # or others would wait for it to time out
                producer.abort_transaction(REQUEST_SECONDS)
            if not isinstance(error, KafkaException):
                raise
            causes = [*self._failures, error.args[0]]
            cause = next((cause for cause in causes if cause.code() not in _PURGED), causes[0])
            if cause.code() in _LOST or is_temporary(cause):
                raise AbortedError(f"a transaction of Kafka is lost: {cause.str()}") from error
            raise _explained(cause) from None
        return self._spans

    def _send(self, records: Iterable[Record], entries: Iterable[Entry]) -> None:
        producer, sent = self._producer, self._note_delivery
        try:
            for value, key, topic, headers, stamp in records:
                producer.produce(topic, value, key, -1, sent, None, stamp or 0, headers or None)
            for partition, key, value in entries:
                producer.produce(self._checkpoint.name, value, key, partition, self._note_entry)
        finally:
            while producer.flush(RETRY_SECONDS):  # a message times out with its transaction
                self._stop_if_closing()
        if self._failures:
            raise KafkaException(self._failures[0])

    def _commit_transaction(self) -> None:
        try:
            self._producer.commit_transaction(REQUEST_SECONDS)
        except KafkaException as error:
            if not error.args[0].retriable() and is_temporary(error.args[0]):
                raise AbortedError(f"a transaction of Kafka is lost: {error}") from error
            raise

    def _note_delivery(self, error: KafkaError | None, record: Any) -> bool:
        """Whether the record is stored. Only an offset proves that.

        librdkafka takes a refused batch for stored once a later one is. But a broker accepts any
        batch as a producer's first, so on a new topic or with a new leader, that one may be lost.
        """
        if error is None and ((offset := record.offset()) is None or offset < 0):
            error = KafkaError(KafkaError._STATE, "a record has no offset")
        if error is not None:
            self._failures.append(KafkaError(error.code(), f"{record.topic()}: {error.str()}"))
        return error is None

    def _note_entry(self, error: KafkaError | None, record: Any) -> None:
        if self._note_delivery(error, record):
            span = self._spans.get(record.partition(), range(record.offset(), 0))
            self._spans[record.partition()] = range(span.start, record.offset() + 1)

    @cached_property
    def _producer(self) -> Any:
        producer = Producer(self._config)
        self._patiently(partial(producer.init_transactions, REQUEST_SECONDS), producer)
        return producer

    def _patiently(self, request: Callable[[], T], producer: Any = None) -> T:
        producer = self._producer if producer is None else producer
        while True:
            with self._outages.endured():
                try:
                    return request()
                finally:
                    producer.poll(0)  # which tells of a refused login
            self.closing.wait(RETRY_SECONDS)
            self._stop_if_closing()

    def _stop_if_closing(self) -> None:
        if self.closing.is_set():
            raise AbortedError("the sink was closed")


def _explained(cause: KafkaError) -> KafkaException:
    error = KafkaException(cause)
    if cause.code() == KafkaError.MSG_SIZE_TOO_LARGE:
        error.add_note(
            "give the sink the topic's limit as message.max.bytes, and larger rows go to on_error"
        )
    return error
