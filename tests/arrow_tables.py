"""Random Arrow tables, and what their rows should be, worked out from pyarrow's scalars."""

import datetime
import io
from decimal import Decimal
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

LEAVES = [
    *(pa.int8(), pa.int32(), pa.int64(), pa.uint16(), pa.uint64(), pa.bool_()),
    *(pa.float32(), pa.float64(), pa.null(), pa.decimal128(20, 3), pa.decimal256(50, 1)),
    *(pa.string(), pa.large_string(), pa.binary(), pa.binary(3), pa.date32()),
    *(pa.timestamp("ms"), pa.timestamp("us", "Asia/Tokyo"), pa.timestamp("ns")),
    *(pa.duration("s"), pa.duration("ns"), pa.time32("ms"), pa.time64("us"), pa.time64("ns")),
]
TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def random_table(rng, rows):
    columns = {}
    for number in range(rng.randint(1, 4)):
        kind, nulls = random_type(rng, rng.randint(0, 3)), rng.choice([0, 0.2])
        array = pa.array([random_value(rng, kind, nulls) for _ in range(rows)], kind)
        if kind == pa.string() and rng.random() < 0.5:
            array = array.dictionary_encode()
        columns[f"c{number}"] = array
    return pa.table(columns)


@cache
def stores_null_vectors():
    """Older releases of pyarrow cannot read back a null in a column of fixed-size lists."""
    stream = io.BytesIO()
    try:
        pq.write_table(pa.table({"x": pa.array([None, [1, 2]], pa.list_(pa.int8(), 2))}), stream)
        return pq.ParquetFile(stream).read()["x"].null_count == 1
    except pa.ArrowException:
        return False


def random_type(rng, depth):
    if not depth:
        return rng.choice(LEAVES)
    inner = random_type(rng, depth - 1)
    fields = {"a": inner, "b.c": random_type(rng, rng.randrange(depth))}
    lists = [
        pa.list_(inner),
        pa.large_list(inner),
        pa.list_(inner, 2 if stores_null_vectors() else -1),
    ]
    return rng.choice([*lists, pa.struct(fields), pa.struct(fields), pa.map_(pa.string(), inner)])


def random_value(rng, kind, nulls):
    types = pa.types
    if rng.random() < nulls or types.is_null(kind):
        return None
    if types.is_struct(kind):
        return {field.name: random_value(rng, field.type, nulls) for field in kind}
    if types.is_map(kind):
        return [(key, random_value(rng, kind.item_type, nulls)) for key in "xy"[: rng.randrange(3)]]
    if types.is_nested(kind):
        size = getattr(kind, "list_size", rng.randrange(3))
        return [random_value(rng, kind.value_type, nulls) for _ in range(size)]
    if types.is_integer(kind):
        return rng.getrandbits(kind.bit_width) - types.is_signed_integer(kind) * 2 ** (
            kind.bit_width - 1
        )
    if types.is_time(kind):
        return rng.randrange(86_400 * TICKS[kind.unit])
    if types.is_temporal(kind):
        return rng.randint(-1, 1) * rng.getrandbits(kind.bit_width - 2)
    if types.is_decimal(kind):
        return Decimal(rng.getrandbits(50)).scaleb(-kind.scale)
    if types.is_floating(kind):
        return rng.randrange(1000) / 8
    if types.is_boolean(kind):
        return rng.random() < 0.5
    return rng.choice(["", "é", "text"]) if "string" in str(kind) else rng.randbytes(3)


def expected_rows(table):
    return [
        {name: expected(table[name][row]) for name in table.column_names}
        for row in range(len(table))
    ]


def expected(scalar):
    """The value in the form that `comparable` gives."""
    kind, types = scalar.type, pa.types
    if not scalar.is_valid:
        return None
    if types.is_struct(kind):
        return {name: expected(part) for name, part in scalar.items()}
    if types.is_map(kind):
        return [[expected(entry[0]), expected(entry[1])] for entry in scalar.values]
    if types.is_nested(kind):
        return list(map(expected, scalar.values))
    if types.is_time(kind):
        return ("m", scalar.value * 10**9 // TICKS[kind.unit], "ns")
    if types.is_temporal(kind):
        return ("m" if types.is_duration(kind) else "M", scalar.value, getattr(kind, "unit", "D"))
    return scalar.as_py()


def comparable(value):
    """Plain Python, with times as counts of their unit, and `None` for NaN and NaT."""
    if isinstance(value, dict):
        return {key: comparable(part) for key, part in value.items()}
    if isinstance(value, list | tuple | np.ndarray):
        return list(map(comparable, value))
    if value != value:
        return None
    if isinstance(value, np.datetime64 | np.timedelta64):
        return (value.dtype.kind, int(value.view("i8")), np.datetime_data(value.dtype)[0])
    if isinstance(value, datetime.time):
        seconds = (value.hour * 60 + value.minute) * 60 + value.second
        return ("m", seconds * 10**9 + value.microsecond * 1000, "ns")
    return value.item() if isinstance(value, np.generic) else value
