"""Documents, which are dicts of equally long sequences, and the rows that `pack` makes of them."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from aiodata._elements.collate import as_array
from aiodata._elements.padding import pad
from aiodata._elements.promotion import promoted
from aiodata._elements.tensors import is_masked, promoted_tensors, to_tensor, torch
from aiodata.errors import InvalidArgumentError

_ADDED_KEYS = ("segment_ids", "positions")


class Document(NamedTuple):
    arrays: dict[Any, Any]
    size: int

    @classmethod
    def of(cls, element: Any) -> "Document":
        parts = element if isinstance(element, Mapping) else {"input_ids": element}
        arrays = {key: _as_sequence(key, value) for key, value in parts.items()}
        sizes = set(map(len, arrays.values()))
        if len(sizes) != 1:
            found = {key: len(array) for key, array in arrays.items()}
            raise InvalidArgumentError(f"a document needs sequences of one length, not {found}")
        return cls(arrays, sizes.pop())

    def slice(self, start: int, stop: int) -> "Document":
        stop = min(stop, self.size)
        if stop - start == self.size:
            return self
        return Document({key: part[start:stop] for key, part in self.arrays.items()}, stop - start)


class RowBuilder:
    """Joins documents into a row of `length`, in which each is a segment."""

    def __init__(self, length: int, pad_value: Any) -> None:
        self._length, self._pad_value = length, pad_value
        self._counting = np.arange(length, dtype=np.int32)
        self._padding_checked = False

    def build(self, segments: Sequence[Document]) -> dict[Any, Any]:
        keys = segments[0].arrays.keys()
        for segment in segments:
            if segment.arrays.keys() != keys:
                raise InvalidArgumentError(
                    f"documents need the same keys, but one has {list(keys)} and another "
                    f"{list(segment.arrays)}"
                )
        row = {key: _join([segment.arrays[key] for segment in segments]) for key in keys}
        sizes = [segment.size for segment in segments]
        added = (
            (self._counting[: len(sizes)] + 1).repeat(sizes),
            np.concatenate([self._counting[:size] for size in sizes]),
        )
        has_tensors = any(map(_is_tensor, row.values()))
        row.update(zip(_ADDED_KEYS, map(to_tensor, added) if has_tensors else added, strict=True))
        # The first row goes through this even if it is full. A wrong `pad_value` would otherwise
        # show only in the last row, hours later.
        if sum(sizes) < self._length or not self._padding_checked:
            padded = pad([row], self._length, self._pad_values(list(keys)))
            row, self._padding_checked = {key: padded[key][0] for key in row}, True
        return row

    def _pad_values(self, keys: list[Any]) -> dict[Any, Any]:
        given = self._pad_value
        values = dict(given) if isinstance(given, Mapping) else dict.fromkeys(keys, given)
        if unknown := [key for key in values if key not in keys]:
            raise InvalidArgumentError(f"pad_value has {unknown}, but the documents have {keys}")
        return dict.fromkeys([*keys, *_ADDED_KEYS], 0) | values


def _as_sequence(key: Any, value: Any) -> Any:
    if key in _ADDED_KEYS:
        raise InvalidArgumentError(f"pack adds {key!r}, so a document cannot have that key")
    array = as_array(list(value) if isinstance(value, tuple | range) else value)
    if array is None or array.ndim != 1 or is_masked(array) or not _has_numbers(array):
        raise InvalidArgumentError(
            f"a document's {key!r} must be a 1-D sequence of numbers with no mask, not "
            f"{value!r:.80}: tokenize text, and leave other fields out, in a map before pack"
        )
    return array


def _has_numbers(array: Any) -> bool:
    return _is_tensor(array) or array.dtype.kind in "biufc"


def _is_tensor(array: Any) -> bool:
    return not isinstance(array, np.ndarray)  # `as_array` gives nothing else


def _join(arrays: list[Any]) -> Any:
    if any(map(_is_tensor, arrays)):
        return torch().cat(promoted_tensors(arrays))
    return np.concatenate(promoted(arrays))
