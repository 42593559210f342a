"""The formats that store one element after another: TFRecord, JSON Lines and tar."""

import json
import math
import re
import tarfile
import time
from collections.abc import Callable, Iterator, Mapping
from typing import IO, Any

import numpy as np

from aiodata._elements.columns import Items
from aiodata._elements.nulls import is_null
from aiodata._formats.tar import key_and_extension
from aiodata._formats.tfrecord import frame
from aiodata.errors import InvalidArgumentError

Encode = Callable[[Any], bytes]

_BYTES = (bytes, bytearray, memoryview)
# No drive letter, no leading slash and no "..". A dot in the last part would start the extension.
_KEY = re.compile(r"(?![A-Za-z]:)(?:(?!\.\./)[^/\\\0]+/)*[^/\\.\0]+")
_EXTENSION = re.compile(r"[^/\\\0]+")


class Misfit(Exception):
    """An element cannot be stored. The message goes on from "element 7"."""

    def of_element(self, number: int) -> InvalidArgumentError:
        return InvalidArgumentError(f"element {number} {self}")


class RecordEncoder:
    """Writes one file. `size` counts its bytes before compression."""

    schema: str | None = None

    def __init__(self, stream: IO[bytes], encode: Encode, ending: bytes = b"") -> None:
        self.size = 0
        self._stream, self._encode, self._ending = stream, encode, ending

    def write(self, items: Items, first: int, limit: float) -> int:
        """Write elements, numbered from `first`, until `size` reaches `limit`. Count them."""
        count = 0
        for data in encoded(self._encode, items, first):
            self._stream.write(data)
            self.size, count = self.size + len(data), count + 1
            if self.size >= limit:
                break
        return count

    def finish(self) -> None:
        self._stream.write(self._ending)


def encoded(encode: Encode, items: Items, first: int) -> Iterator[bytes]:
    for number, element in enumerate(items, first):
        try:
            yield encode(element)
        except Misfit as misfit:
            raise misfit.of_element(number) from None


def tfrecord(record: Any) -> bytes:
    if not isinstance(record, _BYTES):
        raise Misfit(
            f"is of type {type(record).__name__}, but a TFRecord file holds bytes: "
            "map(encode_example) turns a dict into bytes"
        )
    return frame(bytes(record))


def json_line(value: Any) -> bytes:
    try:
        text = _JSON.encode(value)
        if "NaN" in text:
            text = _JSON.encode(_with_nulls(value))
        # UTF-8 cannot hold half of a surrogate pair. Python's escape for one is JSON's too.
        return text.encode(errors="backslashreplace") + b"\n"
    except (TypeError, ValueError) as error:
        columns = value.items() if isinstance(value, dict) else ()
        where = next((f" in column {name!r}" for name, part in columns if not _is_json(part)), "")
        raise Misfit(f"is not JSON{where}: {error}") from None


def _with_nulls(value: Any) -> Any:
    """The value with `None` for each NaN that a reader gave for a null."""
    if isinstance(value, float):
        return None if math.isnan(value) and is_null(np.float64(value)) else value
    if isinstance(value, dict):
        return {key: _with_nulls(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_with_nulls, value))
    return _with_nulls(_plain(value)) if hasattr(value, "__array__") else value


def _is_json(value: Any) -> bool:
    try:
        _JSON.encode(value)
    except (TypeError, ValueError):
        return False
    return True


def _plain(value: Any) -> Any:
    # Numpy would give a time in nanoseconds as a bare integer.
    if not hasattr(value, "__array__") or np.asarray(value).dtype.kind in "mM":
        raise TypeError(f"convert the {type(value).__name__} to text, numbers, lists or dicts")
    return np.asanyarray(value).tolist()


_JSON = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=_plain)


class TarSamples:
    """Encodes the samples of one archive, so that a reader finds the same keys and extensions."""

    ending = bytes(2 * tarfile.BLOCKSIZE)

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
        self._last_key = key
        return b"".join(_member(key, *field) for field in sample.items() if field[0] != "__key__")


def _member(key: str, extension: Any, content: Any) -> bytes:
    if extension != str(extension).lower() or not _EXTENSION.fullmatch(extension):
        raise Misfit(f"has the field {extension!r}, which is not a file extension in lower case")
    if not isinstance(content, (str, *_BYTES)):
        raise Misfit(f"must have bytes or text in {extension!r}, not {type(content).__name__}")
    member = tarfile.TarInfo(f"{key}.{extension}")
    if key_and_extension(member.name) != (key, extension):
        raise Misfit(f"would be stored as {member.name!r}, which readers skip as metadata")
    try:
        data = content.encode() if isinstance(content, str) else bytes(content)
        member.size, member.mtime = len(data), int(time.time())
        return member.tobuf() + data + bytes(-len(data) % tarfile.BLOCKSIZE)
    except UnicodeError as error:
        raise Misfit(f"cannot be stored as {member.name!r}: {error}") from None
