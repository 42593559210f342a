"""Streaming gzip, zlib, zstd, bz2 and xz."""

from __future__ import annotations

import importlib
import io
import re
import sys
import zlib
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from aiodata._checks import check_choice, import_extra
from aiodata._io.pieces import Pieces, read_pieces
from aiodata.errors import DataLossError

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_SUFFIX = re.compile(r"\.(\w+?)(?:-\d+-of-\d+)?$")
_BY_SUFFIX = {
    "gz": "gzip",
    "gzip": "gzip",
    "tgz": "gzip",
    "zlib": "zlib",
    "zz": "zlib",
    "zst": "zstd",
    "zstd": "zstd",
    "tzst": "zstd",
    "bz2": "bz2",
    "tbz2": "bz2",
    "xz": "xz",
    "txz": "xz",
}
_MAGIC = {
    "gzip": (b"\x1f\x8b\x08",),
    "zlib": (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda"),
    "zstd": (b"\x28\xb5\x2f\xfd",),
    "bz2": tuple(b"BZh%d1AY&SY" % level for level in range(1, 10)),
    "xz": (b"\xfd7zXZ\0",),
}
_WINDOW_BITS = {"gzip": 16 + zlib.MAX_WBITS, "zlib": zlib.MAX_WBITS}
_INPUT_BYTES = 1 << 17
_INFLATED_BYTES = 1 << 17
_ZSTD_WINDOW_LOG = 31  # as written by `zstd --long=31`


def check_compression(value: object) -> str | None:
    """Return "auto", None or the name of a method. TensorFlow's spellings are accepted too."""
    name = (value.lower() or None) if isinstance(value, str) else value
    check_choice("compression", name, "auto", None, *_MAGIC)
    return None if name is None else str(name)


def compression_by_suffix(name: str) -> str | None:
    suffix = _SUFFIX.search(name.lower())
    return _BY_SUFFIX.get(suffix[1]) if suffix else None


def compression_by_content(head: bytes) -> str | None:
    """Name the compression that a file with these first bytes has, for an error message."""
    name = next((name for name, magic in _MAGIC.items() if head.startswith(magic)), None)
    if name == "zlib":  # Two bytes are too few to go by: "x^" may well start a text.
        inflater = zlib.decompressobj()
        try:
            inflater.decompress(head[:4096])
        except zlib.error:
            return None
        return name if inflater.eof or len(head) >= 4096 else None
    return name


def decompress(stored: io.BufferedIOBase, compression: str, path: str) -> Pieces:
    """Yield the content of `stored`, which may be several compressed members end to end."""
    member = None
    offset = 0
    for data in read_pieces(stored, _INPUT_BYTES):
        # Block devices and tapes pad a file with zeros after its last member.
        while data := data if member else data.lstrip(b"\0" if offset else b""):
            member = member or _new_member(compression)
            try:
                for piece in member.feed(data):
                    offset += len(piece)
                    yield piece
            except member.error as error:
                message = f"the {compression} data is damaged ({error})"
                if offset == 0:
                    message += "; if it is not compressed that way, pass the right compression="
                raise DataLossError(message, path, offset) from None
            data = b""
            if member.state.eof:
                data, member = member.state.unused_data, None
    if member:
        raise DataLossError(f"the {compression} data is truncated", path, offset)


def _new_member(compression: str) -> _DeflateMember | _Member:
    return _DeflateMember(compression) if compression in _WINDOW_BITS else _Member(compression)


class _DeflateMember:
    """`gzip.GzipFile` would drop the good bytes just before damage, and reads no zlib."""

    error = zlib.error

    def __init__(self, compression: str) -> None:
        self.state = zlib.decompressobj(_WINDOW_BITS[compression])

    def feed(self, data: bytes) -> Pieces:
        while not self.state.eof:
            before = self.state.copy()
            try:
                piece = self.state.decompress(data, _INFLATED_BYTES)
            except zlib.error:
                # The failed call dropped its output. Go over it again, up to the damage.
                with suppress(zlib.error):
                    yield from (before.decompress(data[i : i + 1]) for i in range(len(data)))
                raise
            yield piece
            data = self.state.unconsumed_tail
            if not data and len(piece) < _INFLATED_BYTES:
                return


class _Member:
    def __init__(self, compression: str) -> None:
        module = _module(compression)
        if compression == "zstd":
            options = {module.DecompressionParameter.window_log_max: _ZSTD_WINDOW_LOG}
            self.state, self.error = module.ZstdDecompressor(options=options), module.ZstdError
        elif compression == "bz2":
            self.state, self.error = module.BZ2Decompressor(), OSError
        else:
            self.state, self.error = module.LZMADecompressor(), module.LZMAError

    def feed(self, data: bytes) -> Pieces:
        yield self.state.decompress(data, _INFLATED_BYTES)
        while not (self.state.eof or self.state.needs_input):
            yield self.state.decompress(b"", _INFLATED_BYTES)


def _module(compression: str) -> Any:
    """Imported late, since Python can be built without them."""
    if compression == "zstd" and sys.version_info < (3, 14):
        return import_extra("backports.zstd", "zstd compression", "backports.zstd")
    names = {"bz2": "bz2", "xz": "lzma", "zstd": "compression.zstd"}
    return importlib.import_module(names[compression])


class _CompressingWriter(io.RawIOBase):
    """Compresses into `stored`, which it leaves open. Closing writes the end of the data."""

    def __init__(self, stored: BinaryIO, compressor: Any) -> None:
        self._stored = stored
        self._compressor = compressor

    def writable(self) -> bool:
        return True

    def write(self, data: ReadableBuffer) -> int:
        self._stored.write(self._compressor.compress(data))
        return memoryview(data).nbytes

    def close(self) -> None:
        if not self.closed:
            super().close()
            self._stored.write(self._compressor.flush())


def compressing(stored: BinaryIO, compression: str) -> BinaryIO:
    if compression == "zstd":
        zstd = _module(compression)
        compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.checksum_flag: 1})
    elif compression == "bz2":
        compressor = _module(compression).BZ2Compressor()
    elif compression == "xz":
        compressor = _module(compression).LZMACompressor()
    else:
        compressor = zlib.compressobj(wbits=_WINDOW_BITS[compression])
    return io.BufferedWriter(_CompressingWriter(stored, compressor), 1 << 17)
