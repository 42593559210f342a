"""A remote file that retries by itself, from the byte at which a request failed."""

from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import dataclass
from typing import Self, TypeVar

from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.monitor.meter import Meter
from aiodata._io.download import Download, Source
from aiodata._io.file import File
from aiodata._io.pieces import Pieces
from aiodata.errors import AiodataError

T = TypeVar("T")


@dataclass(frozen=True)
class RetriedFile(File):
    """For compressed files, and for what is read while a dataset is built."""

    retry: Retry | None = None
    meter: Meter | None = None

    @classmethod
    def of(cls, file: File, retry: Retry | None, meter: Meter | None = None) -> Self:
        stored = file.location, file.compression, file.storage_options
        return cls(*stored, retry, meter, download=file.download)

    def _source(self, compression: str | None) -> Source:
        backoff = Backoff(self.retry, self.meter, final=(AiodataError, CancelledError))
        return _RetriedSource(super()._source(compression), backoff)


class _RetriedSource:
    def __init__(self, source: Source, backoff: Backoff) -> None:
        self.download: Download = source.download
        self._source, self._backoff = source, backoff

    def size(self) -> int | None:
        return self._ask(self._source.size)

    def size_if_seekable(self) -> int | None:
        return self._ask(self._source.size_if_seekable)

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        opened: Pieces | None = None

        def next_piece() -> bytes | None:
            nonlocal opened
            opened = opened or self._source.pieces(start, stop)
            try:
                return next(filter(None, opened), None)
            except Exception:
                opened = None
                raise

        while piece := self._ask(next_piece):
            start += len(piece)
            yield piece

    def _ask(self, question: Callable[[], T]) -> T:
        return self._backoff.call_blocking(question, self.download.sleep)
