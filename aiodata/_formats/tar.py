"""WebDataset: a tar archive in which neighbouring files of one name make a sample."""

import io
import re
import tarfile
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Set
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain, groupby, islice
from typing import IO, Any, Self

from numpy.typing import ArrayLike

from aiodata._checks import check_integer
from aiodata._formats.blocks import Found, in_blocks
from aiodata._formats.format import Block, Format, Misfit, Place
from aiodata._io.file import File
from aiodata._io.pieces import read_pieces
from aiodata.errors import AiodataError, DataLossError

_KEY_AND_EXTENSION = re.compile(r"((?:.*/)?[^/.]+)\.([^/]+)")
_METADATA = re.compile(r"(\./)?__[^/]*__(/|$)")
# No drive letter, no leading slash and no "..". A dot in the last part would start the extension.
_KEY = re.compile(r"(?![A-Za-z]:)(?:(?!\.\./)[^/\\\0]+/)*[^/\\.\0]+")
_EXTENSION = re.compile(r"[^/\\\0]+")
_WATCHED_KEYS = 100_000  # All keys would fill memory.
_HEADER_BYTES = 1 << 17  # for one member, with its long name, attributes and map of holes
_LARGEST_FILE = 1 << 44  # Some filesystems refuse to seek further.


@dataclass(frozen=True)
class Tar(Format):
    """Gives `{"__key__": "a/1", "jpg": ..., "seg.png": ...}` for a/1.jpg and a/1.seg.png.

    Hidden files, files with no extension and metadata such as `__meta__/` belong to no sample.
    """

    free = ("max_record_bytes", "block_bytes")
    suffixes = ("tar",)
    ending = bytes(2 * tarfile.BLOCKSIZE)

    max_record_bytes: int = 1 << 30
    block_bytes: int = 1 << 20

    def __post_init__(self) -> None:
        check_integer("max_record_bytes", self.max_record_bytes, minimum=1)
        check_integer("block_bytes", self.block_bytes, minimum=1)

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        samples = self._samples(file, start.offset)
        # Parts and single records come from an index, whose making has checked the whole archive.
        if file.can_be_scanned:
            samples = _surely_whole(samples, file)
        return in_blocks(samples, start, self.block_bytes)

    def index(self, file: File) -> Iterator[ArrayLike]:
        return ([sample.offset] for sample in self._samples(file, 0))

    def decode(self, data: bytes, path: str, offset: int) -> Any:
        try:  # `tarfile` takes its offsets from the stream, which here starts at the sample
            return Format.decode(replace(self, max_record_bytes=len(data)), data, path, 0)
        except DataLossError as error:
            raise DataLossError("a sample's headers are damaged", path, offset) from error

    def encoder(self) -> Callable[[Any], bytes]:
        return _Encoder()

    def _samples(self, file: File, offset: int) -> Generator[Found, None, None]:
        sample: dict[str, Any] = {}
        size, keys = 0, _Keys()
        with file.open(offset) as stream:
            if not stream.peek():
                return
            if offset == 0:
                file.refuse_compressed(stream.peek())
            try:
                archive = _Archive(stream)
                for member, key, extension in _sample_files(archive):
                    if key != sample.get("__key__"):
                        if sample:
                            keys.add(sample["__key__"], sample.keys() - {"__key__"})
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
                    keys.add(sample["__key__"], sample.keys() - {"__key__"})
                    yield Found(offset, size, sample)
                offset = stream.tell()
                _check_padding(stream)
            except tarfile.TarError as error:
                raise DataLossError(str(error), file.path, offset) from None


def _surely_whole(
    samples: Generator[Found, None, None], file: File
) -> Generator[Found, None, None]:
    """Before the first sample that looks like a half, look for halves in the headers ahead."""
    with closing(samples):
        usual: Set[str] = frozenset()
        for found in samples:
            _, _, sample = found
            if len(sample) == 2 or not sample.keys() >= usual:
                _refuse_scattered(file, found.offset)
                yield found
                break
            usual = frozenset(sample)
            yield found
        yield from samples


def _refuse_scattered(file: File, offset: int) -> None:
    """Other damage is left to the reader, which gives the good samples before it."""
    keys = _Keys()
    with suppress(tarfile.TarError, DataLossError), file.open(offset) as stream:
        for key, files in groupby(_sample_files(_Archive(stream)), lambda found: found[1]):
            members, _, extensions = zip(*files, strict=True)
            offset = members[0].offset
            keys.add(key, set(extensions))
    if keys.complaint:
        raise DataLossError(keys.complaint, file.path, offset)


class _Keys:
    """Watches for a key to come again with other extensions, which makes two half samples."""

    def __init__(self) -> None:
        self._extensions: dict[int, frozenset[str]] = {}  # by the hash of the key
        self._last: frozenset[str] = frozenset()  # shared by neighbours, to save memory
        self.complaint = ""

    def add(self, key: str, own: set[str]) -> None:
        if own.isdisjoint(self._extensions.get(hash(key), own)):
            self.complaint = (
                f"the files of {key!r} are not next to each other, so they make no whole sample: "
                "make the archive again, with tar --sort=name"
            )
            raise tarfile.ReadError(self.complaint)
        if len(self._extensions) < _WATCHED_KEYS:
            self._last = self._last if own == self._last else frozenset(own)
            self._extensions[hash(key)] = self._last


def next_sample(data: bytes, at: int) -> int | None:
    """Where format 2 cut these bytes, which have a block at `at`. It might be an inner archive."""
    stream = io.BytesIO(data)
    while at < len(data):
        stream.seek(at)
        with suppress(tarfile.TarError):  # not a header, or the end of `data`
            archive = _Archive(stream)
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
        except AiodataError:
            raise
        except (tarfile.HeaderError, ValueError, IndexError, RecursionError) as error:
            raise tarfile.ReadError(f"truncated, damaged or not a tar archive ({error})") from None


class _Rationed:
    """Stands for the stream while headers are read, since `tarfile` reads whatever they ask for."""

    def __init__(self, stream: IO[bytes]) -> None:
        self.seek, self.tell, self._read = stream.seek, stream.tell, stream.read
        self.left = _HEADER_BYTES

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.left:
            raise tarfile.ReadError(f"a member's headers are not within {_HEADER_BYTES} bytes")
        self.left -= size
        return self._read(size)


class _Archive(tarfile.TarFile):
    """Trusts no size in a header, and keeps no member."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream, self._headers = stream, _Rationed(stream)
        super().__init__(fileobj=stream, tarinfo=_StrictMember)

    def next(self) -> tarfile.TarInfo | None:
        self.fileobj, self._headers.left = self._headers, _HEADER_BYTES  # type: ignore[assignment]
        member = super().next()
        self.fileobj = self._stream
        self.members.clear()  # type: ignore[attr-defined]
        if member is None:
            return None
        if self.pax_headers and sum(map(len, chain(*self.pax_headers.items()))) > _HEADER_BYTES:
            raise tarfile.ReadError(f"the global headers are not within {_HEADER_BYTES} bytes")
        # Of the runs of a sparse file, GNU tar leaves those that it does not use at (0, 0).
        runs: list[tuple[int, int]] = member.sparse or []  # type: ignore[assignment]
        edges = [0, *(at for start, size in runs if size for at in (start, start + size))]
        edges += [member.size, _LARGEST_FILE]
        if edges != sorted(edges) or not member.offset_data <= self.offset <= _LARGEST_FILE:
            raise tarfile.ReadError(f"the size of {member.name:.200} is damaged")
        return member


def _sample_files(archive: tarfile.TarFile) -> Iterator[tuple[tarfile.TarInfo, str, str]]:
    while member := archive.next():
        if not member.isdir() and (name := _key_and_extension(member.name)):
            yield member, *name


def _key_and_extension(name: str) -> tuple[str, str] | None:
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


class _Encoder:
    """Encodes the samples of one archive, so that a reader finds the same keys and extensions."""

    def __init__(self) -> None:
        self._last_key: str | None = None

    def __call__(self, sample: Any) -> bytes:
        if not isinstance(sample, Mapping) or "__key__" not in sample or len(sample) < 2:
            raise Misfit(f'must be like {{"__key__": "a", "jpg": b"..."}}, not {sample!r:.80}')
        key = sample["__key__"]
        if not isinstance(key, str) or not _KEY.fullmatch(key):
            raise Misfit(
                f'has the key {key!r:.80}, but a key must be a relative name such as "cats/7", '
                'with no ".." in it and no dot after its last slash'
            )
        if key == self._last_key:
            raise Misfit(f"has the key {key!r} of the one before it, so the two would read as one")
        data = b"".join(_member(key, *field) for field in sample.items() if field[0] != "__key__")
        self._last_key = key
        return data


def _member(key: str, extension: Any, content: Any) -> bytes:
    if extension != str(extension).lower() or not _EXTENSION.fullmatch(extension):
        raise Misfit(f"has the field {extension!r}, which is not a file extension in lower case")
    if not isinstance(content, str | bytes | bytearray | memoryview):
        raise Misfit(f"must have bytes or text in {extension!r}, not {type(content).__name__}")
    member = tarfile.TarInfo(f"{key}.{extension}")
    if _key_and_extension(member.name) != (key, extension):
        raise Misfit(f"would be stored as {member.name!r}, which readers skip as metadata")
    try:
        data = content.encode() if isinstance(content, str) else bytes(content)
        member.size, member.mtime = len(data), int(time.time())
        return member.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    except UnicodeError as error:
        raise Misfit(f"cannot be stored as {member.name!r}: {error}") from None
