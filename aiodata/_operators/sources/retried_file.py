"""A remote file that retries by itself, from the byte at which a request failed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from aiodata._core.calls.retry import Backoff, Retry
from aiodata._core.monitor.meter import Meter
from aiodata._io.download import Download, Source
from aiodata._io.file import File
from aiodata._io.pieces import Pieces
from aiodata.errors import AiodataError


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
        return _RetriedSource(super()._source(compression), Backoff(self.retry, self.meter))


class _RetriedSource:
    def __init__(self, source: Source, backoff: Backoff) -> None:
        self.download: Download = source.download
        self._source, self._backoff = source, backoff

    def size(self) -> int | None:
        return self._ask(self._source.size)

    def size_if_seekable(self) -> int | None:
        return self._ask(self._source.size_if_seekable)

    def pieces(self, start: int, stop: int | None = None) -> Pieces:
        while True:
            try:
                for piece in filter(None, self._source.pieces(start, stop)):
                    start, self._backoff.failures = start + len(piece), 0
                    yield piece
                return
            except Exception as error:
                self._wait_after(error)

    def _ask(self, question: Callable[[], int | None]) -> int | None:
        while True:
            try:
                return question()
            except Exception as error:
                self._wait_after(error)

    def _wait_after(self, error: Exception) -> None:
        if isinstance(error, AiodataError):  # which no other attempt would mend
            raise error
        self.download.check_cancelled()
        self.download.sleep(self._backoff.delay_after(error))
