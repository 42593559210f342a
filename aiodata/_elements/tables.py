"""The tables of pandas, polars, Arrow and Hugging Face, as rows.

None of those libraries is imported: whoever holds a table has imported its library.
"""

import copy
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from aiodata._checks import import_extra, require
from aiodata._elements.arrow import to_column
from aiodata._elements.arrow_column import ArrowColumn, Indices
from aiodata._elements.columns import Columns, Items, objects, protected
from aiodata._elements.promotion import any_long_integer, may_be_rounded
from aiodata.errors import InvalidArgumentError

Take = Callable[[Indices], NDArray[Any]]  # gives a column's values at these rows

_SAMPLED_ROWS = 16
_MOST_COPIED_BYTES = 64 << 20  # of a table's small columns, in equal shares


class Table:
    """Converts only the rows that are asked for, so a large table is never copied."""

    def __init__(self, source: Any) -> None:
        self._source, self._length = source, len(source)
        self._selection: Any = None  # Hugging Face's `shuffle` and `filter` only note the rows
        takes: list[Take]
        room = _MOST_COPIED_BYTES // max(1, source.shape[1])
        if _is(source, "pandas", "DataFrame"):
            names, takes = list(source), [_of_pandas(series, room) for _, series in source.items()]
        elif _is(source, "polars", "DataFrame"):
            import_extra("pyarrow", "reading a polars frame")
            names, takes = source.columns, [partial(_take_polars, series) for series in source]
        elif _is(source, "datasets", "Dataset"):
            names = source.column_names
            takes = [ArrowColumn(source.data[name], room, python_lists=True).take for name in names]
            if source._indices is not None:
                self._selection = ArrowColumn(source._indices.column(0), room)
        else:
            table = sys.modules["pyarrow"].table(source)
            names = table.column_names
            takes = [ArrowColumn(column, room).take for column in table.columns]
        for name, count in Counter(names).items():
            require(count == 1, f"the table has several columns named {name!r}: rename them")
        self._takes = dict(zip(names, takes, strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self._source,)  # a Hugging Face dataset is pickled as its files' names

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: int) -> Any:
        return self.__getitems__([index])[0]

    def __getitems__(self, indices: Sequence[int] | Indices) -> Columns:
        rows = np.asarray(indices, np.int64)
        if self._selection is not None:
            rows = self._selection.take(rows).astype(np.int64)
        return Columns({name: take(rows) for name, take in self._takes.items()}, len(rows))

    @cached_property
    def arrow_types(self) -> dict[str, Any]:
        """For a sink, since rows do not show a zone, or the width of a column with a null."""
        source, pyarrow = self._source, sys.modules.get("pyarrow")
        if pyarrow is None:
            return {}
        if _is(source, "pandas", "DataFrame"):
            zoned = [(name, kind) for name, kind in source.dtypes.items() if hasattr(kind, "tz")]
            return {name: pyarrow.timestamp(kind.unit, kind.tz) for name, kind in zoned}
        if _is(source, "polars", "DataFrame"):
            zoned = [pair for pair in source.schema.items() if getattr(pair[1], "time_zone", None)]
            return {name: pyarrow.timestamp(kind.time_unit, kind.time_zone) for name, kind in zoned}
        table = source.data if _is(source, "datasets", "Dataset") else source
        return {
            field.name: field.type
            for field in table.schema
            if not pyarrow.types.is_null(field.type)
            if table[field.name].null_count or not pyarrow.types.is_integer(field.type)
        }

    @cached_property
    def sample(self) -> Items:
        """A few rows from the first to the last, to tell the table's contents and size by."""
        rows = np.linspace(0, len(self) - 1, _SAMPLED_ROWS, dtype=np.int64)
        return self.__getitems__(rows) if len(self) else []


def as_indexable(obj: Any) -> Any:
    """A `Table` for a table, and otherwise an object whose index is the place of an element."""
    if _is(obj, "datasets", "DatasetDict", "IterableDatasetDict"):
        raise InvalidArgumentError(f"pass one split of the dataset: it has {list(obj)}")
    if _is(obj, "polars", "LazyFrame"):
        raise InvalidArgumentError("a LazyFrame has no rows yet: call its collect() first")
    if _is(obj, "pandas", "Series"):
        return obj.reset_index(drop=True)
    if _is(obj, "pandas", "DataFrame"):
        return Table(obj.copy(deep=False))
    if _is(obj, "polars", "DataFrame") or _is_plain_dataset(obj):
        return Table(copy.copy(obj))
    return Table(obj) if _is(obj, "pyarrow", "Table", "RecordBatch") else obj


def exact_array(value: Any) -> NDArray[Any]:
    """`np.asarray`, but with objects where a table or a column would round integers to floats."""
    array = np.asarray(value)
    all_series = _series_of(value) if array.dtype.kind in "fcO" else ()
    if all_series and (array.dtype == object or may_be_rounded(array)):
        for index, series in enumerate(all_series):
            if may_be_rounded(column := np.asarray(series)):  # as are integers beside a null
                is_arrow = hasattr(series, "to_pylist")
                column = objects(series.to_pylist() if is_arrow else series.to_list())
            if column.dtype.kind in "iuO" and any_long_integer(column.flat):
                array = array.astype(object)
                array.reshape(len(array), -1)[:, index] = column
    return array


def _is(value: Any, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return any(isinstance(value, getattr(library, name, ())) for name in classes)


def _is_plain_dataset(obj: Any) -> bool:
    """Only a Hugging Face dataset itself can apply its format or transform, or decode images."""
    if not _is(obj, "datasets", "Dataset") or type(obj) is not sys.modules["datasets"].Dataset:
        return False
    is_formatted = obj.format["type"] or obj.format["columns"] != obj.column_names
    return not is_formatted and not any(obj.features._column_requires_decoding.values())


def _series_of(value: Any) -> Sequence[Any]:
    """The columns of a table, or a column by itself."""
    if _is(value, "pandas", "DataFrame"):
        return [series for _, series in value.items()]
    if _is(value, "polars", "DataFrame"):
        return list(value)
    if _is(value, "pyarrow", "Table", "RecordBatch"):
        return list(value.columns)
    is_series = _is(value, "pandas", "Series") or _is(value, "polars", "Series")
    return [value] if is_series or _is(value, "pyarrow", "Array", "ChunkedArray") else ()


def _of_pandas(series: Any, room: int) -> Take:
    if _is(series.array, "pandas.arrays", "ArrowExtensionArray"):
        return ArrowColumn(series.array.__arrow_array__(), room).take
    if isinstance(series.dtype, np.dtype):
        values = series.to_numpy()
        return lambda rows: protected(values[rows])
    return partial(_take_extension, series.array, series.hasnans)


def _take_extension(array: Any, has_nulls: bool, rows: Indices) -> Any:
    """For the types that pandas adds to numpy's, such as nullable integers and categories."""
    part = array.take(rows)
    if part.dtype.kind == "M" and hasattr(part, "tz_convert"):
        return part.tz_convert(None).to_numpy()
    dtype = getattr(part.dtype, "numpy_dtype", np.dtype(object))
    if dtype.kind == "f":
        return part.to_numpy(dtype, na_value=np.nan)
    if not has_nulls:
        return np.asarray(part)
    values = np.array(part.astype(object), object)
    values[np.asarray(part.isna())] = None
    return values


def _take_polars(series: Any, rows: Indices) -> NDArray[Any]:
    part = series.gather(rows)
    if str(series.dtype) in ("Object", "Int128", "UInt128"):  # which Arrow lacks
        return protected(objects(part.to_list()))  # type: ignore[no-any-return]
    return to_column(part.to_arrow(), series.has_nulls())
