"""Cutting a file into spans that can be read by themselves. No cut is a guess.

A format finds one in the bytes nearby (`cut`), in a file's own table (`sections`), or by reading
the file from its start (`index`). States depend on where the cuts are.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

import numpy as np

from aiodata._formats.format import Block, Format, InMemory, Place, defines
from aiodata._formats.indexed.index import IndexStore, default_folder
from aiodata._formats.lines import Lines
from aiodata._io.download import changed
from aiodata._io.file import File
from aiodata._io.known import Known, local_stamp
from aiodata._io.urls import is_url
from aiodata.errors import DataLossError, InvalidArgumentError

_KEPT_INDEX_BYTES = 32 << 20  # A smaller local file is indexed again by each run.

Way = Literal["cut", "index", "sections"]


@dataclass(frozen=True, slots=True)
class Span:
    """The records from offset `start` up to `stop`, or to the end of the file."""

    known: Known
    start: Place
    stop: int | None
    nbytes: int
    rough: bool = False  # Both ends are still to be moved forward to the next record.

    def read(self, format: Format, file: File, start: Place) -> Generator[Block, None, None]:
        """A `start` at offset 0 stands for that of the span. A rough one counts from there."""
        file = file if file.known is self.known else replace(file, known=self.known)
        if loaded := None if start.offset else self._loaded(format, file):
            file, first, stop = loaded, loaded.first, None
        elif bounds := self._bounds(format, file):
            first, stop = bounds
        else:
            return
        start = start if start.offset else Place(first, self.start.record)
        try:
            yield from format.read_until(file, start, stop) if stop else format.read(file, start)
        except (DataLossError, InvalidArgumentError) as error:
            if self.rough and first:
                error.add_note(f"the file was cut, so its records are counted from byte {first}")
            raise

    def _loaded(self, format: Format, file: File) -> InMemory | None:
        """A shortcut, since the opening of a file takes longer than the parsing of a few lines."""
        if self.rough and isinstance(format, Lines) and not is_url(file.location):
            return format.load_span(file, self.start.offset, self.stop or self.known.size)
        return None

    def _bounds(self, format: Format, file: File) -> tuple[int, int | None] | None:
        """Where its records start and stop, or `None` if it has none."""
        if not is_url(file.location):
            if local_stamp(file.location) != self.known.stamp:
                raise changed(file.path)
        elif file.download and self.known.stamp:
            file.download.check(file.path, *self.known.stamp)
        if not self.rough:
            return self.start.offset, self.stop
        if (first := self._cut(format, file, self.start.offset, self.stop)) is None:
            return None
        return first, self.stop and self._cut(format, file, self.stop, None)

    def _cut(self, format: Format, file: File, start: int, stop: int | None) -> int | None:
        cuts = self.known.cuts
        stop = stop or self.known.size
        if start not in cuts and (found := start and format.cut(file, start, stop)) is not None:
            cuts[start] = found
        return cuts[start] if cuts.get(start, stop) < stop else None


def way_to_cut(format: Format, file: File, with_keys: bool) -> Way | None:
    if not format.can_cut():
        return None
    if defines(format, "sections"):  # whatever its suffix says, since it is compressed within
        return "sections"
    if file.method:
        return None
    if defines(format, "cut") and not with_keys:  # A key needs the count of the records before.
        return "cut"
    return "index" if defines(format, "index") else None


def spans_of(
    format: Format, file: File, known: Known, way: Way | None, size: int, most: int
) -> list[Span]:
    """Spans of about `size` bytes. A section is cut only if it has more than `most`."""
    count = round(known.size / size) if way else 1
    if count <= 1:
        return [Span(known, Place(), None, known.size)]
    marks = [known.size * number // count for number in range(1, count)]
    try:
        if way == "sections":
            cuts = list(_between_sections(format, file, known, size, most))
        elif way == "index":
            cuts = [(place, place.offset) for place in _indexed(format, file, known, marks)]
        else:
            cuts = [(Place(mark), mark) for mark in marks]
    except (DataLossError, InvalidArgumentError):  # Read whole, it gives its good records first.
        cuts = []
    edges = [(Place(), 0), *cuts, (Place(), known.size)]
    return [
        Span(known, start, stop.offset or None, high - low, way == "cut")
        for (start, low), (stop, high) in pairwise(edges)
    ]


def _between_sections(
    format: Format, file: File, known: Known, size: int, most: int
) -> Iterator[tuple[Place, int]]:
    """Each cut, with the bytes before it."""
    sections = [section for section in format.sections(file) if section[0]]
    scale = known.size / max(1, sum(nbytes for _, nbytes in sections))
    first, before, last_cut = 0, 0.0, 0.0
    for records, nbytes in sections:
        pieces = min(records, int(np.ceil(nbytes * scale / most))) or 1
        for piece in range(pieces):
            record, at = first + records * piece // pieces, before + nbytes * scale * piece / pieces
            if record and at - last_cut + nbytes * scale / pieces / 2 >= size:
                yield Place(record, record), int(at)
                last_cut = at
        first, before = first + records, before + nbytes * scale


def _indexed(format: Format, file: File, known: Known, marks: list[int]) -> list[Place]:
    """The first record from each mark on."""
    if is_url(file.location) or known.size > _KEPT_INDEX_BYTES:
        store = IndexStore.of(default_folder(), format)
        [index] = store.indexes([replace(file, known=None)])
        starts = index.numbers[1:-1]
    else:
        starts = np.concatenate([np.empty(0, np.int64), *format.index(file)], dtype=np.int64)
    if defines(format, "cut"):  # which knows best where a read can start
        marks = [format.cut(file, *pair) or known.size for pair in pairwise([*marks, known.size])]
    numbers = np.unique(starts.searchsorted(marks)).tolist()
    return [Place(int(starts[n]), n) for n in numbers if 0 < n < len(starts)]
