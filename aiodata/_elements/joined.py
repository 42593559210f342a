"""Many documents that are alike, cut into rows with no Python object for a segment."""

from collections.abc import Sequence
from itertools import pairwise
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import Columns
from aiodata._elements.documents import ADDED_KEYS, Document

Indices = NDArray[np.intp]
_Parts = dict[Any, list[NDArray[Any]]]  # for each key, the array of each document


class JoinedDocuments:
    """Documents end to end, as far as they fill whole rows."""

    def __init__(self, parts: _Parts, sizes: list[int], length: int, begun: int) -> None:
        self._parts, self._length = parts, length
        self._begun = begun  # how many of the documents come before the elements
        self._starts = np.cumsum([0, *sizes])  # of each document, and then the end of the last
        self._row_starts = np.arange(0, self._starts[-1] + 1, length)
        self.row_count = len(self._row_starts) - 1
        cuts = np.sort(np.concatenate([self._starts, self._row_starts]))
        self._cuts = cuts = cuts[np.append(True, cuts[1:] != cuts[:-1])]  # where segments start
        self._firsts = cuts.searchsorted(self._row_starts)  # each row's first segment
        self._ids = (np.arange(1, len(cuts) + 1) - self._firsts[cuts // length]).astype(np.int32)
        self._columns = (cuts % length).astype(np.int32)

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
        documents = self._starts.searchsorted(self._cuts[: self._firsts[-1]], "right") - 1
        segments = list(map(values.__getitem__, documents.tolist()))
        return [segments[first:stop] for first, stop in pairwise(self._firsts.tolist())]

    def sample(self) -> Document:
        """One token, with the keys and dtypes of all."""
        return Document(self._tokens(0, 1), 1)

    def rows(self, start: int, stop: int) -> Columns:
        segments = slice(self._firsts[start], self._firsts[stop])
        sizes = self._cuts[1:][segments] - self._cuts[segments]
        arrays = self._tokens(start * self._length, stop * self._length)
        arrays["segment_ids"] = self._ids[segments].repeat(sizes)
        arrays["positions"] = self._columns[segments].repeat(sizes)
        arrays = {key: array.reshape(-1, self._length) for key, array in arrays.items()}
        positions = arrays["positions"]  # so far, the column at which each one's segment starts
        np.subtract(np.arange(self._length, dtype=np.int32), positions, out=positions)
        return Columns(arrays, stop - start)

    def _tokens(self, start: int, stop: int) -> dict[Any, NDArray[Any]]:
        first, last = (self._starts.searchsorted([start, stop - 1], "right") - 1).tolist()
        joined = {}
        for key, arrays in self._parts.items():
            pieces = arrays[first : last + 1]
            pieces[-1] = pieces[-1][: stop - self._starts[last]]
            pieces[0] = pieces[0][start - self._starts[first] :]
            joined[key] = np.concatenate(pieces)
        return joined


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
    return dtypes.count(dtypes[0]) == len(dtypes) and dtypes[0].kind in "biufc"
