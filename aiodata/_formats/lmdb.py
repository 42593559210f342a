"""LMDB databases, as a folder or a single file."""

import os
import threading
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Any

from aiodata._checks import check_integer, import_extra, require
from aiodata._formats.blocks import Found, in_blocks
from aiodata._formats.format import Block, Format, Place
from aiodata._io.compression import compression_by_content
from aiodata._io.file import File
from aiodata._io.paths import records_path
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError

# LMDB forbids opening a database twice in one process, so its readers share an environment.
_environments: dict[str, Any] = {}
_readers: Counter[str] = Counter()
_lock = threading.RLock()  # The garbage collector may close a reader while the lock is held.


@dataclass(frozen=True)
class Lmdb(Format):
    """Gives `(key, value)` in key order. Nothing may write to the database meanwhile.

    An offset is a count of records.
    """

    free = ("max_record_bytes", "block_bytes")
    streams = False

    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        check_integer("max_record_bytes", self.max_record_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        return in_blocks(self._pairs(file, start.offset), start, self.block_bytes)

    def _pairs(self, file: File, start: int) -> Generator[Found, None, None]:
        lmdb = import_extra("lmdb", "reading LMDB")
        path = _data_path(file)
        try:
            with _shared(lmdb, path) as environment, environment.begin(buffers=True) as transaction:
                _check_whole(environment, path)
                for index, (key, value) in islice(enumerate(transaction.cursor()), start, None):
                    if len(value) > self.max_record_bytes:
                        limit = f"max_record_bytes={self.max_record_bytes}"
                        message = f"the value of key {bytes(key)!r} is larger than {limit}"
                        raise DataLossError(message, file.path)
                    yield Found(index, len(key) + len(value), (bytes(key), bytes(value)))
        except lmdb.Error as error:
            advice = "close it first, since LMDB allows one opening in a process"
            require("already open" not in str(error), f"{file.path} is already open: {advice}")
            raise DataLossError(f"cannot be read as LMDB ({error})", file.path) from None


def _data_path(file: File) -> str:
    require(not is_url(file.path), f"{file.path}: LMDB is mapped into memory, so it must be local")
    path = records_path(file.path)
    with File(path, compression=None).open() as stream:
        if not stream.peek():
            raise DataLossError("the file is empty", path)
        if compression := compression_by_content(stream.peek()):
            raise DataLossError(
                f"LMDB cannot be read compressed with {compression}: unpack it", path
            )
    return os.path.realpath(path)


def _check_whole(environment: Any, path: str) -> None:
    """Touching a mapped page beyond the end of the file would kill the process."""
    expected = (environment.info()["last_pgno"] + 1) * environment.stat()["psize"]
    # A sound file is short too if its last pages are free, which only a walk of the tree shows.
    if (size := os.path.getsize(path)) < expected and _has_faults(path):
        raise DataLossError(f"the database of {expected} bytes is truncated", path, size)


def _has_faults(path: str) -> bool:
    verifier = import_extra("lmdb.verify", "reading LMDB")
    try:
        return bool(verifier.verify(path))
    except verifier.VerifyError:
        return True


@contextmanager
def _shared(lmdb: Any, path: str) -> Iterator[Any]:
    with _lock:
        _readers[path] += 1
    try:
        with _lock:
            if path not in _environments:
                # With no lock file, a database on a read-only disk can be read too.
                _environments[path] = lmdb.open(path, subdir=False, readonly=True, lock=False)
        yield _environments[path]
    finally:
        with _lock:
            _readers[path] -= 1
            if not _readers[path]:
                del _readers[path]
                if path in _environments:
                    _environments.pop(path).close()
