"""Which Arrow types may share a column, and casts between them that change no value."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import types

from aiodata._formats.format import Misfit

Array = Any
Type = Any

# A value may go into a column of another type of its family, if that does not change it.
_FAMILIES: list[list[Callable[[Type], bool]]] = [
    [types.is_integer, types.is_floating],
    [types.is_string, types.is_large_string],
    [types.is_binary, types.is_large_binary, types.is_fixed_size_binary],
    [types.is_list, types.is_large_list, types.is_fixed_size_list, types.is_map],
    [types.is_decimal],
    [types.is_date],
    [types.is_time],
    [types.is_duration],
    [lambda kind: types.is_timestamp(kind) and kind.tz is None],
    [lambda kind: types.is_timestamp(kind) and kind.tz is not None],
]


class Fit(IntEnum):
    """How firm a column's type is."""

    OPEN = 0  # it widens to hold new values
    SETTLED = 1  # only a null type may change
    COPIED = 2  # settled by the Parquet that is read, whose naive times are in UTC
    DECLARED = 3  # by the user, so floats are rounded to it too


class ColumnMisfit(Misfit):
    column = ""

    def __str__(self) -> str:
        return f"does not fit column {self.column!r}: {self.args[0]}"


@contextmanager
def in_column(name: str) -> Iterator[None]:
    try:
        try:
            yield
        except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
            raise ColumnMisfit(str(error)) from None
    except ColumnMisfit as misfit:
        misfit.column = f"{name}.{misfit.column}".removesuffix(".")
        raise


def common_type(old: Type, new: Type, fit: Fit = Fit.OPEN) -> Type:
    """The type of a column of `old` that takes values of `new`."""
    if old == new or types.is_null(new):
        return old
    if types.is_null(old):
        return new
    if fit and (isinstance(old, pa.BaseExtensionType) or types.is_dictionary(old)):
        return old  # no value has such a type, so `cast` checks what is inside it
    if types.is_struct(old) and types.is_struct(new):
        return _common_struct(old, new, fit)
    are_instants = types.is_timestamp(old) and types.is_timestamp(new)
    if are_instants and (fit is Fit.DECLARED or (fit is Fit.COPIED and old.tz)):
        return old
    if _are_times_of_day(old, new):
        return old if fit else pa.time64("ns")
    if _family(old) is None or _family(old) != _family(new):
        advice = ": give a map as list(mapping.items())" if types.is_map(old) else ""
        raise ColumnMisfit(f"it has {new} where the column has {old}{advice}")
    if types.is_nested(old):
        return _common_list(old, new, fit)
    if fit or (types.is_timestamp(old) and old.tz != new.tz):
        return old
    if pa.uint64() in (old, new) and types.is_integer(old) and types.is_integer(new):
        return pa.uint64()
    if types.is_decimal(old):
        return old if old.scale > new.scale else new
    both = [pa.schema([("", kind)]) for kind in (old, new)]
    return pa.unify_schemas(both, promote_options="permissive").types[0]


def _family(kind: Type) -> int | None:
    return next((n for n, tests in enumerate(_FAMILIES) if any(is_a(kind) for is_a in tests)), None)


def _are_times_of_day(*kinds: Type) -> bool:
    """`read_parquet` gives a time that has nanoseconds as a duration, and any other as a time."""
    return pa.duration("ns") in kinds and any(map(types.is_time, kinds))


def _common_struct(old: Type, new: Type, fit: Fit) -> Type:
    fields = {field.name: field for field in old}
    for field in new:
        with in_column(field.name):
            if known := fields.get(field.name):
                field = known.with_type(common_type(known.type, field.type, fit))
            elif fit and old.num_fields:
                raise ColumnMisfit(f"the schema has only {list(fields)}")
            fields[field.name] = field
    return pa.struct(fields.values())


def _common_list(old: Type, new: Type, fit: Fit) -> Type:
    item = common_type(item_type(old), item_type(new), fit)
    if types.is_map(new) and types.is_null(item_type(old)):
        return list_like(new, item)
    if not fit and getattr(old, "list_size", -1) != getattr(new, "list_size", -1):
        return pa.list_(item)
    return old if item == item_type(old) else list_like(old, item)


def list_like(kind: Type, item: Type) -> Type:
    """The same sort of list as `kind`, with other items."""
    if types.is_map(kind) and types.is_struct(item) and item.num_fields == 2:
        return pa.map_(item[0].type, item[1].type)
    if types.is_large_list(kind):
        return pa.large_list(item)
    return pa.list_(item, getattr(kind, "list_size", -1))


def item_type(kind: Type) -> Type:
    return pa.struct([kind.key_field, kind.item_field]) if types.is_map(kind) else kind.value_type


def cast(array: Array, kind: Type, fit: Fit = Fit.OPEN) -> Array:
    """The same values, as a type that `common_type` gave."""
    if array.type == kind and fit is not Fit.DECLARED:
        return array
    if types.is_null(array.type) or types.is_null(kind):  # the latter only for empty structs
        return pa.nulls(len(array), kind)
    if isinstance(kind, pa.FixedShapeTensorType):
        return _tensors(array, kind, fit)
    if isinstance(kind, pa.BaseExtensionType) and array.type != kind:
        return pa.ExtensionArray.from_storage(kind, checked_cast(array, kind.storage_type, fit))
    if types.is_dictionary(kind):
        return checked_cast(array, kind.value_type, fit).dictionary_encode().cast(kind)
    if types.is_struct(kind):
        return _cast_struct(array, kind, fit)
    if types.is_nested(kind):
        return _cast_list(array, kind, fit)
    if _are_times_of_day(array.type, kind):
        times = (array.cast(pa.time64("ns")) if types.is_time(array.type) else array).view(
            "time64[ns]"
        )
        times.validate(full=True)
        return times.cast(kind) if types.is_time(kind) else times.view(kind)
    result = array.cast(kind)
    if types.is_floating(array.type) and fit is not Fit.DECLARED:
        before, after = (part.to_numpy(zero_copy_only=False) for part in (array, result))
        if not np.array_equal(before, after, equal_nan=True):
            raise ColumnMisfit(f"{kind} would round its value")
    return result


def checked_cast(array: Array, kind: Type, fit: Fit) -> Array:
    return cast(array, common_type(kind, array.type, fit), fit)


def _cast_struct(array: Array, kind: Type, fit: Fit) -> Array:
    found = dict(zip((field.name for field in array.type), array.flatten(), strict=True))
    children = []
    for field in kind:
        with in_column(field.name):
            child = cast(found.get(field.name, pa.nulls(len(array))), field.type, fit)
            if not field.nullable and child.null_count > array.null_count:
                raise ColumnMisfit("it has no value, and the column is not nullable")
            children.append(child)
    return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())


def _cast_list(array: Array, kind: Type, fit: Fit) -> Array:
    """The lists are made anew, since pyarrow's cast damages those that have a null type inside."""
    nulls = array.is_null().to_numpy(zero_copy_only=False)
    items = cast(list_items(array), item_type(kind), fit)
    lengths = _as_lists(array).value_lengths().fill_null(0).to_numpy()
    if types.is_fixed_size_list(kind):
        if (lengths[~nulls] != kind.list_size).any():
            raise ColumnMisfit(f"its lists must have {kind.list_size} items")
        if (gaps := nulls.repeat(kind.list_size)).any():  # null lists take up room too
            unsliced = pa.concat_arrays([items])  # since `take` misreads slices of some types
            items = unsliced.take(pa.array(np.cumsum(~gaps) - 1, mask=gaps))
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=array.is_null())
    starts = offsets(lengths, nulls)
    if types.is_map(kind):
        return pa.MapArray.from_arrays(starts, *items.flatten(), type=kind)
    lists = pa.LargeListArray if types.is_large_list(kind) else pa.ListArray
    return lists.from_arrays(starts, items, type=kind)


def list_items(array: Array) -> Array:
    return _as_lists(array).flatten()


def _as_lists(array: Array) -> Array:
    """pyarrow cannot flatten maps."""
    is_map = types.is_map(array.type)
    return pa.ListArray.from_arrays(array.offsets, array.values) if is_map else array


def _tensors(array: Array, kind: Type, fit: Fit) -> Array:
    nested = kind.value_type
    for size in reversed(kind.shape):
        nested = pa.list_(nested, size)
    if array.null_count or list(kind.permutation or ()) != sorted(kind.permutation or ()):
        raise ColumnMisfit("a column of tensors can have no nulls and no permutation")
    values = checked_cast(array, nested, fit)
    for _ in kind.shape:
        values = values.flatten()
    storage = pa.FixedSizeListArray.from_arrays(values, math.prod(kind.shape))
    return pa.ExtensionArray.from_storage(kind, storage)


def offsets(lengths: Any, nulls: Any = None) -> Array:
    """Where each of several lists starts, and where the last ends. A null list has a null start."""
    mask = None if nulls is None else np.append(nulls, False)
    return pa.array(np.append(0, np.cumsum(lengths, dtype=np.int64)), pa.int32(), mask=mask)


def is_undecided(kind: Type) -> bool:
    """Whether a column has held only nulls, empty lists or empty dicts, and so has no type yet."""
    if types.is_struct(kind):
        return not kind.num_fields or any(is_undecided(field.type) for field in kind)
    return is_undecided(item_type(kind)) if types.is_nested(kind) else bool(types.is_null(kind))


def storable(kind: Type) -> Type:
    """Parquet has no struct without fields, so a column of empty dicts is stored as nulls."""
    if not is_undecided(kind) or types.is_null(kind):
        return kind
    if types.is_struct(kind):
        fields = [field.with_type(storable(field.type)) for field in kind]
        return pa.struct(fields) if fields else pa.null()
    return list_like(kind, storable(item_type(kind)))
