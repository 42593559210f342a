"""The file that pyarrow reads from. It fetches only what is read, once, and in few requests."""

import io
import tempfile
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO


class Fetcher(io.RawIOBase):
    """Passes each read on as it is, unless it lies in a span that `expect` has announced."""

    def __init__(self, stream: io.RawIOBase | BinaryIO, is_remote: bool) -> None:
        self._stream, self._is_remote = stream, is_remote
        self.request_bytes = 4 << 20 if is_remote else 1 << 20
        self.failure: Exception | None = None  # of the disk or the network, so not damage
        self._offset = 0
        self._spans: list[range] = []
        self._fetched: dict[range, bytes] = {}
        self._looked_at: dict[range, bytes] = {}  # see `looking_ahead`
        self._is_looking = False
        self._kept: dict[range, int] = {}  # to the place of each in `_copies`
        self._copies = tempfile.SpooledTemporaryFile(self.request_bytes)  # noqa: SIM115
        self.size = stream.seek(0, io.SEEK_END)

    def expect(self, chunks: Iterable[range]) -> None:
        """Name the column chunks that are read next. Small neighbours share one request."""
        self._spans, self._looked_at, fetched = [], {}, self._fetched
        for chunk in sorted(chunks, key=lambda chunk: chunk.start):
            if chunk not in self._kept and self._joins_last(chunk):
                self._spans[-1] = range(self._spans[-1].start, chunk.stop)
            elif chunk in self._kept or len(chunk) <= self.request_bytes:
                self._spans.append(chunk)
        self._fetched = {span: fetched[span] for span in self._spans if span in fetched}

    def fetch_if_small(self, chunks: list[range]) -> bool:
        """Expect these chunks, and fetch them now if they are remote and fit one request."""
        if not self._is_remote or sum(map(len, chunks)) > self.request_bytes:
            return False
        self.expect(chunks)
        self._fetched = {span: self.fetch(span) for span in self._spans if span not in self._kept}
        return True

    def keep(self, chunk: range) -> None:
        """Expect a chunk that will be read twice. A remote one is copied, to be fetched once."""
        if self._is_remote and chunk not in self._kept:
            place = self._copies.seek(0, io.SEEK_END)
            for start in chunk[:: self.request_bytes]:
                self._copies.write(self.fetch(range(start, chunk.stop)[: self.request_bytes]))
            self._kept[chunk] = place
        self.expect([chunk])

    @contextmanager
    def looking_ahead(self) -> Iterator[None]:
        """What is read of a large remote chunk meanwhile is kept until it is read again."""
        self._is_looking = self._is_remote
        try:
            yield
        finally:
            self._is_looking = False

    def fetch(self, span: range) -> bytes:
        try:
            self._stream.seek(span.start)
            return self._stream.read(len(span)) or b""
        except Exception as error:
            self.failure = error
            raise

    def read(self, size: int = -1) -> Any:
        """Bytes, or a view of them, which pyarrow takes as well."""
        data: bytes | memoryview
        start, stop = self._offset, self.size if size < 0 else self._offset + size
        index = bisect_right(self._spans, start, key=lambda span: span.start)
        if not index or stop > (span := self._spans[index - 1]).stop:
            data = self._looked_at.pop(wanted := range(start, stop), b"") or self.fetch(wanted)
            if self._is_looking:
                self._looked_at[wanted] = data
        elif span in self._kept:
            self._copies.seek(self._kept[span] + start - span.start)
            data = self._copies.read(stop - start)
        else:
            if span not in self._fetched:
                self._fetched[span] = self.fetch(span)
            data = memoryview(self._fetched[span])[start - span.start : stop - span.start]
        self._offset += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._offset = offset + (0, self._offset, self.size)[whence]
        return self._offset

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._copies.close()
        super().close()

    def _joins_last(self, chunk: range) -> bool:
        if not self._spans or (last := self._spans[-1]) in self._kept:
            return False
        # Some writers put a few bytes of metadata after each chunk.
        is_near = 0 <= chunk.start - last.stop <= len(chunk) // 10
        return is_near and chunk.stop - last.start <= self.request_bytes
