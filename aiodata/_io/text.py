"""Text files as UTF-8, whatever they are stored in. Offsets count the bytes of that UTF-8."""

import codecs
from collections.abc import Iterator
from contextlib import contextmanager

from aiodata._io.buffer import ReadBuffer
from aiodata._io.file import File
from aiodata._io.pieces import Pieces, drop_bytes, read_pieces
from aiodata.errors import DataLossError, InvalidArgumentError

_ENCODING_ADVICE = "pass the file's encoding, such as encoding='cp1252' or encoding='utf-16'"


def check_encoding(encoding: str) -> None:
    try:
        "".encode(encoding)
        codecs.getincrementaldecoder(encoding)
    except (LookupError, TypeError):
        raise InvalidArgumentError(
            f"encoding must name a text encoding, not {encoding!r}"
        ) from None


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


def undecodable(error: UnicodeError) -> str:
    if isinstance(error, UnicodeDecodeError):
        byte = error.object[error.start]
        return f"byte 0x{byte:02x} is not valid {error.encoding}: {_ENCODING_ADVICE}"
    return f"{error}: {_ENCODING_ADVICE}"


def excerpt(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


@contextmanager
def open_text(file: File, encoding: str, offset: int, block_bytes: int) -> Iterator[ReadBuffer]:
    """Read from `offset`, past a byte order mark. UTF-8 files are passed on unchecked."""
    with file.open(offset if is_utf8(encoding) else 0) as stream:
        if offset == 0:
            file.refuse_compressed(stream.peek())
        pieces = read_pieces(stream, block_bytes)
        if not is_utf8(encoding):
            pieces = drop_bytes(_as_utf8(pieces, encoding, file.path), offset)
        buffer = ReadBuffer(pieces, offset, block_bytes)
        if offset == 0:
            buffer.fill_to(4)
            if buffer.data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                message = "the file has a byte order mark that is not UTF-8's"
                raise DataLossError(f"{message}: pass encoding='utf-16' or 'utf-32'", file.path, 0)
            # UTF-16 with no byte order mark can be valid UTF-8, and would pass for text.
            if buffer.data[:2].count(0) == buffer.data[2:4].count(0) == 1:
                message = "every other byte is zero: pass encoding='utf-16-le' or 'utf-16-be'"
                raise DataLossError(message, file.path, 0)
            if buffer.data.startswith(codecs.BOM_UTF8):
                buffer.take(len(codecs.BOM_UTF8))
        yield buffer


def _as_utf8(pieces: Pieces, encoding: str, path: str) -> Pieces:
    decoder = codecs.getincrementaldecoder(encoding)()
    offset = 0
    try:
        for piece in pieces:
            state = decoder.getstate()
            try:
                yield decoder.decode(piece).encode()
                offset += len(piece)
            except UnicodeError:
                # Go over it again up to the bad byte, so that the text before it is not lost.
                decoder.setstate(state)
                for index in range(len(piece)):
                    yield decoder.decode(piece[index : index + 1]).encode()
                    offset += 1
                raise
        yield decoder.decode(b"", final=True).encode()
    except UnicodeError as error:
        raise DataLossError(undecodable(error), path, offset) from None
