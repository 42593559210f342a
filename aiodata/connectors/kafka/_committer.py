"""Committing offsets, on the thread that polls, since the client serves one thread at a time."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from time import monotonic

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from aiodata.connectors.kafka._errors import REBALANCES, is_temporary, log
from aiodata.connectors.kafka._partitions import Assignment
from aiodata.connectors.kafka._settings import Settings

_RETRY_SECONDS = 0.1


class Committer:
    def __init__(
        self,
        consumer: Consumer,
        settings: Settings,
        assignment: Assignment,
        committing: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self._consumer, self._settings, self._assignment = consumer, settings, assignment
        self._committing, self._due = committing, 0.0
        self._attempts = ExitStack()  # holds `committing` until one succeeds

    def wait(self, condition: Callable[[], object], timeout: float) -> bool:
        """Whether `condition` comes true in time. Commits that fall due are made meanwhile."""
        assignment, deadline = self._assignment, monotonic() + timeout
        while True:
            if assignment.commit_wanted or monotonic() >= self._due:
                self._commit()
            with assignment.changed:
                if condition() or monotonic() >= deadline:
                    return bool(condition())
                if not assignment.commit_wanted:
                    assignment.changed.wait(min(deadline, self._due) - monotonic())

    def commit_all(self, timeout: float) -> None:
        """Commit what is finished, trying for up to `timeout` seconds."""
        assignment, self._due = self._assignment, 0
        # Where a sink has the offsets, the group's only show how far it has come.
        self.wait(lambda: assignment.checkpointed or not assignment.uncommitted(), timeout)

    def _commit(self) -> None:
        assignment = self._assignment
        with assignment.changed:
            assignment.commit_wanted = False
            offsets = assignment.uncommitted()
            asked = [
                TopicPartition(*p.key, offset, leader_epoch=p.epoch_at(offset))
                for p, offset in offsets.items()
            ]
        if assignment.commit_error is None:
            self._attempts.enter_context(self._committing())
        try:
            if offsets and self._settings.group is not None:
                for answer in self._consumer.commit(offsets=asked, asynchronous=False):
                    if answer.error:
                        raise KafkaException(answer.error)
        except KafkaException as error:
            self._note_failure(error)
            return
        for partition, offset in offsets.items():
            partition.committed = offset
        self._attempts.close()
        assignment.commit_error, self._due = None, monotonic() + self._settings.commit_interval
        assignment.wake_run()

    def _note_failure(self, error: KafkaException) -> None:
        if not self._settings.joins and error.args[0].code() == KafkaError.UNKNOWN_MEMBER_ID:
            error.add_note("the group has members: give fixed partitions a group.id of their own")
            raise error
        if not is_temporary(error.args[0]):
            raise error
        if self._assignment.commit_error is None and error.args[0].code() not in REBALANCES:
            log.warning("a commit to Kafka failed, and will be tried again: %s", error)
        self._assignment.commit_error, self._due = error, monotonic() + _RETRY_SECONDS
