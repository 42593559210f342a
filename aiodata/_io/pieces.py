"""Binary streams made from generators of bytes, and the reverse."""

from __future__ import annotations

import io
from collections.abc import Callable, Generator, Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

Pieces = Generator[bytes, None, None]

_SHORT_SEEK_BYTES = 1 << 20  # Reading this far costs less than starting again.


class PieceReader(io.RawIOBase):
    """A seekable stream over `pieces_from(offset)`, which is called again after a seek."""

    def __init__(
        self, pieces_from: Callable[[int], Pieces], size: Callable[[], int | None] = lambda: None
    ) -> None:
        self._pieces_from = pieces_from
        self._size = size
        self._position = 0
        self._pieces: Pieces | None = None
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: WriteableBuffer) -> int:
        self._unread = self._unread or memoryview(self._next_piece())
        target = memoryview(buffer)
        count = min(len(target), len(self._unread))
        target[:count] = self._unread[:count]
        self._unread = self._unread[count:]
        self._position += count
        return count

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        if whence == io.SEEK_CUR:
            offset += self._position
        elif whence == io.SEEK_END:
            if (size := self._size()) is None:
                raise io.UnsupportedOperation("cannot seek from the end: the size is unknown")
            offset += size
        if self._pieces is not None and offset - self._position <= _SHORT_SEEK_BYTES:
            while self._position < offset and self.read(offset - self._position):
                pass
        if self._position != offset:
            self._stop()
            self._position = offset
        return offset

    def close(self) -> None:
        self._stop()
        super().close()

    def _next_piece(self) -> bytes:
        self._pieces = self._pieces or self._pieces_from(self._position)
        try:
            return next(filter(None, self._pieces), b"")
        except BaseException:
            # A generator that has raised is finished, which the next read would take for the end.
            self._pieces = None
            raise

    def _stop(self) -> None:
        if self._pieces is not None:
            self._pieces.close()
        self._pieces = None
        self._unread = memoryview(b"")


class RangeReader(PieceReader):
    """Fetches what each read asks for and no more, by calling `pieces(start, stop)`."""

    def __init__(self, pieces: Callable[[int, int], Pieces], size: int) -> None:
        super().__init__(lambda start: pieces(start, self._stop_at), lambda: size)
        self._end = self._stop_at = size

    def read(self, size: int = -1) -> bytes:
        self._stop_at = self._end if size < 0 else min(self._position + size, self._end)
        parts = []
        try:
            while (missing := self._stop_at - self._position) > 0:
                parts.append(self._next_piece()[:missing])
                if not parts[-1]:
                    raise ConnectionError(f"the transfer ended at byte {self._position}")
                self._position += len(parts[-1])
        finally:
            self._stop()
        return b"".join(parts)

    def readinto(self, buffer: WriteableBuffer) -> int:
        data = self.read(len(target := memoryview(buffer)))
        target[: len(data)] = data
        return len(data)

    def readall(self) -> bytes:
        return self.read()


def read_range(pieces: Callable[[int, int], Pieces], start: int, stop: int) -> bytes:
    with RangeReader(pieces, stop) as ranges:
        ranges.seek(start)
        return ranges.readall()


def read_pieces(stream: io.BufferedIOBase, size: int) -> Pieces:
    """Yield a stream's bytes as they come, so that an error takes none of the good ones with it."""
    while piece := stream.read1(size):
        yield piece


def drop_bytes(pieces: Iterable[bytes], count: int) -> Pieces:
    for piece in pieces:
        if count < len(piece):
            yield piece[count:]
        count = max(count - len(piece), 0)
