"""Locating the features of a table: Examples that all have the same short features, in one order.

The first record then tells where each name must be, so no name has to be looked up.
"""

from functools import lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.example.wire import FIELD_1, FIELD_2, Bytes, Indices, windows

LONGEST_ENTRY = 2 + 0x7F  # with a size of one byte

_MOST_FEATURES = 1024
# numpy lets go of the GIL for any longer array. If a thread is waiting for it, that costs several
# times as much as one of these short steps.
_KEEPS_GIL = 500
_HEADER_BYTES = 6  # beside the name: a tag and a size for the entry, the name and the Feature


def find_in_order(
    data: Bytes, starts: Indices, sizes: Indices, names: list[str]
) -> tuple[Indices, Indices] | None:
    """Locate each Feature, with a row per name and a column per record, if this is a table.

    `starts` and `sizes` are those of each record's map of features.
    """
    keys = _keys(data[starts[0] : starts[0] + sizes[0]].tobytes())
    wanted = [name.encode() for name in names]
    if len(set(keys)) < len(keys) or not set(keys).issuperset(wanted):
        return None
    try:
        entries = _walk(data, starts, len(keys))
    except IndexError:
        return None
    if (entries[-1] != starts + sizes).any() or not _match(data, entries[:-1], keys):
        return None
    starts = entries[:-1] + np.array([[_HEADER_BYTES + len(key)] for key in keys], np.intp)
    sizes = entries[1:] - starts
    if (data.take(starts - 1, mode="clip") != sizes).any():
        return None
    rows = list(map(keys.index, wanted))
    return starts[rows], sizes[rows]


def _walk(data: Bytes, starts: Indices, steps: int) -> Indices:
    """Where each record's entries start and the last one ends, if all sizes take one byte."""
    entries = np.empty((steps + 1, len(starts)), np.intp)
    entries[0] = starts
    for first in range(0, len(starts), _KEEPS_GIL):
        # The cursors leave out each entry's tag and size, and the view makes up for them.
        for step, (here, following) in enumerate(pairwise(entries[:, first : first + _KEEPS_GIL])):
            np.add(here, data[2 * step + 1 :][here], following)
    entries += 2 * np.arange(steps + 1)[:, None]
    return entries


def _keys(entries: bytes) -> tuple[bytes, ...]:
    """The names in one map, or none if it has long entries or very many."""
    keys: list[bytes] = []
    at = 0
    while at + _HEADER_BYTES <= len(entries):
        if max(entries[at + 1], entries[at + 3] + 4) >= 0x80 or len(keys) == _MOST_FEATURES:
            return ()
        keys.append(entries[at + 4 : at + 4 + entries[at + 3]])
        at += entries[at + 1] + 2
    return tuple(keys)


def _match(data: Bytes, entries: Indices, keys: tuple[bytes, ...]) -> bool:
    """Whether each row of entries has the header that goes with its name."""
    masks, headers = _templates(keys)
    found = windows(data, entries.T.ravel(), masks.itemsize).reshape(entries.shape[1], -1)
    found &= masks.view(np.uint8)
    return bool((found.view(np.uint64) == headers.view(np.uint64)).all())


@lru_cache(32)
def _templates(keys: tuple[bytes, ...]) -> tuple[NDArray[np.bytes_], NDArray[np.bytes_]]:
    """The bits of each header that are fixed, and their values, padded to whole words."""
    padded = f"S{-(-(max(map(len, keys)) + _HEADER_BYTES) // 8) * 8}"
    masks = [b"\xff\x80" + b"\xff" * (len(key) + 3) for key in keys]
    headers = [bytes([FIELD_1, 0, FIELD_1, len(key), *key, FIELD_2]) for key in keys]
    return np.array(masks, padded), np.array(headers, padded)
