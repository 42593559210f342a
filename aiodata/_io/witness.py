"""Noticing that a local file is written over while it is read."""

import io

from aiodata._io.download import changed

_BYTES_KEPT = 256


class Witness:
    """The end of the last read. Unlike a file's times, it stays the same if the file only grows."""

    def __init__(self, path: str) -> None:
        self._path, self._offset, self._bytes = path, 0, b""

    def check(self, stream: io.FileIO, data: bytes | memoryview) -> None:
        """Raise unless `data`, which was just read, is of the same version as the read before."""
        end = stream.tell()
        stream.seek(self._offset)
        if stream.read(len(self._bytes)) != self._bytes:
            raise changed(self._path)
        stream.seek(end)
        if data:
            self._bytes = bytes(data[-_BYTES_KEPT:])
            self._offset = end - len(self._bytes)
