"""Taking partitions on and giving them up. All of it runs on the thread that polls."""

from collections.abc import Callable, Mapping
from functools import partial
from time import monotonic
from typing import TypeVar

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from aiodata._checks import require
from aiodata.abc import Assigned, Revoked
from aiodata.connectors.kafka._committer import Committer
from aiodata.connectors.kafka._errors import is_temporary, log
from aiodata.connectors.kafka._partitions import Assignment, Key, Partition, name_of
from aiodata.connectors.kafka._settings import Settings

T = TypeVar("T")

_REQUEST_SECONDS = 5.0
_RETRY_SECONDS = 0.5


class Closing(Exception):
    """Ends a wait for a broker that does not answer."""


class Membership:
    def __init__(
        self, consumer: Consumer, settings: Settings, assignment: Assignment, committer: Committer
    ) -> None:
        self._consumer, self._settings = consumer, settings
        self._assignment, self._committer = assignment, committer
        self.revoked: set[Key] = set()  # since the last poll began

    def join(self) -> None:
        topics, fixed = self._settings.topics, self._settings.fixed
        for topic in topics:
            if fixed or not topic.startswith("^"):  # which makes it a pattern
                self._check_exists(topic)
        if fixed is None:
            revoke = partial(self._give_up, self._settings.revoke_timeout)
            self._consumer.subscribe(topics, self._on_assign, revoke, partial(self._give_up, 0))
        else:
            self._consumer.assign(self._take_on([TopicPartition(*key) for key in fixed]))

    def _check_exists(self, name: str) -> None:
        ask = partial(self._consumer.list_topics, name, _REQUEST_SECONDS)
        topic = self._patiently(ask).topics[name]
        if topic.error and is_temporary(topic.error):
            return
        if topic.error:
            raise KafkaException(KafkaError(topic.error.code(), f"{name}: {topic.error.str()}"))
        wanted = {number for of, number in self._settings.fixed or () if of == name}
        missing = sorted(wanted.difference(topic.partitions))
        require(not missing, f"the topic {name} has no partitions {missing}")

    def _on_assign(self, consumer: Consumer, assigned: list[TopicPartition]) -> None:
        if not (self._assignment.closing or self._assignment.error):
            assign = consumer.incremental_assign if self._settings.incremental else consumer.assign
            assign(self._take_on(assigned))

    def _take_on(self, assigned: list[TopicPartition]) -> list[TopicPartition]:
        """Returns the partitions with the offsets to start from."""
        if self._settings.has_group and assigned:
            assigned = self._patiently(partial(self._committed, assigned))
        saved = self._ask_where([name_of(_key(p)) for p in assigned]) if assigned else {}
        partitions = [
            Partition(_key(p), self._start(p, saved[name_of(_key(p))]), p.offset) for p in assigned
        ]
        with self._assignment.changed:
            for partition in partitions:
                self._assignment.add(partition)
        return [TopicPartition(*partition.key, partition.delivered) for partition in partitions]

    def _ask_where(self, names: list[str]) -> Mapping[str, int | None]:
        assignment = self._assignment
        with assignment.changed:
            assignment.saved = None
            assignment.events.append(Assigned(names))
        assignment.news.notify()
        while not self._committer.wait(lambda: assignment.saved or assignment.closing, 1):
            pass
        if assignment.saved is None:
            raise Closing
        return assignment.saved

    def _start(self, committed: TopicPartition, saved: int | None) -> int:
        start: int = committed.offset
        if saved is not None:
            seeks = self._settings.fixed or self._assignment.checkpointed
            start = saved if seeks else max(saved, start)
        if start >= 0:
            return start
        ask = partial(self._consumer.get_watermark_offsets, committed, _REQUEST_SECONDS)
        low, high = self._patiently(ask)
        return high if self._settings.from_latest else low

    def _give_up(self, timeout: float, consumer: Consumer, revoked: list[TopicPartition]) -> None:
        """The group waits for this, so the next owner starts after all that is committed here."""
        assignment, deadline = self._assignment, monotonic() + timeout
        self.revoked.update(map(_key, revoked))
        with assignment.changed:
            leaving = assignment.stop_delivering(map(_key, revoked))
            assignment.revoking = bool(leaving)
            if leaving:
                assignment.events.append(Revoked([name_of(p.key) for p in leaving]))
        assignment.news.notify()
        try:
            if timeout and not (assignment.closing or assignment.error):
                self._committer.wait(partial(self._may_leave, leaving), timeout)
                assignment.revoking = False
                self._committer.commit_all(deadline - monotonic())
        finally:
            with assignment.changed:
                assignment.revoking = False
                for partition in leaving:
                    del assignment.partitions[partition.key]
            assignment.news.notify()
        behind = [p.key for p in leaving if p.committed != p.delivered]
        if behind and not assignment.closing:
            log.warning(
                "the partitions %s were %s before all their messages were committed, so some will "
                "come again",
                *(behind, "revoked" if timeout else "lost"),
            )
        if paused := [TopicPartition(*p.key) for p in leaving if p.paused]:
            consumer.resume(paused)  # or it would still be paused if it came back

    def _may_leave(self, leaving: list[Partition]) -> bool:
        assignment = self._assignment
        finished = not (assignment.checkpointed or any(p.unfinished for p in leaving))
        return assignment.closing or not assignment.revoking or finished

    def _committed(self, partitions: list[TopicPartition]) -> list[TopicPartition]:
        answers = self._consumer.committed(partitions, _REQUEST_SECONDS)
        for answer in answers:
            if answer.error:
                raise KafkaException(answer.error)
        return answers

    def _patiently(self, request: Callable[[], T]) -> T:
        """Make a request again and again, for as long as an outage lasts."""
        assignment = self._assignment
        while True:
            try:
                return request()
            except KafkaException as error:
                if not is_temporary(error.args[0]):
                    raise
                log.warning("waiting for Kafka: %s", error.args[0].str())
            with assignment.changed:
                if assignment.changed.wait_for(lambda: assignment.closing, _RETRY_SECONDS):
                    raise Closing


def _key(partition: TopicPartition) -> Key:
    return partition.topic, partition.partition
