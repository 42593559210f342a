"""For each format: where the records of a file start, and how to decode one by itself."""

import codecs
import io
import tarfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.codec import Place
from aiodata._formats.lines import parse_json_line
from aiodata._formats.tar import Tar
from aiodata._formats.tfrecord import FRAMING, TFRecord, unframe
from aiodata._io.file import File
from aiodata.errors import DataLossError

Offsets = NDArray[np.int64]

_RUN_BYTES = 1 << 20
_UTF8_ADVICE = "IndexedFiles reads UTF-8, so convert the file, for example with iconv -t UTF-8"


class Layout(NamedTuple):
    """A record's bytes reach to the start of the next, so they include what is between the two."""

    suffixes: tuple[str, ...]
    starts: Callable[[File, int], Iterator[Offsets]]  # takes `max_record_bytes`
    decode: Callable[[bytes, str, int], Any]  # takes the path and the offset, for errors

    def records(
        self, read: Callable[[int, int], bytes], path: str, starts: Offsets, stops: Offsets
    ) -> list[Any]:
        """Read and decode each of these spans of a file. `read` takes a size and an offset."""
        records = []
        for start, stop in zip(starts.tolist(), stops.tolist(), strict=True):
            if len(data := read(stop - start, start)) != stop - start:
                raise DataLossError("the file ends inside a record", path, start)
            records.append(self.decode(data, path, start))
        return records


def _tfrecord_starts(file: File, limit: int) -> Iterator[Offsets]:
    for block in TFRecord(max_record_bytes=limit).read(file, Place()):
        sizes = np.fromiter(map(len, block.records), np.int64) + FRAMING
        yield block.start.offset + sizes.cumsum() - sizes


def _tar_starts(file: File, limit: int) -> Iterator[Offsets]:
    for block in Tar(max_record_bytes=limit, block_bytes=1).read(file, Place()):  # one sample each
        yield np.array([block.start.offset])


def _tar_sample(data: bytes, path: str, offset: int) -> Any:
    archive = _InMemory(path, None, data=data + bytes(2 * tarfile.BLOCKSIZE))  # with an end marker
    try:
        with closing(Tar(max_record_bytes=len(data)).read(archive, Place())) as blocks:
            return next(blocks).records[0]  # type: ignore[index]
    except (DataLossError, StopIteration) as error:
        raise DataLossError("a sample's headers are damaged", path, offset) from error


@dataclass(frozen=True)
class _InMemory(File):
    data: bytes = field(kw_only=True, repr=False)

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[io.BufferedReader]:
        yield io.BufferedReader(io.BytesIO(self.data[offset:]))


def _text_starts(file: File, limit: int) -> Iterator[Offsets]:
    for number, (offset, run) in enumerate(_runs_of_lines(file, limit)):
        # A CR within a line is data, unless the file has no other line ending.
        only_cr = number == 0 and b"\n" not in run
        yield offset + _line_bounds(run.replace(b"\r", b"\n") if only_cr else run)[:-1]


def _text_line(data: bytes, path: str, offset: int) -> str:
    try:
        return data.removesuffix(b"\n").removesuffix(b"\r").decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(error, path, offset) from None


def _json_starts(file: File, limit: int) -> Iterator[Offsets]:
    for offset, run in _runs_of_lines(file, limit):
        bounds = _line_bounds(run.replace(b"\r", b"\n"))
        first = np.frombuffer(run, np.uint8)[bounds[:-1]]
        filled = (first > ord(" ")) & (first < 0x80)
        for line in np.flatnonzero(~filled & (first != ord("\n"))):  # these may be blank
            filled[line] = bool(run[bounds[line] : bounds[line + 1]].decode().strip())
        yield offset + bounds[:-1][filled]


def _json_value(data: bytes, path: str, offset: int) -> object:
    line = data.partition(b"\n")[0].partition(b"\r")[0]
    return parse_json_line(_text_line(line, path, offset), path, offset)


def _runs_of_lines(file: File, limit: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines of valid UTF-8, with their offset."""
    with file.open() as stream:
        head = stream.peek()[:4]
        if head[:2].count(0) == head[2:].count(0) == 1:  # UTF-16 can pass for UTF-8
            raise DataLossError(f"every other byte is zero: {_UTF8_ADVICE}", file.path, 0)
        offset = len(stream.read(3)) if head.startswith(codecs.BOM_UTF8) else 0
        while run := stream.read(min(_RUN_BYTES, limit)) + stream.readline(limit + 1):
            last = run.rfind(b"\n", 0, -1) + 1
            if len(run) - run.endswith(b"\n") - last > limit:
                problem = f"a line is longer than max_record_bytes={limit}"
                raise DataLossError(problem, file.path, offset + last)
            try:
                run.decode()
            except UnicodeDecodeError as error:
                raise _not_utf8(error, file.path, offset) from None
            yield offset, run
            offset += len(run)


def _line_bounds(run: bytes) -> Offsets:
    """The start of each line, and the end of the last."""
    breaks = np.flatnonzero(np.frombuffer(run, np.uint8)[:-1] == ord("\n"))
    return np.concatenate([[0], breaks + 1, [len(run)]])


def _not_utf8(error: UnicodeDecodeError, path: str, offset: int) -> DataLossError:
    problem = f"byte 0x{error.object[error.start]:02x} is not valid UTF-8: {_UTF8_ADVICE}"
    return DataLossError(problem, path, offset + error.start)


LAYOUTS = {
    "tfrecord": Layout(("tfrecord", "tfrecords", "tfrec"), _tfrecord_starts, unframe),
    "tar": Layout(("tar",), _tar_starts, _tar_sample),
    "jsonl": Layout(("jsonl", "ndjson"), _json_starts, _json_value),
    "text": Layout(("txt", "text"), _text_starts, _text_line),
}
