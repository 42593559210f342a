"""The stored layout of a disk cache, and the count that keeps it within its limit.

    aiodata-1/<hash of URL>/<hash of version>/<number of page>

A page is a run of segments, each followed by a CRC-32 that covers its name and place too. So a
small read checks little, and nothing need be synced. Reading takes no lock. All changes are made
under one, which also guards `used`. That is raised before a write and lowered after a removal,
so a kill can leave it too high, but never too low.
"""

import hashlib
import os
import re
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PAGE_BYTES = 1 << 18
LAYOUT = "aiodata-1"

_SEGMENT_BYTES = 1 << 14
_STRIDE = _SEGMENT_BYTES + 4
_BLOCK_BYTES = 4096  # Disks give out space in these. A folder takes one.
_USED = struct.Struct("<qd")  # bytes, and when they were last counted
_RECOUNT_SECONDS = 3600
_HASH, _NUMBER = re.compile(r"[0-9a-f]{32}"), re.compile(r"\d+")


def name_of(text: str) -> str:
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def read_page(root: str, page: str, size: int, start: int, stop: int) -> bytes | None:
    """A part of a page of `size` bytes, or None if that is absent or damaged."""
    parts, first = [], start // _SEGMENT_BYTES
    try:
        with open(os.path.join(root, page), "rb") as stream:
            stream.seek(first * _STRIDE)
            for at in range(first * _SEGMENT_BYTES, stop, _SEGMENT_BYTES):
                parts.append(stream.read(min(_SEGMENT_BYTES, size - at)))
                if stream.read(4) != _checksum(page, at, parts[-1]):
                    return None
    except OSError:
        return None
    return b"".join(parts)[start - first * _SEGMENT_BYTES : stop - first * _SEGMENT_BYTES]


def space_for(size: int) -> int:
    """What a page of that many bytes takes on the disk."""
    return _in_blocks(size + 4 * -(-size // _SEGMENT_BYTES))


class Pages:
    """Changes to the cache. Make one with `locked`. Names are relative to `root`."""

    def __init__(self, root: str, counter: int) -> None:
        self._root, self._counter = root, counter
        self._incoming = os.path.join(root, "incoming")
        stored = os.pread(counter, _USED.size, 0)
        self.used: int
        self.used, self._counted_at = _USED.unpack(stored) if len(stored) == _USED.size else (0, 0)
        if self.used <= 0 or os.path.lexists(self._incoming):  # which a killed writer leaves
            self._recount()

    @classmethod
    @contextmanager
    def locked(cls, root: str, timeout: float) -> Iterator["Pages"]:
        from filelock import FileLock

        os.makedirs(root, exist_ok=True)
        with FileLock(os.path.join(root, "lock")).acquire(timeout, poll_interval=0.002):
            counter = os.open(os.path.join(root, "used"), os.O_RDWR | os.O_CREAT, 0o666)
            try:
                yield cls(root, counter)
            finally:
                os.close(counter)

    def space_to_add(self, page: str, size: int) -> int:
        version = os.path.dirname(page)
        folders = [name for name in (version, os.path.dirname(version)) if not self.has(name)]
        return space_for(size) + _BLOCK_BYTES * len(folders)

    def has(self, name: str) -> bool:
        return os.path.lexists(os.path.join(self._root, name))

    def add(self, page: str, data: memoryview) -> None:
        path = os.path.join(self._root, page)
        with open(self._incoming, "xb") as stream:
            self._count(self.space_to_add(page, len(data)))
            for at in range(0, len(data), _SEGMENT_BYTES):
                segment = data[at : at + _SEGMENT_BYTES]
                stream.writelines([segment, _checksum(page, at, segment)])
        os.makedirs(os.path.dirname(path), exist_ok=True)
        os.replace(self._incoming, path)

    def remove(self, name: str) -> None:
        """Remove a page, or the pages under a folder. What others have put there stays."""
        for inner in self.inside(name):
            self.remove(inner)
        path, space = os.path.join(self._root, name), self._space_of(name)
        with suppress(OSError):
            os.remove(path) if _is_page(name) else os.rmdir(path)
            self._count(-space)

    def inside(self, folder: str = "") -> list[str]:
        """The cache's own names in a folder."""
        has_pages = folder.count("/") == 1
        if _is_page(folder) or not self.has(folder):
            return []
        with os.scandir(os.path.join(self._root, folder)) as entries:
            return [
                f"{folder}/{entry.name}" if folder else entry.name
                for entry in entries
                if (_NUMBER if has_pages else _HASH).fullmatch(entry.name)
                and (entry.is_file if has_pages else entry.is_dir)(follow_symlinks=False)
            ]

    def recount_if_due(self) -> None:
        """Somebody may have removed files by hand."""
        if not 0 <= time.time() - self._counted_at < _RECOUNT_SECONDS:
            self._recount()

    def _recount(self) -> None:
        def space_under(name: str) -> int:
            return self._space_of(name) + sum(map(space_under, self.inside(name)))

        self.used, self._counted_at = _BLOCK_BYTES, time.time()
        self._count(space_under(""))
        with suppress(FileNotFoundError):
            os.remove(self._incoming)

    def _space_of(self, name: str) -> int:
        if not _is_page(name):
            return _BLOCK_BYTES
        with suppress(FileNotFoundError):
            return _in_blocks(os.path.getsize(os.path.join(self._root, name)))
        return 0

    def _count(self, change: int) -> None:
        self.used += change
        os.pwrite(self._counter, _USED.pack(self.used, self._counted_at), 0)


def _is_page(name: str) -> bool:
    return name.count("/") == 2


def _in_blocks(size: int) -> int:
    return -(-size // _BLOCK_BYTES) * _BLOCK_BYTES


def _checksum(page: str, at: int, segment: bytes | memoryview) -> bytes:
    return zlib.crc32(segment, zlib.crc32(f"{page}@{at}".encode())).to_bytes(4, "little")
