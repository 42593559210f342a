"""Giving a column the shape that its feature asks for, or saying which record does not fit."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.sparse import SparseTensor
from aiodata._formats.example.features import (
    Feature,
    FixedLenFeature,
    FixedLenSequenceFeature,
    SequenceFeature,
    VarLenFeature,
)
from aiodata._formats.example.values import MISSING, Column, Indices
from aiodata.errors import InvalidArgumentError

Array = NDArray[Any] | SparseTensor
Locate = Callable[[int], str]  # names the feature, and a record by its index, for a message


def shape_feature(feature: Feature, column: Column, locate: Locate) -> Array:
    """Shape one feature of an Example, with a row for each record."""
    if isinstance(feature, FixedLenFeature):
        return _shape_fixed(feature, column, locate)
    counts = np.maximum(column.counts, 0)
    if isinstance(feature, VarLenFeature):
        shape = (len(counts), counts.max(initial=0))
        return SparseTensor(_places(counts), column.values, shape)
    _check_present(feature, column.counts, locate)
    if (index := _first(counts % feature._size)) is not None:
        problem = f"{counts[index]} values do not divide into steps of shape {feature.shape}"
        raise InvalidArgumentError(f"{locate(index)}: {problem}")
    return _pad(feature, column.values, counts // feature._size)


def shape_sequence(
    feature: SequenceFeature, steps: Column, lengths: Indices, locate: Locate
) -> Array:
    """Shape one sequence. `steps` has a row for each step, and `lengths` counts each record's."""
    counts = np.maximum(steps.counts, 0)
    record_of, step_of = _places(np.maximum(lengths, 0)).T
    if isinstance(feature, VarLenFeature):
        rows, positions = _places(counts).T
        indices = np.column_stack([record_of[rows], step_of[rows], positions])
        shape = (len(lengths), lengths.max(initial=0), counts.max(initial=0))
        return SparseTensor(indices, steps.values, shape)
    _check_present(feature, lengths, locate)
    if (row := _first(counts != feature._size)) is not None:
        where = f"{locate(record_of[row])}, step {step_of[row]}"
        raise InvalidArgumentError(f"{where}: {_wrong_count(feature, counts[row])}")
    return _pad(feature, steps.values, np.maximum(lengths, 0))


def only_row(batch: Array) -> Any:
    """Remove the first dimension of a batch of one."""
    if isinstance(batch, SparseTensor):
        return SparseTensor(batch.indices[:, 1:], batch.values, batch.dense_shape[1:])
    return batch[0]


def _shape_fixed(feature: FixedLenFeature, column: Column, locate: Locate) -> Array:
    values, counts = column
    if not (whole := counts == feature._size).all():
        if (index := _first(~whole & (counts != MISSING))) is not None:
            raise InvalidArgumentError(f"{locate(index)}: {_wrong_count(feature, counts[index])}")
        if feature._default is None:
            where = locate(int(whole.argmin()))
            raise InvalidArgumentError(f"{where}: it is missing, and has no default_value")
        values = np.tile(feature._default, (len(counts), 1))
        values[whole] = column.values.reshape(-1, feature._size)
    return values.reshape(len(counts), *feature.shape)


def _pad(feature: FixedLenSequenceFeature, values: NDArray[Any], lengths: Indices) -> Array:
    longest = lengths.max(initial=0)
    padded = np.full((len(lengths), longest, *feature.shape), feature._padding, values.dtype)
    padded[np.arange(longest) < lengths[:, None]] = values.reshape(-1, *feature.shape)
    return padded


def _check_present(feature: FixedLenSequenceFeature, counts: Indices, locate: Locate) -> None:
    if not feature.allow_missing and (index := _first(counts == MISSING)) is not None:
        raise InvalidArgumentError(f"{locate(index)}: it is missing, and allow_missing is False")


def _wrong_count(feature: FixedLenFeature | FixedLenSequenceFeature, count: int) -> str:
    return f"found {count} values, but shape {feature.shape} holds {feature._size}"


def _places(counts: Indices) -> Indices:
    """For rows of these lengths laid end to end, each item's row and its position in that row."""
    starts = counts.cumsum() - counts
    places = np.column_stack([np.arange(len(counts)), -starts]).repeat(counts, axis=0)
    places[:, 1] += np.arange(len(places))
    return places


def _first(flags: NDArray[Any]) -> int | None:
    found = np.flatnonzero(flags)
    return int(found[0]) if len(found) else None
