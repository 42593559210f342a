"""Which of Kafka's errors pass by themselves."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from aiodata.errors import DataLossError

log = logging.getLogger("aiodata")

REQUEST_SECONDS = 5.0
RETRY_SECONDS = 0.25
RESET = 'To go on from its oldest message, set "auto.offset.reset" to "earliest"'
_WARNING_SECONDS = 10.0

_CONNECTIONS = KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._DESTROY_BROKER
# The client's own, and those that Kafka's protocol calls retriable. `retriable()` is set only on
# the errors of transactions.
_OUTAGES = {
    *(*_CONNECTIONS, KafkaError._TIMED_OUT_QUEUE, KafkaError._MSG_TIMED_OUT, KafkaError._STATE),
    *(KafkaError._ALL_BROKERS_DOWN, KafkaError._RESOLVE, KafkaError._WAIT_COORD),
    *(KafkaError._UNKNOWN_PARTITION, KafkaError._UNKNOWN_TOPIC, KafkaError._NOENT),
    *(KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError.UNKNOWN_TOPIC_ID, KafkaError.NOT_CONTROLLER),
    *(KafkaError.REQUEST_TIMED_OUT, KafkaError.NETWORK_EXCEPTION, KafkaError.KAFKA_STORAGE_ERROR),
    *(KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_NOT_AVAILABLE),
    *(KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.UNSTABLE_OFFSET_COMMIT),
    *(KafkaError.LEADER_NOT_AVAILABLE, KafkaError.NOT_LEADER_FOR_PARTITION),
    *(KafkaError.REPLICA_NOT_AVAILABLE, KafkaError.OFFSET_NOT_AVAILABLE),
    *(KafkaError.NOT_ENOUGH_REPLICAS, KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND),
    *(KafkaError.FENCED_LEADER_EPOCH, KafkaError.UNKNOWN_LEADER_EPOCH),
    *(KafkaError.LISTENER_NOT_FOUND, KafkaError.THROTTLING_QUOTA_EXCEEDED),
}
REBALANCES = {
    *(KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION),
    *(KafkaError.UNKNOWN_MEMBER_ID, KafkaError.STALE_MEMBER_EPOCH, KafkaError.FENCED_MEMBER_EPOCH),
    *(KafkaError._ASSIGNMENT_LOST, KafkaError._MAX_POLL_EXCEEDED),
}
OFFSET_GONE = KafkaError._AUTO_OFFSET_RESET, KafkaError._LOG_TRUNCATION


def is_temporary(error: KafkaError) -> bool:
    return not error.fatal() and (error.retriable() or error.code() in _OUTAGES | REBALANCES)


def result_of(answer: "Future[Any]") -> Any:
    """An admin client does not always keep a request's own timeout."""
    try:
        return answer.result(2 * REQUEST_SECONDS)
    except TimeoutError:
        raise KafkaException(KafkaError(KafkaError._TIMED_OUT)) from None


def explained(record: Any) -> Exception:
    """The exception for an error that came in place of a message."""
    error = record.error()
    if error.code() not in OFFSET_GONE:
        return KafkaException(error)
    return DataLossError(
        f"partition {record.partition()} of {record.topic()} does not have the next offset to "
        f"read, as when retention or a change of leader has removed it ({error.str()}). {RESET}"
    )


class Outages:
    """Tells a cluster that is down from one that refuses the login. Requests time out on both."""

    def __init__(self, error_cb: Callable[[KafkaError], object] | None) -> None:
        self._error_cb = error_cb
        self._refusal: KafkaError | None = None  # since the last request that succeeded
        self._warning_due = 0.0

    def hear(self, error: KafkaError) -> None:
        """A client's `error_cb`. A connection that breaks during a login has the same code."""
        broke = any(KafkaError(code).str() in error.str() for code in _CONNECTIONS)
        if error.code() in (KafkaError._AUTHENTICATION, KafkaError._SSL) and not broke:
            self._refusal = error
        if self._error_cb is not None:
            self._error_cb(error)

    @contextmanager
    def endured(self) -> Iterator[None]:
        """Leave the block quietly if a request in it fails for now."""
        try:
            yield
            self._refusal = None
        except KafkaException as error:
            if not is_temporary(error.args[0]):
                raise
            if self._refusal is not None:
                raise KafkaException(self._refusal) from None
            self.warn(error.args[0])

    def warn(self, error: KafkaError) -> None:
        if monotonic() >= self._warning_due:
            self._warning_due = monotonic() + _WARNING_SECONDS
            log.warning("waiting for Kafka: %s", error.str())
