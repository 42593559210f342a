"""From Python's and numpy's values to Arrow arrays.

Left to itself, pyarrow takes text among bytes for bytes, a naive time for UTC and `True` for 1.0.
So it is given values of one kind at a time, and `common_type` decides which kinds may mix.
"""

import datetime
import decimal
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from aiodata._elements.columns import Columns, Items
from aiodata._elements.nulls import is_null
from aiodata._formats.format import Misfit
from aiodata._formats.parquet.arrow_types import (
    Array,
    ColumnMisfit,
    cast,
    common_type,
    in_column,
    offsets,
)


def to_struct(rows: Items, omitted: Collection[str] = ()) -> Array:
    """Rows as one array of structs, in the types that their values have."""
    if isinstance(rows, Columns) and isinstance(rows.arrays, Mapping):
        arrays = {name: array for name, array in rows.arrays.items() if name not in omitted}
        if arrays:
            return _from_columns(arrays, len(rows))
    rows = list(rows)
    for row in rows:
        if not isinstance(row, Mapping) or not row:
            raise Misfit(f"must be a dict by column, not {row!r:.80}")
        if len(row) <= len(omitted) and all(name in omitted for name in row):
            raise Misfit(f"must have a column besides those of partition_by, not {row!r:.80}")
    return _from_dicts(rows, omitted)


def _from_columns(nest: Any, length: int) -> Array:
    if isinstance(nest, Mapping):
        return _struct(list(nest), lambda name: _from_columns(nest[name], length), length)
    if isinstance(nest, tuple):
        return _from_values(list(Columns(nest, length)))
    array = np.asanyarray(nest)
    if array.ndim == 1:
        return _from_numpy(array)
    return _lists(_from_numpy(_merge_axes(array)), [array.shape[1]] * length)


def _from_numpy(array: Any) -> Array:
    if array.ndim > 1:
        return pa.FixedSizeListArray.from_arrays(_from_numpy(_merge_axes(array)), array.shape[1])
    if array.dtype == float and not array.size:  # as numpy makes of an empty list of anything
        return pa.nulls(0)
    if array.dtype.kind in "OSUT":
        return _from_values(array.tolist())
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.dtype.kind == "f" and (nulls := is_null(np.asarray(array))).any():
        array = np.ma.array(array, mask=nulls)
    return pa.array(array)


def _merge_axes(array: Any) -> Any:
    return array.reshape(array.shape[0] * array.shape[1], *array.shape[2:])


def _from_values(values: Sequence[Any]) -> Array:
    kinds = set(map(type, values))
    if len(kinds) == 1 and not isinstance(values[0], np.ndarray | datetime.datetime):
        return _from_alike(values)
    places = defaultdict(list)
    for place, value in enumerate(values):
        places[_kind(value)].append(place)
    parts = [_from_alike([values[place] for place in group]) for group in places.values()]
    if len(parts) < 2:
        return parts[0] if parts else pa.nulls(0)
    kind = pa.null()
    for part in parts:
        kind = common_type(kind, part.type)
    joined = pa.concat_arrays([cast(part, kind) for part in parts])
    return joined.take(np.argsort(list(chain.from_iterable(places.values()))))


def _kind(value: Any) -> object:
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.ndim, value.shape[1:]
    return type(value), isinstance(value, datetime.datetime) and value.tzinfo is None


def _from_alike(values: Sequence[Any]) -> Array:
    first = values[0]
    if isinstance(first, Mapping):
        return _from_dicts(values)
    if isinstance(first, list | tuple):
        items = list(chain.from_iterable(values))
        if items and all(type(item) is tuple and len(item) == 2 for item in items):
            return _maps(values, items)
        return _lists(_from_values(items), list(map(len, values)))
    if isinstance(first, np.ndarray):
        join = np.ma.concatenate if np.ma.isMaskedArray(first) else np.concatenate
        if first.ndim == 0:
            return _from_numpy(join([value.reshape(1) for value in values]))
        return _lists(_from_numpy(join(values)), list(map(len, values)))
    if isinstance(first, np.generic | float) and not isinstance(first, str | bytes):
        return _from_numpy(np.array(values))
    if hasattr(first, "__array__") and not isinstance(first, np.generic):
        return _from_values(list(map(np.asarray, values)))
    if type(first) is int and max(values) >= 1 << 63:
        return pa.array(values, pa.uint64())
    array = pa.array(values)
    if isinstance(first, decimal.Decimal) and array.type.precision < 38:
        return array.cast(pa.decimal128(38, array.type.scale))  # with room for larger ones
    return array


def _from_dicts(rows: Sequence[Mapping[Any, Any]], omitted: Collection[str] = ()) -> Array:
    names = [name for name in dict.fromkeys(chain.from_iterable(rows)) if name not in omitted]
    return _struct(names, lambda name: _from_values([row.get(name) for row in rows]), len(rows))


def _struct(names: list[Any], column: Callable[[str], Array], length: int) -> Array:
    arrays = []
    for name in names:
        with in_column(name):
            if not isinstance(name, str):
                raise ColumnMisfit("its name is not text")
            name.encode()  # which fails for half of a surrogate pair
            arrays.append(column(name))
    return pa.StructArray.from_arrays(arrays, names) if names else pa.array([{}] * length)


def _lists(items: Array, lengths: list[int]) -> Array:
    return pa.ListArray.from_arrays(offsets(lengths), items)


def _maps(values: Sequence[Any], pairs: list[Any]) -> Array:
    """`read_parquet` gives a map as a list of pairs."""
    keys, items = (_from_values(part) for part in zip(*pairs, strict=True))
    if keys.null_count or any(len(dict(value)) < len(value) for value in values):
        raise ColumnMisfit("a list of pairs is a map, whose keys must differ: use lists or dicts")
    return pa.MapArray.from_arrays(offsets(list(map(len, values))), keys, items)
