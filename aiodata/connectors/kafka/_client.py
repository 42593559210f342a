"""The thread that polls Kafka."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import filterfalse, repeat
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from aiodata.abc import SourceContext
from aiodata.connectors.kafka._committer import Committer
from aiodata.connectors.kafka._errors import explained, is_temporary, log
from aiodata.connectors.kafka._membership import Closing, Membership
from aiodata.connectors.kafka._partitions import Assignment, Message, total_bytes
from aiodata.connectors.kafka._settings import Settings

_PAGE = 2000  # messages in one poll
_MOST_FETCHED, _MOST_FETCHED_BYTES = 2 * _PAGE, 16 << 20
_POLL_SECONDS = 0.05
_WATERMARK_SECONDS = 1.0
_PAUSE_AFTER = 0.5  # seconds of a full pipeline; not at once, as a pause drops what was prefetched


class Client:
    """A consumer that fills `assignment`, until that is closing."""

    def __init__(self, settings: Settings, assignment: Assignment, context: SourceContext) -> None:
        self._settings, self._assignment = settings, assignment
        self._consumer = consumer = Consumer(settings.config)
        self._pause_after = min(_PAUSE_AFTER, settings.max_poll_interval / 4)
        self._page = 1  # messages in the next poll, which is fewer where they are large
        self._watermarks_due = 0.0
        self._committer = Committer(consumer, settings, assignment, context.committing)
        self._membership = Membership(consumer, settings, assignment, self._committer)

    def start(self) -> None:
        threading.Thread(target=self._serve, name="aiodata-kafka", daemon=True).start()

    def _serve(self) -> None:
        assignment = self._assignment
        with self._reporting():
            self._membership.join()
            while not assignment.closing:
                self._pause(not self._committer.wait(self._has_room, self._pause_after))
                self._poll()
                self._update_watermarks()
        with assignment.changed:
            assignment.changed.wait_for(lambda: assignment.closing)
        with self._reporting():
            self._committer.commit_all(self._settings.revoke_timeout)
        with self._reporting():
            self._consumer.close()
        assignment.closed = True
        assignment.news.notify()

    @contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except Closing:
            pass
        except Exception as error:
            self._assignment.error = self._assignment.error or error
            self._assignment.news.notify()

    def _has_room(self) -> bool:
        assignment = self._assignment
        few = len(assignment.fetched) < _MOST_FETCHED
        return assignment.closing or (few and assignment.fetched_bytes < _MOST_FETCHED_BYTES)

    def _pause(self, paused: bool) -> None:
        """A paused consumer can go on polling, which keeps it in its group."""
        changing = [p for p in self._assignment.partitions.values() if p.paused != paused]
        if changing:
            change = self._consumer.pause if paused else self._consumer.resume
            change([TopicPartition(*partition.key) for partition in changing])
        for partition in changing:
            partition.paused = paused
            if paused and partition.has_ended:
                # librdkafka counts the event at an end as a message, and would skip the next one.
                offset = self._assignment.next_to_fetch(partition)
                self._consumer.seek(TopicPartition(*partition.key, offset))

    def _poll(self) -> None:
        assignment = self._assignment
        self._membership.revoked.clear()
        # Asked for many, the client would wait until it has them all.
        records = self._consumer.consume(self._page, 0) or self._consumer.consume(1, _POLL_SECONDS)
        if self._membership.revoked:
            records = self._without_revoked(records)
        events = list(filter(Record.error, records))
        failure = next((event for event in events if _is_failure(event)), None)
        if failure is not None:  # what follows it must not be committed
            records, events = records[: records.index(failure)], []
        messages = _messages(list(filterfalse(Record.error, records)))
        size = total_bytes(messages)
        if messages:
            self._page = max(1, min(_PAGE, _MOST_FETCHED_BYTES * len(messages) // (size + 1)))
        with assignment.changed:
            assignment.fetched += messages
            assignment.fetched_bytes += size
            for event in events:
                self._handle(event)
            assignment.polls += bool(records)
        if failure is not None:
            raise explained(failure)
        if records:
            assignment.news.notify()

    def _handle(self, event: Any) -> None:
        if event.error().code() != KafkaError._PARTITION_EOF:
            log.warning("waiting for Kafka: %s", event.error().str())
        elif partition := self._assignment.partitions.get((event.topic(), event.partition())):
            partition.end, partition.has_ended = event.offset(), True

    def _update_watermarks(self) -> None:
        """Every fetch brings them along. So only a paused partition needs a request."""
        if monotonic() >= self._watermarks_due:
            with suppress(KafkaException):  # in an outage, the last ones stand
                for partition in self._assignment.partitions.values():
                    _, partition.high_watermark = self._consumer.get_watermark_offsets(
                        TopicPartition(*partition.key), _WATERMARK_SECONDS, not partition.paused
                    )
            self._watermarks_due = monotonic() + _WATERMARK_SECONDS

    def _without_revoked(self, records: list[Any]) -> list[Any]:
        """Such a record may be from before the revoke, even if its partition has come back."""
        revoked = self._membership.revoked
        keys = [(record.topic(), record.partition()) for record in records]
        for key in revoked.intersection(keys):
            if partition := self._assignment.partitions.get(key):
                self._consumer.seek(TopicPartition(*key, partition.delivered))
        return [record for record, key in zip(records, keys, strict=True) if key not in revoked]


def _is_failure(event: Any) -> bool:
    error = event.error()
    return error.code() != KafkaError._PARTITION_EOF and not is_temporary(error)


def _messages(records: list[Any]) -> list[Message]:
    """Built a field at a time, so that the loops run in C."""
    plain = Record.topic, Record.partition, Record.offset, Record.key, Record.value
    headers = [tuple(pairs) if pairs else () for pairs in map(Record.headers, records)]
    stamps = [stamp if stamp >= 0 else None for _, stamp in map(Record.timestamp, records)]
    rows = zip(*(map(field, records) for field in plain), headers, stamps, strict=True)
    return list(map(tuple.__new__, repeat(Message), rows))
