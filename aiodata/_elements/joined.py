"""Many documents that are alike, cut into rows with no Python object for a segment."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata import _kernel
from aiodata._elements.columns import Columns, new_columns
from aiodata._elements.documents import ADDED_KEYS, Document
from aiodata._elements.spare import lend_array

Indices = NDArray[np.intp]
_Parts = dict[Any, list[NDArray[Any]]]  # for each key, the array of each document
_ADDED_DTYPES = [(key, np.dtype(np.int32)) for key in ADDED_KEYS]


class JoinedDocuments:
    """Documents end to end, as far as they fill whole rows."""

    def __init__(self, parts: _Parts, sizes: list[int], length: int, begun: int) -> None:
        self.parts, self.length = parts, length
        self.dtypes = [(key, arrays[0].dtype) for key, arrays in parts.items()]
        self._begun = begun  # how many of the documents come before the elements
        self._starts = np.cumsum([0, *sizes])  # of each document, and then the end of the last
        self._row_starts = np.arange(0, self._starts[-1] + 1, length)
        self.row_count = len(self._row_starts) - 1
        # The document that each row starts in, and how far into it.
        firsts = self._starts.searchsorted(self._row_starts, "right") - 1
        self._firsts: list[int] = firsts.tolist()
        self._offsets: list[int] = (self._row_starts - self._starts[firsts]).tolist()

    @staticmethod
    def of(begun: Sequence[Document], elements: list[Any], length: int) -> "JoinedDocuments | None":
        """`None` unless all are valid, and numpy arrays with the same keys and dtypes."""
        parts = _by_key(elements)
        if not parts or any(list(segment.arrays) != list(parts) for segment in begun):
            return None
        parts = {key: [s.arrays[key] for s in begun] + arrays for key, arrays in parts.items()}
        if not all(map(_are_alike, parts.values())) or not parts.keys().isdisjoint(ADDED_KEYS):
            return None
        sizes, *others = [list(map(len, arrays)) for arrays in parts.values()]
        is_valid = all(other == sizes for other in others)
        return JoinedDocuments(parts, sizes, length, len(begun)) if is_valid else None

    def places_after_rows(self) -> tuple[Indices, Indices]:
        """After each row: how many of the elements have ended, and the offset in the next."""
        stops = self._row_starts[1:]
        ended = self._starts.searchsorted(stops)
        ended -= self._starts[ended] > stops
        return ended - self._begun, stops - self._starts[ended]

    def by_row(self, values: Sequence[Any]) -> list[list[Any]]:
        """Given a value for each document, those of each row's segments."""
        cuts = np.union1d(self._starts, self._row_starts)  # where segments start
        firsts = cuts.searchsorted(self._row_starts).tolist()
        documents = self._starts.searchsorted(cuts[: firsts[-1]], "right") - 1
        segments = list(map(values.__getitem__, documents.tolist()))
        return [segments[first:stop] for first, stop in pairwise(firsts)]

    def sample(self) -> Document:
        """One token, with the keys and dtypes of all."""
        first = self._firsts[0]
        return Document({key: arrays[first][:1] for key, arrays in self.parts.items()}, 1)

    def write(self, start: int, target: dict[Any, NDArray[Any]], places: Indices) -> None:
        """Put the rows from number `start` on at these places of the target's arrays."""
        fill = _kernel.records.fill_rows if _kernel.records else fill_rows
        documents = slice(self._firsts[start], self._firsts[start + len(places)] + 1)
        added: Any = tuple(map(target.__getitem__, ADDED_KEYS))
        for key, arrays in self.parts.items():
            fill(target[key], added, places, tuple(arrays[documents]), self._offsets[start])
            added = None


class UnwrittenRows(Sequence[Any]):
    """Rows of joined documents, which a weave can write straight into its own arrays."""

    __slots__ = ("documents", "numbers")

    def __init__(self, documents: JoinedDocuments, numbers: range) -> None:
        self.documents, self.numbers = documents, numbers

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice) and index.step is None:
            return UnwrittenRows(self.documents, self.numbers[index])
        return self.columns()[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self.columns())

    def columns(self) -> Columns:
        return written([self], np.arange(len(self)))

    def is_like(self, other: "UnwrittenRows") -> bool:
        own, theirs = self.documents, other.documents
        return own.dtypes == theirs.dtypes and own.length == theirs.length

    @property
    def row_nbytes(self) -> int:
        sizes = (dtype.itemsize for _, dtype in self.documents.dtypes + _ADDED_DTYPES)
        return self.documents.length * sum(sizes)


def written(pieces: Sequence[UnwrittenRows], places: Indices) -> Columns:
    """The rows of pieces that are alike, counted end to end, each at its place."""
    first, start = pieces[0].documents, 0
    shape, places = (len(places), first.length), places.astype(np.int64, copy=False)
    target = {key: lend_array(shape, dtype) for key, dtype in first.dtypes + _ADDED_DTYPES}
    for piece in pieces:
        piece.documents.write(piece.numbers.start, target, places[start : start + len(piece)])
        start += len(piece)
    return new_columns(target, len(places))


def fill_rows(
    tokens: NDArray[Any],
    added: tuple[NDArray[np.int32], NDArray[np.int32]] | None,
    places: Indices,
    documents: tuple[NDArray[Any], ...],
    skip: int,
) -> None:
    """The plain counterpart of the kernel's function."""
    length = tokens.shape[1]
    pieces = [documents[0][skip:], *documents[1:]]
    starts = np.cumsum([0, *map(len, pieces[:-1])])
    size = len(places) * length
    pieces[-1] = pieces[-1][: max(0, size - starts[-1])]
    tokens[places] = np.concatenate(pieces)[:size].reshape(-1, length)
    if added:
        row_starts = np.arange(0, size + 1, length)
        cuts = np.union1d(starts[starts < size], row_starts)  # where segments start
        sizes, cuts = np.diff(cuts), cuts[:-1]
        ids = np.arange(1, len(cuts) + 1) - cuts.searchsorted(row_starts)[cuts // length]
        columns = (cuts % length).astype(np.int32).repeat(sizes).reshape(-1, length)
        added[0][places] = ids.astype(np.int32).repeat(sizes).reshape(-1, length)
        added[1][places] = np.arange(length, dtype=np.int32) - columns


def _by_key(elements: list[Any]) -> _Parts | None:
    kinds = set(map(type, elements))
    if kinds == {np.ndarray}:
        return {"input_ids": elements}
    if kinds == {dict} and len(set(map(tuple, elements))) == 1:
        return {key: list(map(itemgetter(key), elements)) for key in elements[0]}
    return None


def _are_alike(arrays: list[Any]) -> bool:
    if set(map(type, arrays)) != {np.ndarray} or set(map(attrgetter("ndim"), arrays)) != {1}:
        return False
    dtypes = list(map(attrgetter("dtype"), arrays))
    is_plain = dtypes[0].kind in "biufc" and dtypes[0].isnative
    return is_plain and dtypes.count(dtypes[0]) == len(dtypes)
