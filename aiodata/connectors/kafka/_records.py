"""The elements that a `TopicSink` takes."""

import re
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

from aiodata.errors import InvalidArgumentError

Data: TypeAlias = bytes | str | None
_TOPIC = re.compile(r"(?!\.\.?$)[A-Za-z0-9._-]{1,249}")
_FRAMING, _HEADER_FRAMING = 128, 16  # bytes, at most


class Record(NamedTuple):
    """A message to write. Text is sent as UTF-8.

    Attributes:
        value: Its payload. `None` makes a tombstone.
        key: Its key, which chooses the partition.
        topic: Where it goes, in place of the sink's topic.
        headers: A dict, or pairs of a name and a value.
        timestamp: In milliseconds since 1970. By default it is the time of the commit.
            The topic's retention counts from it, so the broker may soon delete an old record.

    Examples:
        >>> Record(b"{", topic="events.dead", headers={"error": "not JSON"}).topic
        'events.dead'
    """

    value: Data
    key: Data = None
    topic: str | None = None
    headers: Mapping[str, Data] | Iterable[tuple[str, Data]] = ()
    timestamp: int | None = None


Row: TypeAlias = bytes | str | tuple[Data, Data] | Record


def check_topic(name: object) -> None:
    if not (isinstance(name, str) and _TOPIC.fullmatch(name)):
        raise InvalidArgumentError(
            f"a topic has up to 249 of a-z, A-Z, 0-9 and ._-, not {name!r:.80}"
        )


def encoded(row: Any, topic: str, most_bytes: int) -> tuple[Record, int]:
    """The row as a record of bytes with a topic, and its size."""
    if isinstance(row, bytes | str):
        record = Record(_bytes("value", row), None, topic)
    elif type(row) is tuple and len(row) == 2:
        record = Record(_bytes("value", row[1]), _bytes("key", row[0]), topic)
    elif isinstance(row, Record):
        record = _encoded_record(row, topic)
    else:
        raise InvalidArgumentError(
            f"a TopicSink takes bytes, a (key, value) pair or a Record, not {row!r:.80}"
        )
    size = _FRAMING + len(record.value or b"") + len(record.key or b"")
    for name, value in record.headers:  # type: ignore[str-unpack]
        size += _HEADER_FRAMING + len(name.encode()) + len(value or b"")
    if size > most_bytes:
        raise InvalidArgumentError(f"the record has {size} bytes, over message.max.bytes")
    return record, size


def _encoded_record(row: Record, topic: str) -> Record:
    if row.topic is not None:
        check_topic(topic := row.topic)
    stamp = row.timestamp
    if stamp is not None and not (isinstance(stamp, int) and 0 < stamp < 2**63):
        raise InvalidArgumentError(f"a timestamp is a whole number above 0, not {stamp!r:.80}")
    pairs = row.headers.items() if isinstance(row.headers, Mapping) else row.headers
    headers = [(name, _bytes(f"header {name}", value)) for name, value in pairs]
    if not all(isinstance(name, str) for name, _ in headers):
        raise InvalidArgumentError(f"the names of headers are text, unlike in {headers!r:.80}")
    return Record(_bytes("value", row.value), _bytes("key", row.key), topic, headers, stamp)


def _bytes(what: str, data: object) -> bytes | None:
    if data is None or isinstance(data, bytes):
        return data
    if isinstance(data, str):
        return data.encode()
    raise InvalidArgumentError(f"the {what} must be bytes, text or None, not {data!r:.80}")
