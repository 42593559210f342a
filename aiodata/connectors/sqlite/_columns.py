"""What a column of SQLite takes. Its *affinity* would turn "007" into 7, or 7 into "7"."""

import math
import re
from collections import defaultdict
from datetime import date, time
from typing import Any

from aiodata.connectors._sql import values
from aiodata.connectors._sql.database import Column

TYPES = defaultdict(lambda: "TEXT", bool="INTEGER", int="INTEGER", float="REAL", bytes="BLOB")
_NUMBER = re.compile(r"\s*[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?\s*(\0|$)", re.ASCII)


def column(name: str, declared: str) -> Column:
    """The rules of affinity, in SQLite's order."""
    upper = declared.upper()
    if "INT" in upper:
        return Column(name, declared, _integer, values.all_integers(64))
    if any(word in upper for word in ("CHAR", "CLOB", "TEXT")):
        return Column(name, declared, _text, values.all_text)
    if "BLOB" in upper or not upper:
        return Column(name, declared or "no type", _anything)
    if any(word in upper for word in ("REAL", "FLOA", "DOUB")):
        return Column(name, declared, _real, _all_real)
    return Column(name, declared, _numeric)


def _integer(value: Any) -> int:
    return int(value) if isinstance(value, bool) else values.integer(value)


def _real(value: Any) -> float:
    if math.isnan(number := values.double(value)):
        raise ValueError("SQLite would store it as NULL")
    return number


def _all_real(numbers: list[Any]) -> bool:
    return values.all_are(numbers, float) and not math.isnan(sum(numbers))


def _text(value: Any) -> str:
    if isinstance(value, date | time):
        return value.isoformat()
    if values.kind_of(value) in ("decimal", "uuid"):
        return str(value)
    return values.json_text(value) if values.kind_of(value) == "json" else values.text(value)


def _anything(value: Any) -> Any:
    if values.kind_of(value) == "bytes":
        return bytes(value)
    if isinstance(value, int):
        return _integer(value)
    return _real(value) if isinstance(value, float) else _text(value)


def _numeric(value: Any) -> Any:
    if values.kind_of(value) == "decimal":
        return _real(value)
    stored = _anything(value)
    if isinstance(stored, str) and _NUMBER.match(stored):
        raise ValueError("SQLite would store it as a number")
    return stored
