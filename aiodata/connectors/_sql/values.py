"""Conversions that keep a value as it is. Each raises a `ValueError` where that cannot be done."""

import json
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import numpy as np

_KINDS: dict[Any, str] = {
    bool: "bool",
    int: "int",
    float: "float",
    Decimal: "decimal",
    str: "text",
    (bytes, bytearray, memoryview): "bytes",
    datetime: "datetime",
    date: "date",
    time: "time",
    timedelta: "timedelta",
    UUID: "uuid",
    (dict, list, tuple): "json",
}


def plain(value: Any) -> Any:
    """Python's own value for one of NumPy's."""
    if not isinstance(value, np.generic | np.ndarray):
        return value
    if value.dtype.kind in "mM" and np.datetime_data(value.dtype.str)[0] in (
        "ns",
        "ps",
        "fs",
        "as",
    ):
        coarse = value.astype(f"{value.dtype.kind}8[us]")  # or `tolist` would give integers
        unchanged(np.array_equal(coarse, value, equal_nan=True))
        return coarse.tolist()
    return value.tolist()


def kind_of(value: Any) -> str | None:
    if isinstance(value, datetime) and value.utcoffset() is not None:
        return "aware datetime"
    return next((kind for types, kind in _KINDS.items() if isinstance(value, types)), None)


def common_kind(values: Iterable[Any]) -> str | None:
    """The kind of a new column. Most values decide, so that one bad row does not."""
    kinds: Counter[str | None] = Counter()
    for value in values:
        if type(value) in _KINDS and type(value) is not datetime:
            kinds[_KINDS[type(value)]] += 1
            continue
        try:
            kinds[None if value is None else kind_of(plain(value))] += 1
        except ValueError:
            kinds["datetime"] += 1
    del kinds[None]
    if fraction := next((kind for kind in ("decimal", "float") if kinds[kind]), None):
        kinds[fraction] += kinds.pop("int", 0)
    return max(kinds, key=kinds.__getitem__, default=None)


def expect(value: Any, *kinds: str) -> Any:
    if kind_of(value) not in kinds:
        raise ValueError(f"it is of type {kind_of(value) or type(value).__name__}")
    return value


def unchanged(condition: object) -> None:
    if not condition:
        raise ValueError("it would be rounded or changed")


def integer(value: Any, bits: int = 64) -> int:
    if not -(1 << bits - 1) <= expect(value, "int", "float", "decimal") < 1 << bits - 1:
        raise ValueError("it is out of range")
    unchanged(int(value) == value)
    return int(value)


def double(value: Any) -> float:
    number = float(expect(value, "int", "float", "decimal"))
    unchanged(isinstance(value, float) or number == value or Decimal(repr(number)) == value)
    return number


def text(value: Any) -> str:
    str.encode(expect(value, "text"))  # which refuses half of a surrogate pair
    return str.__str__(value)


def json_text(value: Any) -> str:
    return text(json.dumps(_as_json(value), ensure_ascii=False, allow_nan=False))


def _as_json(value: Any) -> Any:
    if isinstance(value := plain(value), dict):
        if not all(isinstance(key, str) for key in value):
            raise ValueError("the keys of JSON are strings")
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_as_json, value))
    return value if value is None else expect(value, "bool", "int", "float", "text")


def all_are(values: list[Any], kind: type) -> bool:
    return set(map(type, values)) == {kind}


def all_integers(bits: int) -> Callable[[list[Any]], bool]:
    limit = 1 << bits - 1
    return lambda values: all_are(values, int) and -limit <= min(values) and max(values) < limit


def all_text(values: list[Any]) -> bool:
    try:
        return b"\0" not in "".join(values).encode()
    except (TypeError, UnicodeError):
        return False
