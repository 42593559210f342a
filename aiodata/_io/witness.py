"""Noticing that a local file is written over while it is read."""

import io
import os
import time

from aiodata._io.download import changed

_BYTES_KEPT = 256
_SECONDS_TO_GROW = 0.05  # An append sets a file's time just before its size.


class Witness:
    """A file may grow. A write is an edit if it keeps the size, or changes the last bytes read."""

    def __init__(self, path: str) -> None:
        self._path, self._offset, self._bytes = path, 0, b""
        self._status: os.stat_result | None = None

    def check(self, stream: io.FileIO, data: bytes | memoryview) -> None:
        """Raise unless `data`, which was just read, is of the same version as the read before."""
        earlier, self._status = self._status, os.fstat(stream.fileno())
        if earlier and _is_edit(earlier, self._status):
            time.sleep(_SECONDS_TO_GROW)
            if _is_edit(earlier, os.fstat(stream.fileno())):
                raise changed(self._path)
        end = stream.tell()
        if self._bytes:
            stream.seek(self._offset)
            if stream.read(len(self._bytes)) != self._bytes:
                raise changed(self._path)
            stream.seek(end)
        if data:
            self._bytes = bytes(data[-_BYTES_KEPT:])
            self._offset = end - len(self._bytes)


def _is_edit(earlier: os.stat_result, later: os.stat_result) -> bool:
    return earlier.st_size == later.st_size and earlier.st_mtime_ns != later.st_mtime_ns
