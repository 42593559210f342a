"""Finding the tokens in a file: their dtype, their start and their number."""

import io
import math
import os
import re
import struct
import zlib
from dataclasses import replace
from tokenize import TokenError
from typing import Any, NamedTuple

import numpy as np

from aiodata._checks import require
from aiodata._io.compression import compression_by_content
from aiodata._io.download import Download, Stamp
from aiodata._io.file import File
from aiodata._io.urls import is_url, without_query
from aiodata.errors import DataLossError, InvalidArgumentError

_HEAD_BYTES = 1 << 14
_RAW_NAME = re.compile(r"\.(bin|npy)$", re.IGNORECASE)  # OLMo's `.npy` files have no header
_LOWEST, _HIGHEST = -100, 1 << 24  # PyTorch's label to ignore, and far past any vocabulary

# Megatron's index: a magic word, a version, a code for the dtype, and the numbers of sequences and
# of documents. Then come each sequence's int32 length and int64 offset, and an int64 a document.
_MEGATRON = struct.Struct("<9sQBQQ")
_MEGATRON_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}
# llm.c and modded-nanogpt start with 256 int32s: a magic number, a version and the count of tokens.
_LLM_C_DTYPES = {struct.pack("<ii", 20240520, 1): "<u2", struct.pack("<ii", 20240801, 7): "<u4"}


class Tokens(NamedTuple):
    dtype: np.dtype[Any]
    offset: int
    length: int
    checksum: int = 0  # of the file's start


def version_of(file: File) -> Stamp:
    """The size, and the time of the last write or what stands for it at a URL."""
    if not is_url(file.location):
        status = os.stat(file.location)
        return [status.st_size, status.st_mtime_ns]
    download = Download()
    has_ranges = replace(file, download=download).has_ranges()
    require(has_ranges, f"the server of {file.path} does not serve ranges: download it")
    assert download.stamp is not None
    return download.stamp


def find_tokens(file: File, version: Stamp, dtype: np.dtype[Any] | None) -> Tokens:
    """The content tells the format. `dtype` must agree with what a file says of itself."""
    size = version[0]
    head = _read(file, version, _HEAD_BYTES, 0)
    if _ends_in_magic(file, head):
        problem = f"the file is truncated: it has {size} bytes, too few for its header"
        raise DataLossError(problem, file.path, size)
    if head.startswith(np.lib.format.MAGIC_PREFIX):
        tokens = _in_npy(file, head)
    elif stored := _LLM_C_DTYPES.get(head[:8]):
        tokens = Tokens(np.dtype(stored), 1024, int.from_bytes(head[8:12], "little"))
    else:
        require(_RAW_NAME.search(file.path), f"{file.path} is no .npy or .bin file of tokens")
        tokens = _in_megatron(file) or _in_raw(file, head, size, dtype)
    require(
        dtype is None or dtype.name == tokens.dtype.name,
        f"{file.path} holds {tokens.dtype.name}, and not {dtype}: leave dtype out",
    )
    if (expected := tokens.offset + tokens.length * tokens.dtype.itemsize) != size:
        cause = "is truncated" if size < expected else "has bytes after its tokens"
        problem = f"{tokens.length} tokens of {tokens.dtype.name} need {expected} bytes, not {size}"
        raise DataLossError(f"the file {cause}: {problem}", file.path, min(size, expected))
    return tokens._replace(checksum=zlib.crc32(head))


def beside(path: str, suffix: str) -> str:
    name = without_query(path)
    return name.rpartition(".")[0] + suffix + path.removeprefix(name)


def _ends_in_magic(file: File, head: bytes) -> bool:
    """Whether it was cut so early that it would pass for raw tokens. An empty .bin may be those."""
    magics = [np.lib.format.MAGIC_PREFIX, *_LLM_C_DTYPES]
    is_cut = any(magic.startswith(head) and magic != head for magic in magics)
    return is_cut and (bool(head) or file.path.lower().endswith(".npy"))


def _in_npy(file: File, head: bytes) -> Tokens:
    stream, npy = io.BytesIO(head), np.lib.format
    try:
        is_first = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
        shape, is_by_column, dtype = read_header(stream)
    except (ValueError, SyntaxError, TokenError) as error:
        raise DataLossError(f"the header is damaged ({error})", file.path, 0) from None
    require(dtype.kind in "iu", f"{file.path} holds {dtype}, but tokens are integers")
    require(
        not is_by_column or sum(length > 1 for length in shape) < 2,
        f"{file.path} is stored by column: save np.ascontiguousarray of it",
    )
    return Tokens(dtype, stream.tell(), math.prod(shape))


def _in_megatron(file: File) -> Tokens | None:
    index = replace(file, location=beside(file.location, ".idx"))
    try:
        version = version_of(index)
    except Exception as error:
        # To those who may not list a bucket, S3 says 403 for a name that is absent.
        if isinstance(error, FileNotFoundError) or (is_url(index.location) and _is_403(error)):
            return None
        raise
    header = _read(index, version, _MEGATRON.size, 0).ljust(_MEGATRON.size, b"\0")
    magic, format, code, sequences, documents = _MEGATRON.unpack(header)
    if (magic, format) != (b"MMIDIDX\0\0", 1):
        raise DataLossError("this is no index of Megatron's mmap format", index.path, 0)
    require(code in _MEGATRON_DTYPES, f"{index.path} has dtype code {code}, which is no integer's")
    # A multimodal index has one more byte for each sequence.
    if version[0] - _MEGATRON.size - 12 * sequences - 8 * documents not in (0, sequences):
        raise DataLossError("the index is truncated or damaged", index.path)
    dtype = np.dtype(_MEGATRON_DTYPES[code])
    if not sequences:
        return Tokens(dtype, 0, 0)
    [length] = struct.unpack("<i", _read(index, version, 4, _MEGATRON.size + 4 * sequences - 4))
    [start] = struct.unpack("<q", _read(index, version, 8, _MEGATRON.size + 12 * sequences - 8))
    return Tokens(dtype, 0, start // dtype.itemsize + length)


def _is_403(error: Exception) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) == 403


def _in_raw(file: File, head: bytes, size: int, dtype: np.dtype[Any] | None) -> Tokens:
    method = compression_by_content(head)
    require(not method, f"{file.path} is compressed with {method}: decompress it")
    if dtype is None:
        raise InvalidArgumentError(
            f"{file.path} has no header and no .idx file: pass its dtype, such as dtype='uint16'"
        )
    tokens = np.frombuffer(head, dtype, len(head) // dtype.itemsize)
    low, high = int(tokens.min(initial=0)), int(tokens.max(initial=0))
    require(
        low >= _LOWEST and high < _HIGHEST,
        f"as {dtype}, {file.path} has tokens from {low} to {high}, which no vocabulary has: "
        "pass a narrower or unsigned dtype",
    )
    # Read as a narrower dtype, each token is followed by its own upper half, which is near zero.
    require(
        len(tokens) < 64 or np.median(tokens[::2]) <= max(8, 4 * int(tokens[1::2].max())),
        f"as {dtype}, every other token of {file.path} is near zero: pass a wider dtype",
    )
    return Tokens(dtype, 0, -(-size // dtype.itemsize))


def _read(file: File, version: Stamp, size: int, offset: int) -> bytes:
    size = min(size, version[0] - offset)
    if is_url(file.location):
        return replace(file, download=Download(version)).read_at(size, offset)
    with file.open(offset) as stream:
        return stream.read(size)
