"""Arrow's arrays as columns. pyarrow is not imported: whoever holds an array has imported it.

docs/files.md lists what each type becomes. pyarrow's own conversions are used only for the types
where they lose nothing, and give the same with and without pandas.
"""

import datetime
import sys
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import objects
from aiodata._elements.nulls import null_of

LISTS = ("list", "large_list", "fixed_size_list", "list_view", "large_list_view")
_TEXTS = ("string", "large_string", "binary", "large_binary")
_IS_TYPE: dict[tuple[int, tuple[str, ...]], bool] = {}


def to_column(array: Any, has_nulls: bool = False) -> NDArray[Any]:
    """One entry for each row. With `has_nulls`, other rows of the same column may be null."""
    if is_type(array.type, *_TEXTS):
        return array.to_numpy(zero_copy_only=False, writable=True)  # type: ignore[no-any-return]
    if not (has_nulls and lacks_null(array.type)) and (dense := _dense(array)) is not None:
        return dense
    array = _decoded(array)
    return objects(_lists(array) if is_type(array.type, *LISTS) else to_objects(array))


def lacks_null(kind: Any) -> bool:
    """Whether numpy's dtype for this type has no value, such as NaN, to stand for a null."""
    if isinstance(kind, pyarrow().BaseExtensionType):
        return lacks_null(kind.storage_type)
    if is_type(kind, "dictionary", "run_end_encoded"):
        return lacks_null(kind.value_type)
    return is_type(kind, "integer", "boolean")


def pyarrow() -> Any:
    return sys.modules["pyarrow"]


def is_type(kind: Any, *names: str) -> bool:
    if (key := (kind.id, names)) not in _IS_TYPE:  # pyarrow's tests go by that number alone
        _IS_TYPE[key] = any(getattr(pyarrow().types, f"is_{name}")(kind) for name in names)
    return _IS_TYPE[key]


def _extension(kind: Any) -> str | None:
    return getattr(kind, "extension_name", None)


def _decoded(array: Any) -> Any:
    """The same values, with no dictionary, runs or extension type around them."""
    kind = array.type
    if is_type(kind, "dictionary"):
        return _decoded(array.dictionary_decode())
    if is_type(kind, "run_end_encoded"):
        from pyarrow import compute

        return _decoded(compute.run_end_decode(array))
    if _extension(kind) == "arrow.bool8":
        return array.storage.cast("bool")
    if _extension(kind) not in (None, "arrow.fixed_shape_tensor"):
        return _decoded(array.storage)
    return array


def _dense(array: Any) -> NDArray[Any] | None:
    """An array of numbers or times, if one can hold all of the values."""
    array = _decoded(array)
    kind = array.type
    if is_type(kind, "floating", "timestamp", "date", "duration") or (
        lacks_null(kind) and not array.null_count
    ):
        values: NDArray[Any] = array.to_numpy(zero_copy_only=False, writable=True)
        if array.null_count and values.dtype.kind == "f":
            values[array.is_null().to_numpy(zero_copy_only=False)] = null_of(values.dtype)
        return values
    if array.null_count:
        return None
    if _extension(kind) and (flat := _dense(array.storage)) is not None:
        return _shaped(flat, kind)
    if is_type(kind, "fixed_size_list") and (items := _dense(array.flatten())) is not None:
        return items.reshape(len(array), kind.list_size, *items.shape[1:])
    return None


def _shaped(flat: NDArray[Any], kind: Any) -> NDArray[Any]:
    """Rows of a tensor type, from the order in which their items are stored."""
    stored = flat.reshape(len(flat), *kind.shape)
    return stored.transpose(0, *(1 + axis for axis in kind.permutation or range(len(kind.shape))))


def _lists(array: Any) -> list[Any]:
    """A list of numbers or times becomes an array, and any other a list."""
    items = _decoded(array.flatten())
    if (dense := _dense(items)) is not None:
        return _cut(array, dense)
    if lacks_null(items.type) or is_type(items.type, "fixed_size_list") or _extension(items.type):
        # A null among the items must not change the other rows.
        return [row if row is None else _list(row) for row in _cut(array, items)]
    return _cut(array, to_column(items).tolist())


def _list(items: Any) -> Any:
    dense = _dense(items)
    return list(to_column(items)) if dense is None else dense


def to_objects(array: Any) -> list[Any]:
    """Python's own values, as JSON would give them, but for times and tensors."""
    array = _decoded(array)
    kind = array.type
    if _extension(kind):
        rows = _cut(array.storage, array.storage.flatten())
        return [row if row is None else _shaped(to_column(row)[None], kind)[0] for row in rows]
    if is_type(kind, "timestamp", "date", "duration"):
        return _with_nulls(array, list(to_column(array.drop_null())))
    if is_type(kind, "time64") and kind.unit == "ns":
        return list(map(_time_of_day, array.view("int64").to_pylist()))
    if is_type(kind, "float16"):
        return _with_nulls(array, to_column(array.drop_null()).tolist())
    if is_type(kind, *LISTS):
        return _cut(array, to_objects(array.flatten()))
    if is_type(kind, "map"):
        return _maps(array)
    if is_type(kind, "struct"):
        names = [field.name for field in kind]
        if len(set(names)) < len(names):
            raise NotImplementedError(f"a dict cannot hold the fields {names}")
        parts = zip(array.is_valid().to_pylist(), *map(to_objects, array.flatten()), strict=True)
        return [dict(zip(names, row, strict=True)) if valid else None for valid, *row in parts]
    is_number = is_type(kind, "integer", "floating") and not array.null_count
    if is_number or is_type(kind, *_TEXTS):
        return array.to_numpy(zero_copy_only=False).tolist()  # type: ignore[no-any-return]
    return array.to_pylist()  # type: ignore[no-any-return]


def _maps(array: Any) -> list[Any]:
    """Lists of pairs. pyarrow cannot flatten maps, and its cast to lists misplaces their items."""
    offsets = array.offsets.to_numpy()
    entries = array.values[offsets[0] : offsets[-1]]
    pairs = list(zip(*map(to_objects, entries.flatten()), strict=True))
    spans = zip(array.is_valid().to_pylist(), pairwise(offsets - offsets[0]), strict=True)
    return [pairs[a:b] if valid else None for valid, (a, b) in spans]


def _cut(lists: Any, items: Any) -> list[Any]:
    """The part of `items`, which stand for `lists.flatten()`, that belongs to each list."""
    lengths = lists.value_lengths().to_pylist()
    spans = pairwise(accumulate((length or 0 for length in lengths), initial=0))
    return [None if n is None else items[a:b] for n, (a, b) in zip(lengths, spans, strict=True)]


def _with_nulls(array: Any, present: list[Any]) -> list[Any]:
    values = iter(present)
    return [next(values) if valid else None for valid in array.is_valid().to_pylist()]


def _time_of_day(nanoseconds: int | None) -> Any:
    if nanoseconds is None:
        return None
    if nanoseconds % 1000:  # which Python's times cannot hold
        return np.timedelta64(nanoseconds, "ns")
    return (datetime.datetime.min + datetime.timedelta(microseconds=nanoseconds // 1000)).time()
