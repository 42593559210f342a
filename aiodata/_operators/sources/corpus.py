"""A reader's files as blocks, and the shares that they are dealt into. States depend on both."""

import heapq
import os
import zlib
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar

import numpy as np

from aiodata._checks import require
from aiodata._core.plan.seeds import random_floats
from aiodata._formats.cuts import Span, Way, spans_of, way_to_cut
from aiodata._formats.format import Block, Format, Place, count_records, defines, records_of
from aiodata._io.download import Download
from aiodata._io.file import File
from aiodata._io.known import Known, Notes, local_stamp
from aiodata._io.listing import records_path
from aiodata._io.urls import is_url

T = TypeVar("T")
FileBlock = tuple[str, Any]  # a path, with the span to read or `None` for all of the file

_LOOKUPS_AT_ONCE = 32
_BLOCKS_IN_A_SHARE = 32
_BLOCKS_TO_SHUFFLE = 512
_MOST_BLOCKS = 1 << 17
_LARGEST_BLOCK = 2 << 20
_SMALLEST_BLOCK, _SMALLEST_REMOTE_BLOCK = 4 << 10, 256 << 10
_SMALLEST_SEARCHED_BLOCK = 1 << 20  # of a remote file, where each cut costs a record's bytes
_PIECES_TO_SHUFFLE = 16  # of a local corpus that is tiny, or is in few sections
_NEARLY_EVEN = 1.25  # the largest share over the mean
_FEW_FILES = 64
_QUICK_TO_INDEX = 1 << 30  # local bytes
_FITS_A_BUFFER = 1 << 20


class Dealt(NamedTuple):
    shares: Sequence[Sequence[FileBlock]]
    checksum: int
    extremes: tuple[float, float] = 1, 1  # the fractions of the smallest share and the largest
    has_whole_files: bool = False  # which could not be cut
    weight: int = 0  # about how many objects it holds


class Corpus:
    """What one run knows of a reader's files. Each is looked up once."""

    def __init__(self, format: Format, file_at: Callable[[str], File], with_keys: bool) -> None:
        self.format, self.with_keys, self.file_at = format, with_keys, file_at
        self._known: dict[str, Known] = {}
        self._spans: dict[tuple[str, int, int], list[Span]] = {}
        self._notes = Notes()
        self._downloads: set[Download] = set()
        self._cancelled = False

    def look_up(self, paths: list[str]) -> list[Known]:
        missing = list(dict.fromkeys(path for path in paths if path not in self._known))
        self._known |= dict(zip(missing, self._each(self._look_up, missing), strict=True))
        return [self._known[path] for path in paths]

    def deal(self, paths: list[str], total: int, key: int | None = None) -> Dealt:
        """Shares of about equal size, each from all over the corpus. A `key` is for a shuffle."""
        known = self.look_up(paths)
        ways = {path: self._way(path) for path in paths}
        size, most, least = _block_sizes(paths, known, set(ways.values()), total, key is not None)
        cut = [path for path in ways if ways[path] and self._known[path].size > least]
        missing = [path for path in cut if (path, size, most) not in self._spans]
        found = self._each(
            lambda path, file: self._cut(path, file, ways[path], size, most), missing
        )
        self._spans |= {
            (path, size, most): spans for path, spans in zip(missing, found, strict=True)
        }
        blocks: list[FileBlock] = []
        sizes: list[int] = []
        for path, facts in zip(paths, known, strict=True):
            spans = self._spans.get((path, size, most), [])
            blocks += [(path, span) for span in spans] if len(spans) > 1 else [(path, None)]
            sizes += [span.nbytes for span in spans] or [facts.size]
        if key is not None and len(blocks) == 1:
            require(
                sizes[0] <= _FITS_A_BUFFER,
                f"{self.file_at(paths[0]).path} can be read only from its start, so shuffle=True "
                "would change nothing: decompress it, write it as several files or row groups, or "
                "use Dataset.shuffle alone",
            )
        owners = _owners(sizes, total, key)
        shares: list[list[FileBlock]] = [[] for _ in range(total)]
        for block, owner in zip(blocks, owners, strict=True):
            shares[owner].append(block)
        loads = _loads(sizes, owners, total)
        checksum = zlib.crc32(np.array(sizes, "<i8").tobytes())
        extremes = float(loads.min()), float(loads.max())
        return Dealt(shares, checksum, extremes, None in ways.values(), len(blocks) + total)

    def cancel(self) -> None:
        """Stop the look-ups, from another thread."""
        self._cancelled = True
        for download in self._downloads.copy():
            download.cancel()

    def _each(self, work: Callable[[str, File], T], paths: list[str]) -> list[T]:
        def call(path: str) -> T:
            download = Download(self._known[path].stamp if path in self._known else None)
            self._downloads.add(download)
            try:
                if self._cancelled:
                    download.cancel()
                download.check_cancelled()
                return work(path, replace(self.file_at(path), download=download))
            finally:
                self._downloads.discard(download)

        if not any(map(is_url, paths)):
            return list(map(call, paths))
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            return list(pool.map(call, paths))

    def _look_up(self, path: str, file: File) -> Known:
        if not is_url(path):
            written = local_stamp(records_path(path))
            return Known(written[0], os.path.isfile(path), written, self._notes)
        assert file.download is not None
        has_ranges = file.has_ranges()
        stamp = file.download.stamp
        return Known((stamp and has_ranges and stamp[0]) or 0, has_ranges, stamp, self._notes)

    def _way(self, path: str) -> Way | None:
        if not self._known[path].has_ranges:
            return None
        return way_to_cut(self.format, self.file_at(path), self.with_keys)

    def _cut(self, path: str, file: File, way: Way | None, size: int, most: int) -> list[Span]:
        known = self._known[path]
        return spans_of(self.format, replace(file, known=known), known, way, size, most)


class OneRecord(NamedTuple):
    """The part of a file that is the record at `place`, counted within the bytes of `span`."""

    corpus: Callable[[], Corpus]
    span: tuple[int, int | None] | None
    place: int

    def read(self, format: Format, file: File, start: Place) -> Generator[Block, None, None]:
        if self.span:
            [known] = self.corpus().look_up([file.location])
            span = Span(known, Place(self.span[0]), self.span[1], 0, rough=True)
            blocks = span.read(format, file, Place())
        elif defines(format, "sections"):
            blocks = format.read_until(file, Place(self.place, self.place), self.place + 1)
        else:
            blocks = format.read(file, Place())
        with closing(blocks):
            for block in blocks:
                index = self.place - block.start.record
                if 0 <= index < count_records(block):
                    yield Block(Place(0, self.place), [records_of(block)[index]])
                    return


def _block_sizes(
    paths: list[str], known: list[Known], ways: set[Way | None], total: int, shuffled: bool
) -> tuple[int, int, int]:
    """The bytes of a block, those of a section that is cut, and those of a file that is not."""
    sizes = [facts.size for facts in known]
    nbytes, remote = sum(sizes), any(map(is_url, paths))
    share = max(1, nbytes // total)
    pieces = _PIECES_TO_SHUFFLE if shuffled and not remote else 1
    size = nbytes // max(_BLOCKS_IN_A_SHARE * total, _BLOCKS_TO_SHUFFLE * shuffled)
    smallest = _SMALLEST_SEARCHED_BLOCK if "cut" in ways else _SMALLEST_REMOTE_BLOCK
    size = min(max(size, smallest if remote else _SMALLEST_BLOCK), _LARGEST_BLOCK)
    size = max(size, nbytes // max(_MOST_BLOCKS, _BLOCKS_IN_A_SHARE * total))
    size = max(1, min(size, share // max(4, pieces)))
    most = max(1, min(share, nbytes // pieces))
    # An index costs a pass over the file, and the sections a request, on every rank.
    if total == 1 and not shuffled:
        return size, most, nbytes
    if "index" in ways:
        is_cheap = not remote and nbytes <= _QUICK_TO_INDEX
        is_needed = shuffled and len(paths) <= (1 if remote else _FEW_FILES)
    else:
        is_cheap, is_needed = "sections" not in ways or len(paths) <= 4 * _FEW_FILES, shuffled
    if is_cheap or is_needed:
        return size, most, size
    is_even = _loads(sizes, _owners(sizes, total, None), total).max() * total <= _NEARLY_EVEN
    return size, most, nbytes if is_even else share // 4


def _owners(sizes: list[int], total: int, key: int | None) -> list[int]:
    """Large blocks go first, and each to the partition that has least.

    Blocks of about one size go in the order of the corpus, a round at a time. The order within
    later rounds is drawn, or files of `total` blocks would give a partition one part of each.
    """
    if total == 1:
        return [0] * len(sizes)
    rounds = np.arange(len(sizes)) // total
    draws = random_floats(key or 0, 0, len(sizes)) * (key is not None or rounds > 0)
    order = np.lexsort((draws, rounds, -np.frexp(sizes)[1]))
    loads, owners = [(0, owner) for owner in range(min(total, len(sizes)))], [0] * len(sizes)
    for number in order.tolist():
        load, owners[number] = loads[0]
        heapq.heapreplace(loads, (load + max(1, sizes[number]), owners[number]))
    return owners


def _loads(sizes: list[int], owners: list[int], total: int) -> Any:
    """The fraction of the bytes that each partition has. A file of unknown size counts as one."""
    loads = np.bincount(np.array(owners, np.intp), np.maximum(sizes, 1), total)
    return loads / max(1, loads.sum())
