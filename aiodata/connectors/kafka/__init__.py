"""Kafka topics, for `Dataset.from_source` and `Dataset.write`."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Literal

from aiodata.abc import PartitionedSource, SourceContext, SourceSession
from aiodata.checks import import_extra
from aiodata.connectors.kafka._partitions import Message
from aiodata.connectors.kafka._records import Record
from aiodata.connectors.kafka._settings import Settings
from aiodata.connectors.kafka._sink import TopicSink

__all__ = ["Message", "Record", "TopicSink", "TopicSource"]


class TopicSource(PartitionedSource[Message]):
    """The messages of Kafka topics. Each partition is committed up to its first unfinished one.

    In a group, a revoke flushes batches and sinks, and commits what was read. A restore goes on
    from the later of the state's offsets and the committed ones. With `partitions` it seeks
    to the state's offsets.

    A partition with no offset yet starts at its oldest message. If retention has removed the next
    message, or the topic was made anew, the run fails with `DataLossError`. Setting
    `auto.offset.reset` chooses otherwise. Outages are waited out, and other errors, such as a
    refused login, are raised as `KafkaException`.

    Args:
        config: That of a `confluent_kafka.Consumer`, which each run makes. Finished messages are
            committed to its `group.id` every `auto.commit.interval.ms`, by default 100.
        topics: A name, or a list of names. In a group, one that starts with `^` is a pattern.
        partitions: What to read in place of joining the group: `"all"`, which follows new ones,
            numbers for every topic, or a dict of them by topic. With no `group.id`, nothing is
            committed.
        start: A past time, as an aware `datetime` or in seconds since 1970. Each partition begins
            at its first message from then, unless its saved or committed offset is later.
        stop: A past time, or `"end"` for where the run finds the end. Each partition ends before
            its first message from then, and the data ends with the last. A transaction that is
            open before that place is waited for. It needs `partitions`.
        revoke_timeout: The seconds that a revoke waits for the messages in flight, and that
            closing waits for the last commit. After that, nothing more is committed.

    Raises:
        InvalidArgumentError: If there is neither a `group.id` nor `partitions`, or if
            `enable.auto.commit` is on.

    Examples:
        >>> config = {"bootstrap.servers": "127.0.0.1:9092", "group.id": "ingest"}
        >>> messages = Dataset.from_source(TopicSource(config, "events"))  # doctest: +SKIP
        >>> await messages.batch(500, max_wait=0.2, collate=list).for_each(store)  # doctest: +SKIP
    """

    def __init__(
        self,
        config: Mapping[str, Any],
        topics: str | Iterable[str],
        *,
        partitions: Iterable[int] | Mapping[str, Iterable[int]] | Literal["all"] | None = None,
        start: datetime | float | None = None,
        stop: datetime | float | Literal["end"] | None = None,
        revoke_timeout: float = 10,
    ) -> None:
        import_extra("confluent_kafka", "TopicSource")
        self._settings = Settings(config, topics, partitions, start, stop, revoke_timeout)
        self.rebalances = self._settings.joins
        self.seeks = not self.rebalances

    @property
    def name(self) -> str:
        """The names of its topics."""
        return f"Kafka {', '.join(sorted(self._settings.topics))}"

    @property
    def address(self) -> tuple[str, ...]:
        """Its bootstrap servers and its group if it has one."""
        servers = str(self._settings.config.get("bootstrap.servers", "")).replace(",", " ").split()
        cluster, group = ",".join(sorted(servers)), self._settings.group
        return (cluster,) if group is None else (cluster, group)

    def open(self, context: SourceContext) -> SourceSession[Message]:
        """Make a run's consumer. `Dataset.from_source` calls this.

        Args:
            context: Facts about the run.
        """
        from aiodata.connectors.kafka._session import KafkaSession  # which imports confluent_kafka

        return KafkaSession(self._settings, context)
