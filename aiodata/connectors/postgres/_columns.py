"""What a column of PostgreSQL takes. The server and the driver would round much of the rest."""

import re
from collections.abc import Callable
from datetime import date, datetime, time
from decimal import Decimal
from functools import partial
from typing import Any
from uuid import UUID

import numpy as np

from aiodata.connectors._sql import values
from aiodata.connectors._sql.database import Column
from aiodata.connectors._sql.values import expect, unchanged

TYPES = {
    "bool": "boolean",
    "int": "bigint",
    "float": "double precision",
    "decimal": "numeric",
    "text": "text",
    "bytes": "bytea",
    "aware datetime": "timestamptz",
    "datetime": "timestamp",
    "date": "date",
    "time": "time",
    "timedelta": "interval",
    "uuid": "uuid",
    "json": "jsonb",
}

# Each column's name and type; and under any domains, the type of its values or of its array's.
DESCRIBE = """
    WITH RECURSIVE columns (name, shown, type, modifier) AS (
        SELECT attname, format_type(atttypid, atttypmod), atttypid, atttypmod FROM pg_attribute
        WHERE attnum > 0 AND NOT attisdropped AND attrelid = (
            SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relname = ? AND nspname = ANY (current_schemas(false))
            ORDER BY array_position(current_schemas(false), nspname) LIMIT 1
        )
        UNION ALL
        SELECT name, shown, typbasetype, typtypmod FROM columns JOIN pg_type ON oid = type
        WHERE typtype = 'd'
    )
    SELECT name, shown, format_type(t.oid, -1), coalesce(e.typname, t.typname), modifier,
        e.oid IS NOT NULL
    FROM columns JOIN pg_type t ON t.oid = type
    LEFT JOIN pg_type e ON e.oid = t.typelem AND t.typcategory = 'A'
    WHERE t.typtype <> 'd'
"""

_BITS = {"int2": 16, "int4": 32, "int8": 64}
_HEADER = 4  # which the server adds to the modifier of `varchar(n)` and `numeric(p, s)`
_BELOW_MICROSECONDS = re.compile(r"[.,]\d{6}0*[1-9]")
Convert = Callable[[Any], Any]


def column(name: str, shown: str, full: str, base: str, modifier: int, is_array: bool) -> Column:
    convert = _converter(base, modifier)
    if convert is None or convert is _refuse:
        # For a type such as an enum or `inet`, the server parses the user's own text.
        return Column(name, shown, convert or _text, cast=f"::text::{full}")
    if is_array:
        return Column(name, shown, partial(_array, convert))
    if base in _BITS:
        return Column(name, shown, convert, values.all_integers(_BITS[base]))
    if base in ("text", "varchar") and modifier < 0:
        return Column(name, shown, convert, values.all_text)
    if base in ("float8", "bool"):
        kind = bool if base == "bool" else float
        return Column(name, shown, convert, partial(values.all_are, kind=kind))
    return Column(name, shown, convert)


def _converter(base: str, modifier: int) -> Convert | None:
    if base in _BITS:
        return partial(values.integer, bits=_BITS[base])
    converters: dict[str, Convert] = {
        "bool": lambda value: expect(value, "bool"),
        "float4": _single,
        "float8": values.double,
        "numeric": partial(_numeric, modifier - _HEADER),
        **dict.fromkeys(("text", "varchar", "bpchar"), partial(_text, most=modifier - _HEADER)),
        "bytea": lambda value: bytes(expect(value, "bytes")),
        "timestamptz": partial(_moment, datetime, "aware datetime", modifier),
        "timestamp": partial(_moment, datetime, "datetime", modifier),
        "date": partial(_moment, date, "date", modifier),
        "time": partial(_moment, time, "time", modifier),
        "interval": _interval if modifier < 0 else _refuse,
        "uuid": lambda value: UUID(value) if isinstance(value, str) else expect(value, "uuid"),
        **dict.fromkeys(("json", "jsonb"), _json),
        **dict.fromkeys(("char", "name", "money"), _refuse),
    }
    return converters.get(base)


def _text(value: Any, most: int = -1) -> str:
    if "\0" in (text := values.text(value)):
        raise ValueError("PostgreSQL stores no NUL in text")
    if 0 <= most < len(text):
        raise ValueError("it is too long")
    return text


def _json(value: Any) -> str:
    text = values.json_text(value)
    if "\\u0000" in text.replace("\\\\", ""):
        raise ValueError("PostgreSQL stores no NUL in JSON")
    return text


def _single(value: Any) -> float:
    """It takes 0.1, which is also what the server prints for it."""
    number = values.double(value)
    with np.errstate(over="ignore", under="ignore"):
        single = np.float32(number)
    unchanged(np.isnan(single) or number in (float(single), float(str(single))))
    return number


def _numeric(modifier: int, value: Any) -> Decimal:
    expect(value, "int", "float", "decimal")
    number = Decimal(repr(value) if isinstance(value, float) else value)
    if number.is_finite() and number:
        _, digits, exponent = number.as_tuple()
        zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
        whole, scale = 131072, 16383  # the limits of a plain `numeric`
        if modifier >= 0:
            scale = ((modifier & 0x7FF) ^ 0x400) - 0x400  # 11 bits, with a sign
            whole = (modifier >> 16) - scale
        unchanged(-(int(exponent) + zeros) <= scale)
        if number.adjusted() >= whole:
            raise ValueError("it is out of range")
    return number


def _moment(cls: Any, kind: str, digits: int, value: Any) -> Any:
    if isinstance(value, str):
        unchanged(not _BELOW_MICROSECONDS.search(value))
        value = cls.fromisoformat(value)
    if isinstance(value, datetime | time) and (value.tzinfo is None) == (kind == "aware datetime"):
        raise ValueError("only one of the two has a time zone")
    unchanged(not getattr(expect(value, kind), "nanosecond", 0))  # as one of pandas has
    unchanged(digits < 0 or value.microsecond % 10 ** (6 - digits) == 0)
    return value


def _interval(value: Any) -> Any:
    unchanged(not getattr(expect(value, "timedelta"), "nanoseconds", 0))
    return value


def _array(convert: Convert, value: Any) -> tuple[Any, ...]:
    if not isinstance(value, list | tuple):
        raise ValueError("it is not a list")
    return tuple(None if item is None else convert(item) for item in map(values.plain, value))


def _refuse(value: Any) -> None:
    raise ValueError("that type rounds or cuts values, so fill it with a TransactionSink")
