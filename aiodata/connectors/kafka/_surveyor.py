"""The thread that asks about topics and offsets, so that polling never waits for an answer."""

from collections import Counter
from contextlib import closing
from time import monotonic
from typing import Any

from confluent_kafka import (
    Consumer,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
    Uuid,
)
from confluent_kafka.admin import AdminClient, OffsetSpec  # type: ignore[attr-defined]

from aiodata.checks import require
from aiodata.connectors.kafka._errors import (
    REQUEST_SECONDS,
    RESET,
    RETRY_SECONDS,
    Outages,
    is_temporary,
    result_of,
)
from aiodata.connectors.kafka._partitions import Assignment, Key, Partition, Position
from aiodata.connectors.kafka._reading import read_between, reader_config
from aiodata.connectors.kafka._settings import Settings, connection
from aiodata.errors import DataLossError

_SURVEY_SECONDS = 1.0
_STALE_SECONDS = 3.0  # after which the ends of the partitions count as unknown
# Surveys that may miss a topic, which takes a moment to reach a broker, or one that has restarted.
_MISSING_AT_FIRST, _MISSING_LATER = 2, 120
_EARLIEST, _LATEST = OffsetSpec.earliest(), OffsetSpec.latest()  # type: ignore[no-untyped-call]
_NO_ID = str(Uuid(0, 0))


class Surveyor:
    def __init__(self, settings: Settings, assignment: Assignment, outages: Outages) -> None:
        self._settings, self._assignment, self._outages = settings, assignment, outages
        self._first_sizes: dict[str, int] | None = None  # the partitions of each topic
        self._ids: dict[str, str] = {}
        self._has_ids = False
        self._missing: Counter[str] = Counter()  # in how many surveys in a row
        self._ends: dict[Key, int] = {}
        self._ends_expire = 0.0

    def serve(self) -> None:
        assignment = self._assignment
        with assignment.reporting():
            config: dict[str, Any] = {
                "allow.auto.create.topics": False,
                **connection(self._settings.config),
            }
            config["error_cb"] = self._outages.hear
            self._admin = AdminClient(config)
            try:
                while not assignment.closing:
                    assignment.survey_wanted.clear()
                    seconds = RETRY_SECONDS
                    with self._outages.endured():
                        self._survey()
                        seconds = _SURVEY_SECONDS
                    assignment.survey_wanted.wait(seconds)
            finally:
                del self._admin  # which closes it

    def lag(self) -> dict[str, int] | None:
        partitions, ends = self._assignment.partitions.values(), self._ends
        is_known = all(p.start and p.key in ends for p in partitions)
        if not is_known or monotonic() > self._ends_expire:
            return None
        ends = ends | {p.key: p.stop for p in partitions if p.stop is not None}
        return {p.name: max(0, ends[p.key] - p.delivered) for p in partitions}

    def _survey(self) -> None:
        self._admin.poll(0)  # which renews an OAuth token
        partitions = list(self._assignment.partitions.values())
        sizes = self._list_topics({partition.key[0] for partition in partitions})
        partitions = [partition for partition in partitions if partition.key[0] in sizes]
        self._check_ids(partitions)
        if waiting := [p for p in partitions if p.is_answered and p.is_looked_up and not p.start]:
            self._place(waiting)
        self._ends = self._offsets(partitions, _LATEST)
        self._ends_expire = monotonic() + _STALE_SECONDS

    # Topics

    def _list_topics(self, assigned: set[str]) -> dict[str, int]:
        """How many partitions each has. Those to read with no group are added to the assignment."""
        settings, is_first = self._settings, self._first_sizes is None
        topics: dict[str, Any] = {}
        names: list[Any] = list(assigned.union(settings.names))
        if settings.patterns and is_first:
            names.append(None)  # all topics, so that it is known which are new
        for name in names:
            metadata = self._admin.list_topics(name, REQUEST_SECONDS)
            # The client sends requests for ids to the controller. A mock cluster names none.
            self._has_ids = metadata.controller_id in {*metadata.brokers, -1}
            topics |= metadata.topics
        for name in settings.names:
            self._check_exists(name, topics[name].error, is_first)
        sizes = {name: len(topic.partitions) for name, topic in topics.items() if not topic.error}
        is_shared = settings.joins and (bool(settings.patterns) or sum(sizes.values()) > 1)
        self._assignment.gives_keys = is_shared and self._assignment.checkpointed
        if is_first:
            self._first_sizes = sizes
        if settings.fixed is not None and is_first:
            for topic in settings.names:
                missing = [n for of, n in settings.fixed if of == topic and n >= sizes[topic]]
                require(not missing, f"the topic {topic} has no partitions {missing}")
            self._assignment.add(settings.fixed)
        elif settings.reads_all and (is_first or settings.stop is None):
            self._assignment.add((t, n) for t in settings.names for n in range(sizes[t]))
        return sizes

    def _check_exists(self, name: str, error: KafkaError | None, is_first: bool) -> None:
        if error is None:
            del self._missing[name]
            return
        if error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            self._missing[name] += 1
        waits = self._missing[name] <= (_MISSING_AT_FIRST if is_first else _MISSING_LATER)
        is_fatal = not (waits and is_temporary(error))
        raise KafkaException(KafkaError(error.code(), f"{name}: {error.str()}", is_fatal))

    def _check_ids(self, partitions: list[Partition]) -> None:
        if self._has_ids and partitions:
            topics = TopicCollection(list({partition.key[0] for partition in partitions}))
            answers = self._admin.describe_topics(topics, request_timeout=REQUEST_SECONDS)
            ids = {name: str(result_of(answer).topic_id) for name, answer in answers.items()}
            self._ids = {name: id for name, id in ids.items() if id != _NO_ID}
        for partition in partitions:
            if partition.start and self._has_another_id(partition, partition.start):
                raise _made_anew(partition)

    def _has_another_id(self, partition: Partition, position: Position) -> bool:
        known = position.topic_id
        return known is not None and self._ids.get(partition.key[0], known) != known

    def _has_another_message(self, partition: Partition, saved: Position) -> bool:
        """Whether the message before `saved` is there, and is not the one that was read."""
        if saved.timestamp is None:
            return False
        with closing(Consumer(reader_config(self._settings.config))) as consumer:
            place = TopicPartition(*partition.key)
            low, high = consumer.get_watermark_offsets(place, REQUEST_SECONDS)
            if not low < saved.offset <= high:
                return False
            span = {partition.key: range(saved.offset - 1, saved.offset)}
            return any(r.timestamp()[1] != saved.timestamp for r in read_between(consumer, span))

    # Offsets

    def _place(self, partitions: list[Partition]) -> None:
        """Find where these partitions start and stop."""
        settings, assignment = self._settings, self._assignment
        assert self._first_sizes is not None
        oldest = self._offsets(partitions, _EARLIEST)
        usual = oldest  # for a partition that has no offset yet
        if settings.latest:  # from there it gets the whole of each transaction that is still open
            usual = self._offsets(partitions, _LATEST, settings.isolation)
        ends = self._offsets(partitions, _LATEST)
        floors = self._offsets_at(partitions, settings.start, ends)
        stops = self._offsets_at(partitions, settings.stop, ends)
        for partition in partitions:
            topic, number = key = partition.key
            partition.is_new = number >= self._first_sizes.get(topic, 0)
            start = self._resumed(partition)
            if key in floors and (start is None or start.offset < floors[key]):
                start = Position(floors[key])
            elif start is None:  # all messages of a new partition came after the run began
                start = Position((oldest if partition.is_new else usual)[key])
            with assignment.changed:
                partition.stop = stops.get(key)
                partition.committed = partition.found.offset if partition.found else -1
                assignment.begin(partition, start._replace(topic_id=self._ids.get(topic)))
        assignment.wake_run()

    def _resumed(self, partition: Partition) -> Position | None:
        committed = partition.found
        if (saved := partition.saved) is None:
            return committed
        if self._has_another_id(partition, saved) or self._has_another_message(partition, saved):
            if not self._settings.resets:
                raise _made_anew(partition)
            return None
        may_be_behind = self._settings.joins and not self._assignment.checkpointed
        if may_be_behind and committed and committed.offset > saved.offset:
            return committed
        return saved

    def _offsets_at(
        self, partitions: list[Partition], moment: int | str | None, ends: dict[Key, int]
    ) -> dict[Key, int]:
        """Of the first message at or after that time, or else the end."""
        if moment is None:
            return {}
        if moment == "end":
            return ends
        found = self._offsets(partitions, OffsetSpec.for_timestamp(int(moment)))
        return {key: ends[key] if offset < 0 else offset for key, offset in found.items()}

    def _offsets(
        self, partitions: list[Partition], spec: OffsetSpec, isolation: str = "read_uncommitted"
    ) -> dict[Key, int]:
        """By default this looks past open transactions, as committed messages may lie behind them.

        Even a committed transaction looks open for a moment after its producer was told so.
        """
        if not partitions:
            return {}
        level = IsolationLevel[isolation.upper()]
        asked = {TopicPartition(*partition.key): spec for partition in partitions}
        answers = self._admin.list_offsets(
            asked, isolation_level=level, request_timeout=REQUEST_SECONDS
        )
        return {(p.topic, p.partition): result_of(answer).offset for p, answer in answers.items()}


def _made_anew(partition: Partition) -> DataLossError:
    return DataLossError(
        f"the topic {partition.key[0]} was deleted and made anew, so its offsets mean other "
        f"messages, and those that were unread are gone. {RESET}, and start again"
    )
