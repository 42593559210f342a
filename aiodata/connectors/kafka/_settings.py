"""The arguments of a `TopicSource`, checked, and what follows from its `config`."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

from aiodata._checks import check_integer, check_positive, require
from aiodata.connectors.kafka._partitions import Key

_DEFAULTS = {
    "group.id": "aiodata",  # which the client needs, even where nothing is committed
    "auto.offset.reset": "error",
    "auto.commit.interval.ms": 100,
    "max.poll.interval.ms": 300_000,
    "fetch.queue.backoff.ms": 10,  # or the client rests for a second each time that it is ahead
}
_REQUIRED = {"enable.auto.commit": False, "enable.partition.eof": True}


class Settings:
    def __init__(self, config: Any, topics: Any, partitions: Any, revoke_timeout: float) -> None:
        require(isinstance(config, Mapping), "config must be a dict of the consumer's settings")
        self.has_group = bool(config.get("group.id"))
        require(
            self.has_group or partitions is not None,
            "config needs a group.id, unless the source has fixed partitions",
        )
        require(
            str(config.get("enable.auto.commit", False)).lower() in ("false", "f", "0"),
            "enable.auto.commit would commit messages before they are finished: leave it out",
        )
        check_positive("revoke_timeout", revoke_timeout)
        require(math.isfinite(revoke_timeout), "revoke_timeout must be finite")
        self.revoke_timeout = revoke_timeout
        self.topics = _names(topics)
        self.fixed = None if partitions is None else _fixed_partitions(self.topics, partitions)
        self.config: dict[str, Any] = {**_DEFAULTS, **config, **_REQUIRED}
        self.commit_interval = self._seconds("auto.commit.interval.ms")
        self.max_poll_interval = self._seconds("max.poll.interval.ms")
        self.from_latest = self._text("auto.offset.reset") in ("latest", "largest", "end")
        cooperative = "cooperative" in self._text("partition.assignment.strategy")
        self.incremental = cooperative or self._text("group.protocol") == "consumer"

    def _seconds(self, name: str) -> float:
        valid = self._text(name).isdecimal() and int(self.config[name]) > 0
        require(valid, f"{name} must be a whole number above zero, not {self.config[name]!r}")
        return int(self.config[name]) / 1000

    def _text(self, name: str) -> str:
        return str(self.config.get(name)).lower()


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
    numbers = list(partitions) if isinstance(partitions, Iterable) else []
    require(numbers, f"partitions must be a list of one or more numbers, not {partitions!r}")
    for number in numbers:
        check_integer("each of partitions", number, 0)
    return sorted(set(map(int, numbers)))
