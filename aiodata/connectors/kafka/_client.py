"""The thread that polls Kafka. Only a revoke makes it wait for the pipeline."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import filterfalse, groupby
from operator import itemgetter
from time import monotonic
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka import Message as Record

from aiodata.abc import SourceContext
from aiodata.connectors.kafka._committer import Committer
from aiodata.connectors.kafka._errors import (
    OFFSET_GONE,
    REQUEST_SECONDS,
    Outages,
    explained,
    is_temporary,
    log,
)
from aiodata.connectors.kafka._partitions import (
    NO_EPOCH,
    Assignment,
    Key,
    Messages,
    Partition,
    Position,
)
from aiodata.connectors.kafka._settings import Settings

_PAGE = 2048  # messages in one poll. They are many, since a poll waits twice for the GIL.
_MOST_FETCHED, _MOST_FETCHED_BYTES = 2 * _PAGE, 16 << 20
_POLL_SECONDS = 0.02  # for which a commit or a close may have to wait
_ASKING_SECONDS = 1.0
# Each step of a partition's start waits for a poll to end, so for a while polls are short.
_STARTING_SECONDS, _SHORT_POLL_SECONDS = 1.0, 0.002
_PAUSE_AFTER = 0.5  # seconds of a full pipeline; not at once, as a pause drops what was prefetched


class Client:
    """A consumer that fills `assignment`, until that is closing."""

    def __init__(
        self, settings: Settings, assignment: Assignment, outages: Outages, context: SourceContext
    ) -> None:
        self._settings, self._assignment, self._outages = settings, assignment, outages
        self._committing = context.committing
        self._pause_after = min(_PAUSE_AFTER, settings.max_poll_interval / 4)
        self._look_up_seconds = min(REQUEST_SECONDS, settings.max_poll_interval / 2)
        self._has_one_topic = len(settings.topics) == 1 and not settings.patterns
        self._page = 1  # messages in the next poll, which is fewer where they are large
        self._starting_until = monotonic() + _STARTING_SECONDS

    def serve(self) -> None:
        settings, assignment = self._settings, self._assignment
        with assignment.reporting():
            self._consumer = Consumer({**settings.config, "error_cb": self._outages.hear})
            self._committer = Committer(self._consumer, settings, assignment, self._committing)
            with assignment.reporting():
                self._consume()
            with assignment.changed:
                assignment.changed.wait_for(lambda: assignment.closing)
            with assignment.reporting():
                self._committer.commit_all(settings.revoke_timeout)
            self._consumer.close()
        assignment.closed = True
        assignment.wake_run()

    def _consume(self) -> None:
        settings = self._settings
        if settings.joins:
            revoke = partial(self._give_up, settings.revoke_timeout)
            lose = partial(self._give_up, 0)
            self._consumer.subscribe(settings.subscription, self._take_on, revoke, lose)
        while not self._assignment.closing:
            self._look_up_commits()
            self._steer(self._committer.wait(self._has_room, self._pause_after))
            self._poll()

    def _look_up_commits(self) -> None:
        """An admin client could ask too, but may hang or abort when the coordinator goes away."""
        new = [p for p in self._assignment.partitions.values() if not p.is_looked_up]
        if not new:
            return
        with self._outages.endured():
            answers = [TopicPartition(*partition.key) for partition in new]
            if self._settings.group is not None:
                answers = self._consumer.committed(answers, self._look_up_seconds)
            found = {(answer.topic, answer.partition): answer for answer in answers}
            for partition in new:
                if (answer := found[partition.key]).error:
                    raise KafkaException(answer.error)
                if answer.offset >= 0:
                    epoch = NO_EPOCH if answer.leader_epoch is None else answer.leader_epoch
                    partition.found = Position(answer.offset, epoch)
                partition.is_looked_up = True
            self._assignment.survey_wanted.set()

    def _has_room(self) -> bool:
        assignment = self._assignment
        few = assignment.fetched_count < _MOST_FETCHED
        return assignment.closing or (few and assignment.fetched_bytes < _MOST_FETCHED_BYTES)

    def _steer(self, has_room: bool) -> None:
        """Start and pause partitions. A paused consumer goes on polling, and stays in its group."""
        with self._assignment.changed:  # the surveyor may be half way through one
            placed = [p for p in self._assignment.partitions.values() if p.start is not None]
        new = [p for p in placed if has_room and not (p.has_fetched or p.has_stopped)]
        # The client would learn of these partitions only when it next refreshes its metadata.
        unknown = (p for p in new if p.is_new or not self._settings.joins)
        for topic in {p.key[0] for p in unknown}:
            with suppress(KafkaException):
                self._consumer.list_topics(topic, _ASKING_SECONDS)
        if new:
            with self._outages.endured():
                self._assign(new)
        for partition in placed:
            wanted = has_room and not partition.has_stopped
            if partition.has_fetched and wanted != partition.is_fetching:
                with self._outages.endured():
                    self._set_fetching(partition, wanted)

    def _assign(self, new: list[Partition]) -> None:
        if self._settings.incremental or not self._settings.joins:
            self._consumer.incremental_assign(list(map(self._place_of, new)))
        else:
            others = [p for p in self._assignment.partitions.values() if p.has_fetched]
            self._consumer.assign(list(map(self._place_of, others + new)))
        for partition in new:
            partition.is_fetching = partition.has_fetched = True

    def _set_fetching(self, partition: Partition, fetching: bool) -> None:
        place = self._place_of(partition)
        if fetching:
            self._consumer.seek(place)  # librdkafka counts the event at an end as a message
            self._consumer.resume([place])
        else:
            self._consumer.pause([place])
        partition.is_fetching = fetching

    def _place_of(self, partition: Partition) -> TopicPartition:
        epoch = partition.epoch_at(partition.fetched)
        return TopicPartition(*partition.key, partition.fetched, leader_epoch=epoch)

    # Messages

    def _poll(self) -> None:
        assignment = self._assignment
        seconds = _SHORT_POLL_SECONDS if monotonic() < self._starting_until else _POLL_SECONDS
        # Asked for many, the client would wait until it has them all.
        consume = self._consumer.consume
        records: list[Any] = consume(self._page, 0) or consume(1, seconds)
        if not records:
            return
        events: list[Any] = list(filter(Record.error, records))
        failure, has_events = next(filter(self._is_failure, events), None), bool(events)
        if failure is not None:  # what follows it must not be committed
            records, events = records[: records.index(failure)], []
        messages = list(filterfalse(Record.error, records)) if has_events else records
        runs = list(_runs(messages, self._has_one_topic))
        with assignment.changed:
            before = assignment.fetched_bytes
            for run, epoch in runs:
                if partition := self._fetching(run.partition):
                    assignment.receive(partition, run, epoch)
            size = assignment.fetched_bytes - before
            for event in events:
                if event.error().code() != KafkaError._PARTITION_EOF:
                    self._outages.warn(event.error())
                elif partition := self._fetching(_key_of(event)):
                    assignment.skip_to(partition, event.offset())
        if runs:
            self._page = max(1, min(_PAGE, _MOST_FETCHED_BYTES * len(records) // (size + 1)))
        if failure is not None:
            raise explained(failure)
        assignment.wake_run()

    def _fetching(self, key: Key) -> Partition | None:
        """Other records are from before a pause or a revoke, even if the partition is back."""
        partition = self._assignment.partitions.get(key)
        return partition if partition and partition.is_fetching else None

    def _is_failure(self, event: Any) -> bool:
        error = event.error()
        if error.code() in OFFSET_GONE:
            return self._fetching(_key_of(event)) is not None
        return error.code() != KafkaError._PARTITION_EOF and not is_temporary(error)

    # Rebalances, which run inside a poll

    def _take_on(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        """The client gets a partition only once it is known where that starts.

        It could not start anywhere and seek later: its search for an end can undo a seek.
        """
        (consumer.incremental_assign if self._settings.incremental else consumer.assign)([])
        if not (self._assignment.closing or self._assignment.error):
            self._assignment.add((p.topic, p.partition) for p in assigned)
            self._starting_until = monotonic() + _STARTING_SECONDS

    def _give_up(self, timeout: float, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        """The group waits for this, so the next owner starts after all that is committed here."""
        assignment, deadline = self._assignment, monotonic() + timeout
        with assignment.changed:
            leaving = assignment.revoke((p.topic, p.partition) for p in revoked)
        assignment.wake_run()
        try:
            if timeout and not (assignment.closing or assignment.error):
                self._committer.wait(partial(self._may_leave, leaving), timeout)
                self._committer.commit_all(deadline - monotonic())
        finally:
            with assignment.changed:
                assignment.remove_leaving()
            assignment.wake_run()
            begun = [TopicPartition(*p.key) for p in leaving if p.has_fetched]
            consumer.resume(begun)  # or one would still be paused if it came back
            if self._settings.incremental:
                consumer.incremental_unassign(begun)
        behind = [p.key for p in leaving if p.start and p.committed != p.delivered]
        if behind and not (assignment.closing or assignment.checkpointed):
            log.warning(
                "the partitions %s were %s before all their messages were committed, so some will "
                "come again",
                *(behind, "revoked" if timeout else "lost"),
            )

    def _may_leave(self, leaving: list[Partition]) -> bool:
        assignment = self._assignment
        finished = not assignment.checkpointed and all(
            assignment.finished(p) == p.delivered for p in leaving
        )
        return assignment.closing or not assignment.releases_due or finished


def _key_of(record: Any) -> Key:
    return record.topic(), record.partition()


def _runs(records: list[Any], has_one_topic: bool) -> Iterator[tuple[Messages, int]]:
    """Consecutive records of one partition and one leader's epoch."""
    for _, group in groupby(records, Record.partition if has_one_topic else _key_of):
        run = list(group)
        is_one = run[0].leader_epoch() == run[-1].leader_epoch()
        for part in [run] if is_one else (list(g) for _, g in groupby(run, Record.leader_epoch)):
            epoch = part[0].leader_epoch()
            yield _messages_of(part), NO_EPOCH if epoch is None else epoch


def _messages_of(records: list[Any]) -> Messages:
    """The columns are tuples, since the garbage collector looks at those only once."""
    offsets: Any = range(records[0].offset(), records[-1].offset() + 1)
    if len(offsets) != len(records):
        offsets = list(map(Record.offset, records))
    headers: Any = ((),) * len(records)
    if any(map(Record.headers, records)):
        headers = tuple([tuple(pairs or ()) for pairs in map(Record.headers, records)])
    stamps = tuple(map(itemgetter(1), map(Record.timestamp, records)))
    if min(stamps) < 0:
        stamps = tuple([stamp if stamp >= 0 else None for stamp in stamps])
    keys, values = tuple(map(Record.key, records)), tuple(map(Record.value, records))
    return Messages(_key_of(records[0]), offsets, keys, values, headers, stamps)
