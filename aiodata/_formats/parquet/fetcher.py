"""The file that pyarrow reads from. It fetches only what is read, in few requests."""

import io
from bisect import bisect_right
from collections.abc import Iterable
from typing import BinaryIO

_MOST_KEPT_BYTES = 64 << 20


class Fetcher(io.RawIOBase):
    """Passes each read on as it is, unless it lies in a span that `expect` has announced."""

    def __init__(self, stream: BinaryIO, request_bytes: int) -> None:
        self._stream = stream
        self.request_bytes = request_bytes
        self.size = stream.seek(0, io.SEEK_END)
        self.failure: Exception | None = None  # of the disk or the network, so not damage
        self._offset = 0
        self._spans: list[range] = []
        self._fetched: dict[range, bytes] = {}
        self._kept: dict[range, bytes] = {}
        self._room = _MOST_KEPT_BYTES

    def expect(self, chunks: Iterable[range]) -> None:
        """Name the column chunks that are read next. Small neighbours share one request."""
        self._spans, self._fetched = [], {}
        for chunk in sorted(chunks, key=lambda chunk: chunk.start):
            last = self._spans[-1] if self._spans else range(0)
            # Some writers put a few bytes of metadata after each chunk.
            is_near = 0 <= chunk.start - last.stop <= len(chunk) // 10
            if chunk in self._kept:
                self._fetched[chunk] = self._kept.pop(chunk)
            elif len(chunk) > self.request_bytes:
                continue
            elif last and is_near and last not in self._fetched:
                joined = range(last.start, chunk.stop)
                if len(joined) <= self.request_bytes:
                    self._spans[-1] = joined
                    continue
            self._spans.append(chunk)

    def keep(self, chunk: range) -> None:
        """Hold a chunk that will be read twice, if there is room, and expect it."""
        if chunk not in self._kept and len(chunk) <= self._room:
            self._room -= len(chunk)
            self._kept[chunk] = self.fetch(chunk)
        self._fetched = {chunk: self._kept[chunk]} if chunk in self._kept else {}
        self._spans = list(self._fetched)

    def fetch(self, span: range) -> bytes:
        try:
            self._stream.seek(span.start)
            return self._stream.read(len(span))
        except Exception as error:
            self.failure = error
            raise

    def read(self, size: int = -1) -> bytes:
        start, stop = self._offset, self.size if size < 0 else self._offset + size
        index = bisect_right(self._spans, start, key=lambda span: span.start)
        if index and stop <= (span := self._spans[index - 1]).stop:
            if span not in self._fetched:
                self._fetched[span] = self.fetch(span)
            data = self._fetched[span][start - span.start : stop - span.start]
        else:
            data = self.fetch(range(start, stop))
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True
