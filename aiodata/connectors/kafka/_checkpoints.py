"""A sink's checkpoint in a compacted topic, whose order of records also decides who owns a part.

All records of a part are in one partition. Their keys are JSON, and begin with the format:

    [1, part, key]    a value of the part, or a tombstone
    [1, part]         a claim, whose value names the session
    [1, part, null]   marks the place of a transaction that changes nothing in the part

A transaction writes its records, and looks for another's claim before them, and only then commits.
One who claims reads what is committed before the claim, and Kafka holds that read until every
transaction that began earlier has ended. So an old owner's commit is either seen or refused.
"""

import json
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import Any, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic  # type: ignore[attr-defined]

from aiodata.abc import Changes
from aiodata.connectors.kafka._errors import REQUEST_SECONDS, result_of
from aiodata.connectors.kafka._reading import read_between, reader_config
from aiodata.connectors.kafka._settings import connection
from aiodata.errors import FencedError, StateError

FORMAT = 1
PARTITIONS = 8  # part of the format, however many the topic is given later
# The open segment is never compacted, and a claim reads all of it.
_TOPIC = {
    "cleanup.policy": "compact",
    "segment.ms": str(4 * 3600_000),
    "segment.bytes": str(64 << 20),
}

# By partition, the offsets from a transaction's first record to its last.
Spans = Mapping[int, range]


class Entry(NamedTuple):
    partition: int
    key: bytes
    value: bytes | None


class CheckpointTopic:
    """One session's view of it. A call that fails for now may be made again."""

    def __init__(self, config: Mapping[str, Any], name: str, owner: str) -> None:
        self.name, self._config, self._owner = name, config, owner.encode()
        self._claims: dict[bytes, bytes] = {}  # for those that this session made, the last seen
        self._checked: dict[int, int] = {}  # by partition, the offset up to which that holds
        self._readers: dict[str, Consumer] = {}
        self._exits = ExitStack()
        self._exists = False

    def close(self) -> None:
        self._exits.close()

    def create(self) -> None:
        """Make the topic if it is missing, and refuse one that would lose the checkpoint."""
        if self._exists:
            return
        admin = AdminClient(connection(self._config) | {"allow.auto.create.topics": False})
        topic = admin.list_topics(self.name, REQUEST_SECONDS).topics[self.name]
        if topic.error and topic.error.code() == KafkaError.UNKNOWN_TOPIC_OR_PART:
            new = NewTopic(self.name, PARTITIONS, config=_TOPIC)
            [answer] = admin.create_topics([new], request_timeout=REQUEST_SECONDS).values()
            try:
                result_of(answer)
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise
            topic = admin.list_topics(self.name, REQUEST_SECONDS).topics[self.name]
        if topic.error:
            raise KafkaException(topic.error)
        resource = ConfigResource(ConfigResource.Type.TOPIC, self.name)
        [answer] = admin.describe_configs([resource], request_timeout=REQUEST_SECONDS).values()
        if (
            len(topic.partitions) < PARTITIONS
            or result_of(answer)["cleanup.policy"].value != "compact"
        ):
            raise StateError(
                f"the topic {self.name} would not keep a checkpoint: give it "
                f"cleanup.policy=compact and {PARTITIONS} partitions, or name another with "
                "checkpoint="
            )
        self._exists = True

    # Claiming and loading

    def claims(self, parts: Iterable[str]) -> list[Entry]:
        return [_entry(self._owner, part) for part in parts]

    def claimed(self, parts: Iterable[str], spans: Spans) -> None:
        """Their claims are committed. `check` goes on from the first of them in each partition."""
        for partition, key, _ in self.claims(parts):
            self._claims[key] = self._owner
            self._checked.setdefault(partition, spans[partition].start)

    def whole(self, part: str) -> Spans:
        place = TopicPartition(self.name, _partition_of(part))
        _, end = self._reader("read_uncommitted").get_watermark_offsets(place, REQUEST_SECONDS)
        return {place.partition: range(end)}

    def load(self, parts: Iterable[str], spans: Spans) -> dict[str, dict[str, str]]:
        """What was committed to the parts, up to the end of `spans`."""
        found: dict[str, dict[str, str]] = {part: {} for part in parts}
        for record in self._read("read_committed", {n: range(s.stop) for n, s in spans.items()}):
            part, key = self._names_in(record.key())
            if key is not None and part in found:
                if (value := record.value()) is None:
                    found[part].pop(key, None)
                else:
                    found[part][key] = value.decode()
        return found

    # Committing

    def entries(self, changes: Changes) -> Iterator[Entry]:
        for part, values in changes.items():
            if not values and _entry(None, part).key in self._claims:
                yield _entry(b"", part, None)
            for key, value in values.items():
                yield _entry(None if value is None else value.encode(), part, key)

    def check(self, parts: Iterable[str], spans: Spans) -> None:
        """Raise if another has claimed one of the parts before the open transaction's records."""
        new = {n: range(self._checked[n], s.stop) for n, s in spans.items() if n in self._checked}
        for record in self._read("read_uncommitted", new):
            if record.key() in self._claims:
                self._claims[record.key()] = record.value()
        self._checked |= {partition: span.stop for partition, span in new.items()}
        owners = {part: self._claims.get(_entry(None, part).key) for part in parts}
        if lost := [part for part, owner in owners.items() if owner not in (None, self._owner)]:
            raise FencedError(f"another writer of {self.name} has claimed {lost}")

    def _read(self, isolation: str, spans: Spans) -> Iterator[Any]:
        places = {(self.name, partition): span for partition, span in spans.items()}
        return read_between(self._reader(isolation), places) if spans else iter(())

    def _reader(self, isolation: str) -> Consumer:
        if isolation not in self._readers:
            consumer = Consumer(reader_config(self._config, isolation))
            self._readers[isolation] = self._exits.enter_context(closing(consumer))
            with suppress(KafkaException):  # or it would look for the leaders only after a second
                consumer.list_topics(self.name, REQUEST_SECONDS)
        self._readers[isolation].poll(0)  # which renews an OAuth token
        return self._readers[isolation]

    def _names_in(self, key: bytes) -> tuple[str, str | None]:
        with suppress(ValueError, TypeError):
            version, part, *rest = json.loads(key)
            if version == FORMAT:
                return part, rest[0] if rest else None
        raise StateError(
            f"the topic {self.name} has the key {key!r:.80}, which is of a newer release, or of no "
            "checkpoint"
        )


def _partition_of(part: str) -> int:
    return zlib.crc32(part.encode()) % PARTITIONS


def _entry(value: bytes | None, part: str, *key: str | None) -> Entry:
    text = json.dumps([FORMAT, part, *key], separators=(",", ":"))
    return Entry(_partition_of(part), text.encode(), value)
