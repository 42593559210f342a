"""WebDataset: a tar archive in which neighbouring files of one name make a sample."""

import io
import re
import tarfile
import warnings
from collections.abc import Generator, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from itertools import groupby, islice
from typing import Any, Self

from aiodata._checks import check_integer
from aiodata._formats.blocks import Found, in_blocks
from aiodata._formats.codec import Block, Place
from aiodata._io.file import File
from aiodata._io.pieces import read_pieces
from aiodata.errors import DataLossError

_KEY_AND_EXTENSION = re.compile(r"((?:.*/)?[^/.]+)\.([^/]+)")
_METADATA = re.compile(r"(\./)?__[^/]*__(/|$)")
_WATCHED_KEYS = 1000


@dataclass(frozen=True)
class Tar:
    """Gives `{"__key__": "a/1", "jpg": ..., "seg.png": ...}` for a/1.jpg and a/1.seg.png.

    Hidden files, files with no extension and metadata such as `__meta__/` belong to no sample.
    """

    free = ("max_record_bytes", "block_bytes")

    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        check_integer("max_record_bytes", self.max_record_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        samples = _warn_if_scattered(self._samples(file, start.offset), file.path)
        return in_blocks(samples, start, self.block_bytes)

    def _samples(self, file: File, offset: int) -> Generator[Found, None, None]:
        sample: dict[str, Any] = {}
        size = 0
        with file.open(offset) as stream:
            if not stream.peek():
                return
            if offset == 0:
                file.refuse_compressed(stream.peek())
            try:
                archive = tarfile.TarFile(fileobj=stream, tarinfo=_StrictMember)
                for member, key, extension in _sample_files(archive):
                    if key != sample.get("__key__"):
                        if sample:
                            yield Found(offset, size, sample)
                        offset, size, sample = member.offset, 0, {"__key__": key}
                    size += member.size
                    if extension in sample:
                        raise tarfile.ReadError(f"{member.name} is in its sample twice")
                    if size > self.max_record_bytes:
                        limit = f"max_record_bytes={self.max_record_bytes}"
                        raise tarfile.ReadError(f"sample {key} is larger than {limit}")
                    sample[extension] = _content(archive, member)
                if sample:
                    yield Found(offset, size, sample)
                offset = stream.tell()
                _check_padding(stream)
            except tarfile.TarError as error:
                raise DataLossError(str(error), file.path, offset) from None


def _warn_if_scattered(
    samples: Generator[Found, None, None], path: str
) -> Generator[Found, None, None]:
    """Watch for the first keys to come again with other extensions. All keys would fill memory."""
    extensions: dict[str, set[str]] = {}
    with closing(samples):
        for found in samples:
            key, own = found.record["__key__"], found.record.keys() - {"__key__"}
            if own.isdisjoint(extensions.get(key, own)):
                warnings.warn(
                    f"{path}: the files of {key!r} are not next to each other, so they are read "
                    "as separate samples: make the archive again, with tar --sort=name",
                    stacklevel=2,
                )
                yield found
                break
            if len(extensions) < _WATCHED_KEYS:
                extensions[key] = own
            yield found
        yield from samples


def next_sample(data: bytes, at: int) -> int | None:
    """Where a sample is sure to start, in bytes from the middle of a file with a block at `at`."""
    stream = io.BytesIO(data)
    while at < len(data):
        stream.seek(at)
        with suppress(tarfile.TarError):  # not a header, or the end of `data`
            archive = tarfile.TarFile(fileobj=stream, tarinfo=_StrictMember)
            archive.next()  # Its whole name may be in an earlier header.
            samples = groupby(_sample_files(archive), lambda found: found[1])
            for _, files in islice(samples, 1, 2):  # the first may have begun earlier
                return next(files)[0].offset
        at = max(at + tarfile.BLOCKSIZE, stream.tell())
    return None


class _StrictMember(tarfile.TarInfo):
    """Raises on a damaged or missing header, which `tarfile` takes for the end of the archive."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Self:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"truncated, damaged or not a tar archive ({error})") from None


def _sample_files(archive: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, str, str]]:
    while member := archive.next():
        archive.members.clear()  # type: ignore[attr-defined]  # It would keep every header.
        if not member.isdir() and (name := key_and_extension(member.name)):
            yield member, *name


def key_and_extension(name: str) -> tuple[str, str] | None:
    """`None` for a file that belongs to no sample."""
    parts = _KEY_AND_EXTENSION.fullmatch(name)
    return (parts[1], parts[2].lower()) if parts and not _METADATA.match(name) else None


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    content = archive.extractfile(member) if member.isfile() else None
    if content is None:
        advice = "make the archive with tar --dereference --hard-dereference"
        raise tarfile.ReadError(f"{member.name} is not a regular file: {advice}")
    try:
        return content.read()
    except tarfile.ReadError:
        raise tarfile.ReadError(f"the archive is truncated in {member.name}") from None


def _check_padding(stream: io.BufferedReader) -> None:
    """Read to the end, which is also where compressed data has its checksum."""
    if any(piece.strip(b"\0") for piece in read_pieces(stream, 1 << 16)):
        raise tarfile.ReadError("data follows the end of the archive: it is damaged, or two joined")
