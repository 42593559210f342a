"""Documents, which are dicts of equally long sequences, and the rows that `pack` makes of them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from aiodata._elements.collate import as_array
from aiodata._elements.columns import Columns
from aiodata._elements.padding import pad
from aiodata._elements.promotion import promoted
from aiodata._elements.tensors import is_masked, promoted_tensors, to_tensor, torch
from aiodata.errors import InvalidArgumentError

ADDED_KEYS = ("segment_ids", "positions")


@dataclass(slots=True)
class Document:
    arrays: dict[Any, Any]
    size: int
    origin: Any = None  # in a traced run

    @staticmethod
    def of(element: Any, origin: Any = None) -> "Document":
        if type(element) is np.ndarray or not isinstance(element, Mapping):
            array = _as_sequence("input_ids", element)
            return Document({"input_ids": array}, len(array), origin)
        arrays = {key: _as_sequence(key, value) for key, value in element.items()}
        sizes = set(map(len, arrays.values()))
        if len(sizes) != 1:
            found = {key: len(array) for key, array in arrays.items()}
            raise InvalidArgumentError(f"a document needs sequences of one length, not {found}")
        return Document(arrays, sizes.pop(), origin)

    def slice(self, start: int, stop: int) -> "Document":
        if start == 0 and stop >= self.size:
            return self
        arrays = {key: part[start:stop] for key, part in self.arrays.items()}
        return Document(arrays, min(stop, self.size) - start, self.origin)


Row = Sequence[Document]  # its segments


class RowBuilder:
    """Joins documents into rows of `length`, in which each is a segment."""

    def __init__(self, length: int, pad_value: Any) -> None:
        self._length, self._pad_value = length, pad_value
        self._counting = np.arange(length, dtype=np.int32)
        self._zeros = np.zeros(length, np.int32)
        self._padding_checked = False

    def check_padding(self, row: Row) -> None:
        """Raise for a wrong `pad_value`, which would otherwise show only in the last row."""
        if not self._padding_checked:
            self._padding(row)
            self._padding_checked = True

    def build(self, rows: Sequence[Row]) -> Columns:
        """One row, or several that `are_alike`."""
        segments: list[Document] = []
        numbers: list[int] = []
        positions, padding = [], None
        self.check_padding(rows[0])
        for row in rows:
            room = self._length
            for segment in row:
                positions.append(self._counting[: segment.size])
                room -= segment.size
            segments += row
            numbers += range(1, len(row) + 1)
            if room:
                padding = padding or self._padding(row)
                segments.append(padding.slice(0, room))
                positions.append(self._zeros[:room])
                numbers.append(0)
        arrays = {key: _join([s.arrays[key] for s in segments]) for key in _keys(rows[0])}
        segment_ids = np.array(numbers, np.int32).repeat([segment.size for segment in segments])
        added = (segment_ids, np.concatenate(positions))
        has_tensors = any(map(_is_tensor, arrays.values()))
        arrays.update(zip(ADDED_KEYS, map(to_tensor, added) if has_tensors else added, strict=True))
        return Columns({key: a.reshape(-1, self._length) for key, a in arrays.items()}, len(rows))

    def _padding(self, row: Row) -> Document:
        """A whole row of padding, with the dtypes of `row`."""
        sample = {key: _join([segment.arrays[key] for segment in row])[:1] for key in _keys(row)}
        padded = pad([sample], 1 + self._length, self._pad_values(list(sample)))
        return Document({key: part[0, 1:] for key, part in padded.items()}, self._length)

    def _pad_values(self, keys: list[Any]) -> dict[Any, Any]:
        given = self._pad_value
        values = dict(given) if isinstance(given, Mapping) else dict.fromkeys(keys, given)
        if unknown := [key for key in values if key not in keys]:
            raise InvalidArgumentError(f"pad_value has {unknown}, but the documents have {keys}")
        return dict.fromkeys(keys, 0) | values


def are_alike(rows: Sequence[Row]) -> bool:
    """Whether building them together gives each the keys and dtypes that it would have alone."""
    parts = [segment.arrays for row in rows for segment in row]
    return len(set(map(tuple, parts))) == 1 and all(
        len({part[key].dtype for part in parts}) == 1 for key in parts[0]
    )


def _keys(row: Row) -> Iterable[Any]:
    keys = row[0].arrays.keys()
    for segment in row:
        if segment.arrays.keys() != keys:
            raise InvalidArgumentError(
                f"documents need the same keys, but one has {list(keys)} and another "
                f"{list(segment.arrays)}"
            )
    return keys


def _as_sequence(key: Any, value: Any) -> Any:
    if key in ADDED_KEYS:
        raise InvalidArgumentError(f"pack adds {key!r}, so a document cannot have that key")
    if type(value) is np.ndarray and value.ndim == 1 and value.dtype.kind in "iu":
        return value  # the usual case, which is worth a shortcut
    array = as_array(list(value) if isinstance(value, tuple | range) else value)
    if array is None or array.ndim != 1 or is_masked(array) or not _has_numbers(array):
        advice = "tokenize text, and leave other fields out, in a map before pack"
        if is_masked(array):
            advice = "pack keeps no mask, so call the array's filled() first"
        elif array is not None and array.ndim > 1:
            advice = "if each row is a document, put unbatch() before pack"
        raise InvalidArgumentError(
            f"a document's {key!r} must be a 1-D sequence of numbers, not {value!r:.80}: {advice}"
        )
    return array


def _has_numbers(array: Any) -> bool:
    return _is_tensor(array) or array.dtype.kind in "biufc"


def _is_tensor(array: Any) -> bool:
    return not isinstance(array, np.ndarray)  # `as_array` gives nothing else


def _join(arrays: list[Any]) -> Any:
    if set(map(type, arrays)) != {np.ndarray}:
        return torch().cat(promoted_tensors(arrays))
    return np.concatenate(promoted(arrays))
