"""The bytes that a format has read and not yet made into records."""

from collections.abc import Iterator


class ReadBuffer:
    def __init__(self, pieces: Iterator[bytes], offset: int, block_bytes: int) -> None:
        self.data = b""
        self.offset = offset  # of `data` in the file
        self.ended = False
        self._pieces = pieces
        self._block_bytes = block_bytes
        self._error: Exception | None = None

    def fill(self) -> None:
        """Read on. An error is kept for the next call, so that the bytes before it are used."""
        if self._error:
            raise self._error
        parts = [self.data]
        # Doubling keeps the cost of searching a long record, again after each call, linear.
        wanted = max(self._block_bytes, len(self.data))
        try:
            while wanted > 0 and not self.ended:
                parts.append(next(self._pieces, b""))
                wanted -= len(parts[-1])
                self.ended = not parts[-1]
        except Exception as error:
            self._error = error
        self.data = b"".join(filter(None, parts))  # which does not copy a lone piece

    def fill_to(self, size: int) -> None:
        while len(self.data) < size and not self.ended:
            self.fill()

    def take(self, size: int) -> bytes:
        taken = self.data[:size]
        self.skip(size)
        return taken

    def skip(self, size: int) -> None:
        self.offset += min(size, len(self.data))
        self.data = self.data[size:]
