"""One file, local or remote, plain or compressed."""

from __future__ import annotations

import io
import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from aiodata._checks import require
from aiodata._formats.io.compression import (
    check_compression,
    compressing,
    compression_by_content,
    compression_by_suffix,
    decompress,
)
from aiodata._formats.io.pieces import PieceReader, Pieces, drop_bytes
from aiodata._formats.io.remote import Remote, is_url, without_query
from aiodata.errors import DataLossError

__all__ = ["File", "check_compression"]


@dataclass(frozen=True)
class File:
    """Where a file is and how it is stored. Making one touches nothing."""

    path: str
    compression: str | None = "auto"
    # Not shown, since it may hold credentials.
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "compression", check_compression(self.compression))

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[io.BufferedReader]:
        """Read the decompressed bytes from `offset` on.

        `read1` gives every good byte before it raises; `read` drops those of the failing call.
        """
        with self._open_decompressed() if self._method else self._open_stored() as stream:
            if offset:
                stream.seek(offset)
            yield stream

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """Write the file. It appears, whole, when the block ends without an error."""
        with self._create_stored() as stored:
            if method := self._method:
                with compressing(stored, method) as stream:
                    yield stream
            else:
                yield stored

    def size(self) -> int | None:
        """Count the bytes as stored; None for a folder, or if the server does not say."""
        if is_url(self.path):
            return self._remote().size()
        return None if os.path.isdir(self.path) else os.path.getsize(self.path)

    def refuse_compressed(self, head: bytes) -> None:
        """Raise if `head`, the first bytes read, shows that the file is still compressed."""
        if found := compression_by_content(head):
            message = f"the file is compressed with {found}: pass compression={found!r}"
            raise DataLossError(message, self.path, 0)

    @property
    def _method(self) -> str | None:
        if self.compression == "auto":
            return compression_by_suffix(without_query(self.path))
        return self.compression

    def _remote(self) -> Remote:
        return Remote.at(self.path, self.storage_options)

    def _open_stored(self) -> io.BufferedReader:
        return self._remote().open() if is_url(self.path) else open(self.path, "rb")

    def _open_decompressed(self) -> io.BufferedReader:
        def pieces_from(offset: int) -> Pieces:
            with self._open_stored() as stored:
                yield from drop_bytes(decompress(stored, str(self._method), self.path), offset)

        return io.BufferedReader(PieceReader(pieces_from))

    def _create_stored(self) -> AbstractContextManager[BinaryIO]:
        # Hidden, and unlike the final name, so that a reader's glob does not match it.
        temporary_name = f".{secrets.token_hex(8)}.tmp"
        if is_url(self.path):
            return self._remote().create(temporary_name)
        return _create_local(os.path.realpath(self.path), temporary_name)


@contextmanager
def _create_local(path: str, temporary_name: str) -> Iterator[BinaryIO]:
    require(os.path.isfile(path) or not os.path.exists(path), f"{path} is not a regular file")
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, temporary_name)
    os.makedirs(folder, exist_ok=True)
    try:
        with open(temporary, "xb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary)
        raise
