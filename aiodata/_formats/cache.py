"""Cache files: TFRecord framing around a header, blocks of elements and a footer.

The header is JSON. A block is two 8-byte numbers (its elements, the length of its JSON), the JSON
and then the bytes that the JSON points into. The footer is the count of all elements and an id.
"""

import json
import os
import struct
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from aiodata._elements.columns import Columns, Items
from aiodata._elements.encoding import decode, encode
from aiodata._formats.format import Place
from aiodata._formats.tfrecord import TFRecord, frame
from aiodata._io.file import File
from aiodata.errors import DataLossError

FORMAT = 3

_MAGIC = b"aiodata cache\n"
_PAIR = struct.Struct("<QQ")
_FOOTER_BYTES = len(frame(_PAIR.pack(0, 0)))
_CODEC = TFRecord(max_record_bytes=1 << 40)


class Contents(NamedTuple):
    size: int
    fill: int  # tells one order of the elements from another
    plan: list[Any]  # the fingerprint of what filled it
    format: int
    identity: str | None  # of that plan with its functions, from format 3 on


def header(plan: list[Any], identity: str) -> bytes:
    head = {"format": FORMAT, "plan": plan, "identity": identity}
    return _MAGIC + frame(json.dumps(head).encode())


def block(items: Items) -> bytes:
    data = bytearray()

    def store(value: bytes) -> list[int]:
        data.extend(value)
        return [len(data) - len(value), len(data)]

    content = {"columns": items.arrays} if isinstance(items, Columns) else {"rows": list(items)}
    text = json.dumps(encode(content, store), separators=(",", ":")).encode()
    return frame(b"".join([_PAIR.pack(len(items), len(text)), text, data]))


def footer(size: int, fill: int) -> bytes:
    return frame(_PAIR.pack(size, fill))


def inspect(path: str) -> Contents | None:
    """What the file holds, or `None` if there is no file."""
    if not os.path.exists(path):
        return None
    with open(path, "rb") as stream:
        if stream.read(len(_MAGIC)) != _MAGIC:
            raise DataLossError("this is not a cache file: choose another filename", path, 0)
    try:
        head = json.loads(_record_at(path, len(_MAGIC)))
        if head["format"] <= FORMAT:
            size, fill = _PAIR.unpack(_record_at(path, os.path.getsize(path) - _FOOTER_BYTES))
            return Contents(size, fill, head["plan"], head["format"], head.get("identity"))
    except (DataLossError, OSError, StopIteration, struct.error) as error:
        raise DataLossError("the cache is damaged or cut short: delete it", path) from error
    raise DataLossError(f"the cache has format {head['format']}, from a newer release", path)


def read(path: str, skip: int) -> Generator[Items, None, None]:
    """The elements after the first `skip`, in runs."""
    with closing(_CODEC.read(File(path, None), Place(len(_MAGIC)))) as blocks:
        records: Iterator[Any] = (record for found in blocks for record in found.records)
        next(records)
        for record in records:
            size, length = _PAIR.unpack_from(record)
            if len(record) > _PAIR.size and skip < size:
                yield _decode_block(record, size, length)[skip:]
            skip = max(0, skip - size)


def _decode_block(record: Any, size: int, length: int) -> Items:
    data = memoryview(record)[_PAIR.size + length :]
    tree = json.loads(record[_PAIR.size : _PAIR.size + length])
    content = decode(tree, lambda span: bytes(data[span[0] : span[1]]))
    return Columns(content["columns"], size) if "columns" in content else content["rows"]


def _record_at(path: str, offset: int) -> Any:
    with closing(_CODEC.read(File(path, None), Place(offset))) as blocks:
        return next(blocks).records[0]  # type: ignore[index]
