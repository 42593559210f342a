"""A file that is read in blocks, or by a partition of `data_parallel`."""

import io
import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

from aiodata._io.download import changed
from aiodata._io.file import BUFFER_BYTES, File
from aiodata._io.pieces import PieceReader, Pieces, RangeReader
from aiodata._io.urls import is_url
from aiodata._io.witness import Witness


@dataclass(frozen=True)
class FilePart(File):
    """It ends at byte `stop`, with the `ending` that its format expects.

    A local one is open only during each read, since a rank may have more partitions than a
    process may have open files.
    """

    stamped_bytes: ClassVar[int] = 1 << 12  # which every partition that shares the file reads

    stop: int | None = None
    ending: bytes = b""

    @classmethod
    def of(cls, file: File, stop: int, ending: bytes) -> Self:
        stored = file.location, file.compression, file.storage_options
        return cls(*stored, stop, ending, download=file.download, known=file.known)

    @property
    def can_be_scanned(self) -> bool:
        return self.stop is None and super().can_be_scanned

    def open_ranges(self) -> Any:
        return super().open_ranges() if is_url(self.location) else self._open_local()

    def _open_stored(self) -> io.BufferedReader:
        if not is_url(self.location):
            return io.BufferedReader(self._open_local(), BUFFER_BYTES)
        if self.stop is None:
            return super()._open_stored()
        size = self.stop + len(self.ending)
        rest = partial(self._ended, self._source(None).pieces, self.stop, last=size)
        return io.BufferedReader(PieceReader(rest, lambda: size))

    def _open_local(self) -> RangeReader:
        status = os.stat(self.location)
        stop = status.st_size if self.stop is None else self.stop
        pieces = partial(self._local_pieces, status, Witness(self.path))
        return RangeReader(partial(self._ended, pieces, stop), stop + len(self.ending))

    def _ended(
        self, pieces: Callable[[int, int], Pieces], stop: int, start: int, last: int
    ) -> Pieces:
        """The bytes from `start` to `last`, where those from `stop` on are the ending."""
        if start < (end := min(stop, last)):
            for piece in pieces(start, end):
                yield piece[: end - start]
                if (start := min(end, start + len(piece))) == end:
                    break
            else:
                raise changed(self.path)
        yield self.ending[max(0, start - stop) : max(0, last - stop)]

    def _local_pieces(
        self, first: os.stat_result, witness: Witness, start: int, stop: int
    ) -> Pieces:
        with open(self.location, "rb", buffering=0) as stream:
            if not os.path.samestat(first, os.fstat(stream.fileno())):
                raise changed(self.path)
            stream.seek(start)
            while piece := stream.read(stop - start):
                witness.check(stream, piece)
                start += len(piece)
                yield piece
