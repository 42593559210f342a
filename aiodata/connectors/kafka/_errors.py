"""Which of Kafka's errors pass by themselves."""

import logging
from typing import Any

from confluent_kafka import KafkaError, KafkaException

from aiodata.errors import DataLossError

log = logging.getLogger("aiodata")

_OUTAGES = {
    *(KafkaError._TRANSPORT, KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE),
    *(KafkaError._ALL_BROKERS_DOWN, KafkaError._RESOLVE, KafkaError.REQUEST_TIMED_OUT),
    *(KafkaError._WAIT_COORD, KafkaError.NOT_COORDINATOR, KafkaError.COORDINATOR_NOT_AVAILABLE),
    *(KafkaError.COORDINATOR_LOAD_IN_PROGRESS, KafkaError.LEADER_NOT_AVAILABLE),
    *(KafkaError.NOT_LEADER_FOR_PARTITION, KafkaError._DESTROY_BROKER),
}
REBALANCES = {
    *(KafkaError.REBALANCE_IN_PROGRESS, KafkaError.ILLEGAL_GENERATION),
    *(KafkaError.UNKNOWN_MEMBER_ID, KafkaError.STALE_MEMBER_EPOCH),
    *(KafkaError._ASSIGNMENT_LOST, KafkaError._MAX_POLL_EXCEEDED),
}


def is_temporary(error: KafkaError) -> bool:
    return not error.fatal() and error.code() in _OUTAGES | REBALANCES


def explained(record: Any) -> Exception:
    """The exception for an error that came in place of a message."""
    error = record.error()
    if error.code() != KafkaError._AUTO_OFFSET_RESET:
        return KafkaException(error)
    return DataLossError(
        f"partition {record.partition()} of {record.topic()} does not have the next offset to "
        f"read, as when retention has removed it ({error.str()}). To go on from its oldest "
        'message, set "auto.offset.reset" to "earliest"'
    )
