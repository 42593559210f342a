"""Reading a known stretch of some partitions, outside any group."""

from collections.abc import Iterator, Mapping
from time import monotonic
from typing import Any

from confluent_kafka import KafkaError, KafkaException, TopicPartition

from aiodata.connectors.kafka._errors import REQUEST_SECONDS
from aiodata.connectors.kafka._partitions import Key
from aiodata.connectors.kafka._settings import connection

_PAGE = 2000


def reader_config(config: Mapping[str, Any], isolation: str = "read_committed") -> dict[str, Any]:
    return connection(config) | {
        "group.id": config.get("group.id") or "aiodata",  # which the client needs, and never joins
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "isolation.level": isolation,
        "fetch.wait.max.ms": 10,  # a fetch that waits would hold up the next stretch
        "fetch.queue.backoff.ms": 10,
    }


def read_between(
    consumer: Any, spans: Mapping[Key, range], patience: float = REQUEST_SECONDS
) -> Iterator[Any]:
    """The records at these offsets. It times out after `patience` seconds with no progress."""
    stops = {key: span.stop for key, span in spans.items() if span}
    consumer.assign([TopicPartition(*key, spans[key].start) for key in stops])
    try:
        deadline = monotonic() + patience
        while stops:
            if records := consumer.consume(_PAGE, 0) or consumer.consume(1, 0.1):
                deadline = monotonic() + patience
            elif monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT, f"reading {[*stops]}"))
            for record in records:
                key, error = (record.topic(), record.partition()), record.error()
                if error and error.code() != KafkaError._PARTITION_EOF:
                    raise KafkaException(error)
                if not error and record.offset() < stops.get(key, 0):
                    yield record
                if key in stops and record.offset() + (not error) >= stops[key]:
                    del stops[key]
    finally:
        consumer.unassign()
