"""The arguments of a `TopicSource`, checked, and what follows from its `config`."""

import math
import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from numbers import Real
from typing import Any

from aiodata.checks import check_integer, check_positive, require
from aiodata.connectors.kafka._partitions import Key

_DEFAULTS = {
    "group.id": "aiodata",  # which the client needs, even where nothing is committed
    "auto.offset.reset": "error",
    "auto.commit.interval.ms": 100,
    "max.poll.interval.ms": 300_000,
    "fetch.queue.backoff.ms": 10,  # or the client rests for a second each time that it is ahead
    "isolation.level": "read_committed",
    "topic.metadata.refresh.interval.ms": 10_000,  # by which a classic group finds new partitions
}
_REQUIRED = {"enable.auto.commit": False, "enable.partition.eof": True}
OF_CONSUMERS = (
    *("group.", "auto.", "fetch.", "queued.", "session.", "heartbeat.", "coordinator.", "consume"),
    *("max.poll.", "max.partition.", "partition.assignment.", "isolation.", "check.crcs"),
    *("enable.auto.", "enable.partition.", "on_commit"),
)
_OF_PRODUCERS = (
    *("transaction", "enable.idempotence", "enable.gapless.", "acks", "request.", "retries"),
    *("linger.", "batch.", "compression.", "queue.buffering.", "partitioner", "sticky."),
    *("delivery.", "message.timeout.", "message.send.", "on_delivery"),
)


class Settings:
    def __init__(
        self,
        config: Any,
        topics: Any,
        partitions: Any,
        start: Any,
        stop: Any,
        revoke_timeout: float,
    ) -> None:
        require(isinstance(config, Mapping), "config must be a dict of the consumer's settings")
        self.group: str | None = str(config["group.id"]) if config.get("group.id") else None
        self.joins = partitions is None
        self.reads_all = isinstance(partitions, str) and partitions == "all"
        require(
            self.group or not self.joins,
            'config needs a group.id, unless the source has partitions, such as "all"',
        )
        require(
            str(config.get("enable.auto.commit", False)).lower() in ("false", "f", "0"),
            "enable.auto.commit would commit messages before they are finished: leave it out",
        )
        check_positive("revoke_timeout", revoke_timeout)
        require(math.isfinite(revoke_timeout), "revoke_timeout must be finite")
        self.revoke_timeout = revoke_timeout

        self.topics = _names(topics)
        self.patterns = [topic for topic in self.topics if topic.startswith("^")]
        self.names = [topic for topic in self.topics if topic not in self.patterns]
        require(
            self.joins or not self.patterns, "a pattern of topics needs a group, not partitions"
        )
        is_fixed = not (self.joins or self.reads_all)
        self.fixed = _fixed_partitions(self.topics, partitions) if is_fixed else None

        self.start = _milliseconds("start", start)
        self.stop = stop if stop == "end" else _milliseconds("stop", stop)
        require(stop is None or not self.joins, 'stop needs partitions, such as "all"')
        if self.start is not None and isinstance(self.stop, int):
            require(self.start <= self.stop, "stop must not be before start")

        self.config: dict[str, Any] = {**_DEFAULTS, **config, **_REQUIRED}
        self.commit_interval = self._seconds("auto.commit.interval.ms")
        self.max_poll_interval = self._seconds("max.poll.interval.ms")
        self.isolation = self._text("isolation.level")
        self.resets = self._text("auto.offset.reset") != "error"
        self.latest = self._text("auto.offset.reset") in ("latest", "largest", "end")
        on_broker = self._text("group.protocol") == "consumer"
        self.incremental = on_broker or "cooperative" in self._text("partition.assignment.strategy")
        # The client takes a name that starts with a match, but a broker wants all of it matched.
        patterns = [f"^({pattern[1:]}).*" if on_broker else pattern for pattern in self.patterns]
        self.subscription = self.names + patterns

    def _seconds(self, name: str) -> float:
        valid = self._text(name).isdecimal() and int(self.config[name]) > 0
        require(valid, f"{name} must be a whole number above zero, not {self.config[name]!r}")
        return int(self.config[name]) / 1000

    def _text(self, name: str) -> str:
        return str(self.config.get(name)).lower()


def without(config: Mapping[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    return {name: value for name, value in config.items() if not name.startswith(prefixes)}


def connection(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings for a further client, which would warn of those of another kind of client."""
    return without(config, (*OF_CONSUMERS, *_OF_PRODUCERS, "stat", "error_cb", "default.topic."))


def _milliseconds(name: str, moment: Any) -> int | None:
    if moment is None:
        return None
    if isinstance(moment, datetime):
        require(moment.utcoffset() is not None, f"{name} needs a time zone")
        moment = moment.timestamp()
    require(
        isinstance(moment, Real) and 0 <= float(moment) <= time.time(),
        f"{name} must be a past time, as a datetime or in seconds since 1970, not {moment!r}",
    )
    return round(float(moment) * 1000)


def _names(topics: Any) -> list[str]:
    many = isinstance(topics, Iterable) and not isinstance(topics, str)
    names = list(topics) if many else [topics]
    require(
        names and all(name and isinstance(name, str) for name in names),
        f"topics must be a name or a list of names, not {topics!r}",
    )
    return names


def _fixed_partitions(topics: list[str], partitions: Any) -> list[Key]:
    if not isinstance(partitions, Mapping):
        partitions = dict.fromkeys(topics, _numbers(partitions))
    require(
        partitions.keys() == set(topics), f"partitions must have one entry for each of {topics}"
    )
    return [(topic, number) for topic in partitions for number in _numbers(partitions[topic])]


def _numbers(partitions: Any) -> list[int]:
    many = isinstance(partitions, Iterable) and not isinstance(partitions, str)
    numbers = list(partitions) if many else []
    require(numbers, f'partitions must be "all" or a list of numbers, not {partitions!r}')
    for number in numbers:
        check_integer("each of partitions", number, 0)
    return sorted(set(map(int, numbers)))
