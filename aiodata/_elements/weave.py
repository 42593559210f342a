"""Weaving runs of elements into one, with as few copies as their form allows."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from aiodata._elements.columns import (
    LARGE_ROW,
    Items,
    alike_columns,
    join_arrays,
    merged,
    new_columns,
)
from aiodata._elements.joined import Indices, UnwrittenRows, written
from aiodata._elements.spare import lend_array


def woven(runs: dict[int, Items], choices: list[int]) -> Items:
    """The next element of each chosen run. `runs` is in ascending order, and all of it is used."""
    pieces = list(runs.values())
    if unwritten := [piece for piece in pieces if type(piece) is UnwrittenRows]:
        if len(unwritten) == len(pieces) and all(map(unwritten[0].is_like, unwritten)):
            return written(unwritten, _places(choices))
        pieces = [piece.columns() if type(piece) is UnwrittenRows else piece for piece in pieces]
    if len(pieces) == 1:
        return pieces[0]
    if nests := alike_columns(pieces):
        arrays = merged(partial(_scatter, _places(choices)), nests)
        return new_columns(arrays, len(choices))
    nexts = {number: iter(piece).__next__ for number, piece in zip(runs, pieces, strict=True)}
    return [nexts[number]() for number in choices]


def _places(choices: list[int]) -> Indices:
    """Where each element goes, if the runs are counted end to end."""
    return np.array(choices).argsort(kind="stable")


def _scatter(places: Indices, arrays: Sequence[Any]) -> Any:
    """The rows of all the arrays, each at its place. Large rows are copied only once."""
    first = arrays[0]
    if type(first) is not np.ndarray or first.nbytes <= LARGE_ROW * len(first):
        return join_arrays(arrays)[places.argsort()]
    whole, start = lend_array((len(places), *first.shape[1:]), np.result_type(first)), 0
    for array in arrays:
        whole[places[start : start + len(array)]] = array
        start += len(array)
    return whole
