"""What the readers of a file's blocks share, so that each need not ask the file again."""

import io
import os
from dataclasses import dataclass, field
from typing import Any

from aiodata._io.ahead import SharedPool
from aiodata._io.download import Stamp, changed

_MOST_NOTED_BYTES = 256 << 20


class Notes:
    """Things that are slow to fetch, such as footers, for all files of a reader.

    When it is full it keeps what it has: blocks come in a random order, so none is likelier next.
    """

    def __init__(self) -> None:
        self._values: dict[object, Any] = {}
        self._nbytes = 0
        self.parsers = SharedPool()

    def __reduce__(self) -> tuple[type["Notes"], tuple[()]]:
        """A worker that is sent a block fetches its own."""
        return Notes, ()

    def get(self, key: object) -> Any:
        return self._values.get(key)

    def keep(self, key: object, value: Any, nbytes: int) -> None:
        if key not in self._values and self._nbytes + nbytes <= _MOST_NOTED_BYTES:
            self._values[key] = value
            self._nbytes += nbytes


@dataclass(frozen=True, slots=True, eq=False)
class Known:
    size: int  # 0 if a server does not say
    has_ranges: bool
    stamp: Stamp | None  # For a local file, it has the time of the last write.
    notes: Notes
    cuts: dict[int, int] = field(default_factory=dict)  # from an offset to the next record's

    def read(self, path: str, size: int, offset: int) -> bytes:
        """Bytes of a local file, as far as it has them. It must not have been written to."""
        data, size = b"", min(size, self.size - offset)
        with io.FileIO(path) as stream:
            stream.seek(offset)
            while len(data) < size and (piece := stream.read(size - len(data))):
                data += piece
            if len(data) < size or local_stamp(stream.fileno()) != self.stamp:
                raise changed(path)
        return data


def local_stamp(path: str | int) -> Stamp:
    status = os.stat(path)
    return [status.st_size, status.st_mtime_ns]
