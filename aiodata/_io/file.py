"""One file, local or remote, plain or compressed."""

from __future__ import annotations

import io
import os
import secrets
import stat
import tempfile
import zlib
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, ClassVar

from aiodata._checks import require
from aiodata._io.cache.disk_cache import CachedOptions
from aiodata._io.cache.source import CachedSource
from aiodata._io.compression import (
    check_compression,
    compressing,
    compression_by_content,
    compression_by_suffix,
    decompress,
)
from aiodata._io.download import Download, Source, Stamp
from aiodata._io.http import HttpFile
from aiodata._io.known import Known
from aiodata._io.listing import records_path
from aiodata._io.pieces import PieceReader, Pieces, RangeReader, drop_bytes, read_range
from aiodata._io.remote import Remote, StoredFile
from aiodata._io.urls import is_http, is_url, without_secrets
from aiodata._io.witness import Witness
from aiodata.errors import DataLossError

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

__all__ = ["BUFFER_BYTES", "File", "check_compression"]

BUFFER_BYTES = 8192  # The default of Python 3.14, 128 KiB, is much for each of many open files.


@dataclass(frozen=True)
class File:
    """Where a file is and how it is stored. Making one touches nothing."""

    # Past both of LMDB's meta pages, which its commits write in turn.
    stamped_bytes: ClassVar[int] = 1 << 16

    # The location and the options are not shown, since they may hold credentials.
    location: str = field(repr=False)
    compression: str | None = "auto"
    storage_options: Mapping[str, Any] | None = field(default=None, repr=False, hash=False)
    # If given, all openings of a remote file share it, and so see one version.
    download: Download | None = field(default=None, repr=False, compare=False, kw_only=True)
    known: Known | None = field(default=None, repr=False, compare=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.compression != "auto":
            object.__setattr__(self, "compression", check_compression(self.compression))

    @property
    def path(self) -> str:
        """The location for keys and messages: a URL comes without its query and password."""
        return without_secrets(self.location) if is_url(self.location) else self.location

    @property
    def method(self) -> str | None:
        """The compression, with "auto" settled."""
        return compression_by_suffix(self.path) if self.compression == "auto" else self.compression

    @property
    def can_be_scanned(self) -> bool:
        """Whether it can be opened again and read to its end. A pipe cannot."""
        return is_url(self.location) or os.path.isfile(self.location)

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[io.BufferedReader]:
        """Read the decompressed bytes from `offset` on.

        `read1` gives every good byte before it raises; `read` drops those of the failing call.
        """
        with self._open_decompressed() if self.method else self._open_stored() as stream:
            if offset:
                stream.seek(offset)
            yield stream

    @contextmanager
    def open_ranges(self) -> Iterator[io.RawIOBase | BinaryIO]:
        """Read the stored bytes in any order. From a server, only what is read is fetched."""
        if not is_url(self.location):
            with open(self.location, "rb") as stream:
                yield stream
            return
        source = self._source(None)
        size = self.known.size if self.known else source.size_if_seekable()
        if size is not None:
            with RangeReader(source.pieces, size) as ranges:
                yield ranges
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(source.pieces(0))
            copy.seek(0)
            yield copy

    def read_at(self, size: int, offset: int) -> bytes:
        """Fetch a part of a remote file that has ranges, with no request for its size."""
        return read_range(self._source(None).pieces, offset, offset + size)

    @contextmanager
    def create(self) -> Iterator[BinaryIO]:
        """Write the file. It appears, whole, when the block ends without an error."""
        with self._create_stored() as stored:
            if method := self.method:
                with compressing(stored, method) as stream:
                    yield stream
            else:
                yield stored

    def size(self) -> int | None:
        """Count the bytes as stored; None for a folder, or if the server does not say."""
        if is_url(self.path):
            return self.known.size if self.known else self._source(None).size()
        return None if os.path.isdir(self.path) else os.path.getsize(self.path)

    def has_ranges(self) -> bool:
        """False for a server that sends only whole files."""
        return not is_url(self.location) or self._source(None).size_if_seekable() is not None

    def stamp(self) -> Stamp | None:
        """What shows a change: the size, with an ETag or a checksum of a local file's start."""
        if is_url(self.location):
            download = Download()
            replace(self, download=download).size()
            return download.stamp
        if not os.path.isfile(path := records_path(self.location)):
            return None
        with open(path, "rb", self.stamped_bytes) as stream:
            return [os.path.getsize(path), zlib.crc32(stream.read(self.stamped_bytes))]

    def refuse_compressed(self, head: bytes) -> None:
        """Raise if `head`, the first bytes read, shows that the file is still compressed."""
        if found := compression_by_content(head):
            message = f"the file is compressed with {found}: pass compression={found!r}"
            raise DataLossError(message, self.path, 0)

    def _source(self, compression: str | None) -> Source:
        download = self.download or Download()
        kind = HttpFile if is_http(self.location) else StoredFile
        source = kind(self.location, self.storage_options, download, compression)
        if isinstance(self.storage_options, CachedOptions):
            return CachedSource(source, self.location, self.storage_options.cache)
        return source

    def _open_stored(self) -> io.BufferedReader:
        if not is_url(self.location):
            return io.BufferedReader(_LocalReader(self.location), BUFFER_BYTES)
        source = self._source(self.method)
        return io.BufferedReader(PieceReader(source.pieces, source.size))

    def _open_decompressed(self) -> io.BufferedReader:
        def pieces_from(offset: int) -> Pieces:
            with self._open_stored() as stored:
                yield from drop_bytes(decompress(stored, str(self.method), self.path), offset)

        return io.BufferedReader(PieceReader(pieces_from))

    def _create_stored(self) -> AbstractContextManager[BinaryIO]:
        # Hidden, and unlike the final name, so that a reader's glob does not match it.
        temporary_name = f".{secrets.token_hex(8)}.tmp"
        if is_url(self.path):
            return Remote.at(self.location, self.storage_options).create(temporary_name)
        return _create_local(os.path.realpath(self.path), temporary_name)


class _LocalReader(io.FileIO):
    """Does not take a file that was cut short under it for one that has ended, nor mix versions."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._size = os.fstat(self.fileno()).st_size
        self._witness = Witness(path)

    def readinto(self, buffer: WriteableBuffer) -> int:
        count = super().readinto(buffer)
        if not count and (size := os.fstat(self.fileno()).st_size) < self._size:
            raise DataLossError("the file was truncated while it was read", str(self.name), size)
        if self._size:  # which that of a pipe is not
            self._witness.check(self, memoryview(buffer)[:count])
        return count or 0


class _Appender(io.RawIOBase):
    """Holds no descriptor between writes, so that thousands of shards can be written at once."""

    def __init__(self, path: str) -> None:
        self._path = path

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        with open(self._path, "r+b") as stream:  # "ab" would start again if the file were removed
            stream.seek(0, os.SEEK_END)
            return stream.write(data)


@contextmanager
def _create_local(path: str, temporary_name: str) -> Iterator[BinaryIO]:
    with suppress(OSError):  # one look, since another writer may create it between two
        require(stat.S_ISREG(os.stat(path).st_mode), f"{path} is not a regular file")
    folder = os.path.dirname(path)
    temporary = os.path.join(folder, temporary_name)
    os.makedirs(folder, exist_ok=True)
    try:
        open(temporary, "xb").close()
        with io.BufferedWriter(_Appender(temporary), 1 << 15) as stream:
            yield stream
        with open(temporary, "r+b") as written:
            os.fsync(written.fileno())
        os.replace(temporary, path)
    except BaseException:
        with suppress(OSError):
            os.remove(temporary)
        raise
