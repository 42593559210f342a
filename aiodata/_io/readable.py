"""The part of `File` that is promised to a user's format."""

import io
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol


class Readable(Protocol):
    """The file that a `Format` is given. It may be local or remote, plain or compressed.

    Examples:
        >>> def magic(file: Readable) -> bytes:
        ...     with file.open() as stream:
        ...         return stream.read(4)
    """

    @property
    def path(self) -> str:
        """For messages. A URL comes without its query and password."""

    def open(self, offset: int = 0) -> AbstractContextManager[io.BufferedReader]:
        """Read the decompressed bytes in order. A server sends them in one request.

        Args:
            offset: Where to start.
        """

    def open_ranges(self) -> AbstractContextManager[io.RawIOBase | BinaryIO]:
        """Read the stored bytes in any order. From a server, only what is read is fetched."""

    def size(self) -> int | None:
        """Count the bytes as stored, unless the server does not say."""
