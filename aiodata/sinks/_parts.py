"""The parts of a checkpoint in a folder, each a small log-structured merge tree.

A manifest holds a part's latest changes while they are few. More go into a *segment*: a file of
JSON by key, which never changes. So a commit writes the keys that changed, and now and then merges.
"""

import gzip
import json
import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from aiodata.abc import Store
from aiodata.errors import DataLossError

PIPELINE = "pipeline"  # the part that belongs to no partition

_MOST_INLINE = 2048  # characters
_MOST_SEGMENTS = 32

Values = Mapping[str, str | None]  # `None` hides the key in older segments


class Segment(NamedTuple):
    name: str
    weight: int  # its keys, of which a deleted one counts twice since it also frees one
    size: int  # its bytes before compression


class StoredPart(NamedTuple):
    owner: str | None = None  # the run that claimed it last, until that run finishes
    claims: int = 0  # so far, by any writer of the folder
    values: Values = {}  # noqa: RUF012
    segments: Sequence[Segment] = ()  # the oldest first

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "segments": [Segment(*each) for each in stored["segments"]]})

    def read(self, store: Store) -> dict[str, str]:
        merged = _merged(store, self.segments, self.values)
        return {key: value for key, value in merged.items() if value is not None}

    def changed(self, changes: Values, store: Store, stage: Callable[[bytes], str]) -> Self:
        """This part after the changes. `stage` writes a new file, and gives its name."""
        values, kept = {**self.values, **changes}, self.segments
        weight = len(values) + list(values.values()).count(None)
        size = sum(len(key) + len(value or "") for key, value in values.items())
        if size > _MOST_INLINE:
            count = _how_many_to_keep(self.segments, weight, size)
            values, kept = _merged(store, self.segments[count:], values), self.segments[:count]
        if not kept:
            values = {key: value for key, value in values.items() if value is not None}
        if size <= _MOST_INLINE:
            return self._replace(values=values)
        data = json.dumps(values, separators=(",", ":")).encode()
        weight = len(values) + list(values.values()).count(None)
        newest = Segment(stage(gzip.compress(data, 1)), weight, len(data))
        return self._replace(values={}, segments=[*kept, newest])


def _how_many_to_keep(segments: Sequence[Segment], weight: int, size: int) -> int:
    """The other segments are merged with new changes of this weight and size.

    All are merged once the newer ones outweigh the oldest. So a restore reads a few times the live
    state at most, and the changes since the last such merge pay for this one.
    """
    if not segments:
        return 0
    oldest, *newer = segments
    if (
        weight + sum(segment.weight for segment in newer) >= oldest.weight
        or size + sum(segment.size for segment in newer) >= oldest.size
    ):
        return 0
    count = len(segments)
    if count >= _MOST_SEGMENTS:
        while count > 1 and (count == len(segments) or segments[count - 1].size <= size):
            count -= 1
            size += segments[count].size
    return count


def _merged(store: Store, segments: Sequence[Segment], newest: Values) -> dict[str, str | None]:
    merged: dict[str, str | None] = {}
    for segment in segments:
        try:
            merged |= json.loads(gzip.decompress(store.read(segment.name) or b""))
        except (ValueError, EOFError, zlib.error, gzip.BadGzipFile):
            message = "this file of the checkpoint is missing or damaged: restore it from a copy"
            raise DataLossError(message, store.path(segment.name)) from None
    merged |= newest
    return merged
