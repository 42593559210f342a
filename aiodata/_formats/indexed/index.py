"""The index of one file, and the folder in which indexes are kept between runs.

A stored index is a line of JSON, then little-endian int64s, then their CRC-32. The line has the
format, the version of the data, the limit that its records met, and a local file's own CRC-32.
An index that does not match in any way is built again.
"""

import hashlib
import json
import math
import os
import secrets
import sys
import warnings
import zlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import require
from aiodata._formats.format import Format
from aiodata._io.compression import compression_by_content, compression_by_suffix
from aiodata._io.file import File
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError

_FORMAT = 1
_HEAD_BYTES = 1 << 16
_MOST_HEADER_BYTES = 1 << 12
_LOOKUPS_AT_ONCE = 16
_FEW_FILES = 32  # local ones, which take less time to look up than threads take to start
_QUIET_SECONDS = 2  # before a progress bar appears
EXTRA = 2  # how many of an index's numbers are not a record's offset

Offsets = NDArray[np.int64]
Version = list[Any]  # the size and the time of the last write, or what stands for it at a URL


class Index(NamedTuple):
    version: Version
    numbers: Offsets  # a checksum of the file's start, each record's offset, and the file's size
    content: int | None  # a checksum of all of a local file


@dataclass(frozen=True)
class IndexStore:
    folder: str
    format: Format
    name: str  # of the format, in those of the stored indexes
    max_record_bytes: int = sys.maxsize  # which an index that is stored under that name must meet

    @classmethod
    def of(cls, folder: str, format: Format) -> Self:
        """Other settings of the format may give other records, so they get another name."""
        settings = sorted(item for item in vars(format).items() if not item[0].startswith("_"))
        text = f"{type(format).__module__}.{type(format).__qualname__}{settings}"
        return cls(folder, format, hashlib.blake2b(text.encode(), digest_size=8).hexdigest())

    def indexes(self, files: Sequence[File]) -> list[Index]:
        """Load the index of each file, and build those that are missing."""
        from tqdm.auto import tqdm

        if len(files) <= _FEW_FILES and not any(is_url(file.location) for file in files):
            versions = list(map(_version, files))
        else:
            with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
                versions = list(pool.map(_version, files))
        found = list(map(self._load, files, versions))
        missing = [number for number, index in enumerate(found) if index is None]
        # Ranks that start together go in different orders, so each finds most of the work done.
        secrets.SystemRandom().shuffle(missing)
        total = sum(versions[number][0] for number in missing)
        bar_class = type("Bar", (tqdm,), {"monitor_interval": 0})  # or it leaves a thread behind
        options = {"unit": "B", "unit_scale": True, "delay": _QUIET_SECONDS, "disable": not missing}
        with bar_class(desc="indexing", total=total, **options) as bar:
            for number in missing:
                file, version, done = files[number], versions[number], bar.n
                found[number] = self._load(file, version) or self._build(file, version, bar.update)
                bar.update(done + version[0] - bar.n)
        return [index for index in found if index is not None]

    def _load(self, file: File, version: Version) -> Index | None:
        if version[1] is None:  # the server would not tell us of a change
            return None
        try:
            with open(self._path(file), "rb") as stream:
                header = dict(json.loads(stream.readline(_MOST_HEADER_BYTES)))
                if (header.get("aiodata index"), header.get("of")) != (_FORMAT, version):
                    return None
                if os.fstat(stream.fileno()).st_size - stream.tell() > 8 * (version[0] + EXTRA) + 4:
                    return None  # It has more records than the file has bytes.
                body = memoryview(stream.read())
            numbers = np.frombuffer(body[:-4], "<i8")
            met_limit = header.get("max_record_bytes", math.inf) <= self.max_record_bytes
        except (OSError, ValueError, TypeError, RecursionError):
            return None
        if len(numbers) < EXTRA or body[-4:] != _checksum(body[:-4]):
            return None
        spans = np.diff(numbers[1:])  # of the records, with what lies between them
        if numbers[1] < 0 or numbers[-1] != version[0] or spans.min(initial=1) < 1:
            return None
        if not met_limit and spans.max(initial=0) > self.max_record_bytes:
            return None
        if "content" not in header and not is_url(file.location):
            return None
        return Index(version, numbers, header.get("content"))

    def _build(self, file: File, version: Version, advance: Callable[[int], object]) -> Index:
        require(file.has_ranges(), f"the server of {file.path} does not serve ranges: download it")
        with file.open() as stream:
            head = stream.read(_HEAD_BYTES)
        refuse_compressed(file, compression_by_content(head))
        numbers, reached = bytearray(zlib.crc32(head).to_bytes(8, "little")), 0
        for found in self.format.index(file):
            starts = np.asarray(found, "<i8")
            numbers += starts.tobytes()
            advance((last := int(starts.max(initial=reached))) - reached)
            reached = last
        numbers += version[0].to_bytes(8, "little")
        content = None if is_url(file.location) else content_checksum(file)
        if _version(file)[:2] != version[:2]:
            raise DataLossError("the file changed while it was indexed", file.path)
        header = {"aiodata index": _FORMAT, "of": version, "content": content}
        line = json.dumps({**header, "max_record_bytes": self.max_record_bytes}) + "\n"
        try:
            with File(self._path(file), None).create() as stored:  # which appears whole
                stored.writelines([line.encode(), numbers, _checksum(numbers)])
        except OSError as error:
            problem = f"cannot keep indexes in {self.folder} ({error.strerror})"
            warnings.warn(f"{problem}: pass another index_dir", RuntimeWarning, stacklevel=4)
        return Index(version, np.frombuffer(numbers, "<i8"), content)

    def _path(self, file: File) -> str:
        location = file.location if is_url(file.location) else os.path.realpath(file.location)
        name = hashlib.blake2b(os.fsencode(location), digest_size=16).hexdigest()
        return os.path.join(self.folder, f"{name}.{self.name}.index")


def content_checksum(file: File) -> int:
    checksum = 0
    with file.open() as stream:
        while piece := stream.read(1 << 20):
            checksum = zlib.crc32(piece, checksum)
    return checksum


def default_folder() -> str:
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return os.path.join(cache, "aiodata", "indexes")


def refuse_compressed(file: File, method: str | None = None) -> None:
    method = method or compression_by_suffix(file.path)
    require(
        not method,
        f"{file.path} is compressed with {method}, so it can be read only from its start: "
        "decompress it, or read it with its reader and shuffle",
    )


def _version(file: File) -> Version:
    stamp = file.stamp()
    require(stamp and stamp[0] is not None, f"{file.path} is not a regular file of a known size")
    assert stamp is not None
    if is_url(file.location):
        return stamp
    status = os.stat(file.location)  # `cp -p` keeps the first of these times, but not the second
    return [status.st_size, status.st_mtime_ns, status.st_ctime_ns, stamp[1]]


def _checksum(body: bytearray | memoryview) -> bytes:
    return zlib.crc32(body).to_bytes(4, "little")
