"""Giving columns back the types that they had in the Parquet files that they were read from.

A row's values do not show all of a type: `datetime64` has no zone, and Python's numbers no width.
"""

from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
from pyarrow import types

from aiodata._formats.format import Misfit
from aiodata._formats.parquet.arrow_types import (
    Array,
    Fit,
    Type,
    checked_cast,
    item_type,
    list_items,
    list_like,
)


def restored_type(rows: Array, sources: Mapping[str, Type]) -> Type:
    """The type of these structs, with a source's type for each field that it holds unchanged."""
    return _restored_fields(rows, sources, are_python=False)


def _restored_fields(rows: Array, sources: Mapping[str, Type], are_python: bool) -> Type:
    return pa.struct(
        (field.name, _restored(values, sources.get(field.name, field.type), are_python))
        for field, values in zip(rows.type, rows.flatten(), strict=True)
    )


def _restored(array: Array, source: Type, are_python: bool) -> Type:
    """`are_python` says that the reader gave Python's numbers, as it does within a struct."""
    if array.type == source or types.is_null(source):
        return array.type
    if types.is_struct(array.type) and types.is_struct(source):
        return _restored_fields(array, {field.name: field.type for field in source}, True)
    if types.is_floating(array.type) and not are_python:
        return array.type  # which is the source's, unless the user has chosen another
    if any(is_a(array.type) and not is_a(source) for is_a in (types.is_integer, types.is_floating)):
        return array.type
    candidates = [source]
    if types.is_null(array.type):
        candidates = [_nullable(source)]
    elif types.is_dictionary(source):  # the rows tell neither its order nor its size
        candidates = [pa.dictionary(pa.int32(), source.value_type)]
    elif types.is_timestamp(array.type) and types.is_timestamp(source):
        return pa.timestamp(array.type.unit, array.type.tz or source.tz)
    elif _is_list(array.type) and _is_list(source):
        item = _restored(list_items(array), item_type(source), are_python)
        candidates = [list_like(kind, item) for kind in (source, array.type)]
    for kind in candidates:
        with suppress(Misfit, pa.ArrowException):
            checked_cast(array, kind, Fit.COPIED)
            return kind
    return array.type


def _is_list(kind: Type) -> bool:
    return bool(types.is_nested(kind) and not types.is_struct(kind))


def _nullable(kind: Type) -> Type:
    """Later rows may have nulls where the source had none."""
    if types.is_struct(kind):
        return pa.struct((field.name, _nullable(field.type)) for field in kind)
    return list_like(kind, _nullable(item_type(kind))) if _is_list(kind) else kind
