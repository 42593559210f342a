"""Hive partitions: columns whose values are in the names of folders, as in `year=2024/`."""

import datetime
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.columns import Columns, Items
from aiodata._elements.nulls import null_of
from aiodata._formats.format import Misfit
from aiodata._io.urls import is_http
from aiodata.errors import InvalidArgumentError

# A folder's name has no type, so a sink also puts the values under this key of a file's metadata.
RECORDED = b"aiodata.partition"

_LONGEST_NAME = 255  # of a folder, on common file systems
_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"([^=]+)=(.*)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Key(NamedTuple):
    """A partition column."""

    name: str
    kind: type
    has_nulls: bool

    def value_in(self, path: str, recorded: Mapping[str, Any]) -> NDArray[Any]:
        """The value of all rows of this file, as a column of one row."""
        if isinstance(value := recorded.get(self.name), dict):
            return np.array([value["date"]], "datetime64[D]")
        if value is not None:
            return np.array([value], object if isinstance(value, str) or self.has_nulls else None)
        text = _values(_folders(path)).get(self.name)
        if text is None:
            return np.array([null_of(np.dtype(float)) if self.kind is float else None])
        as_object = self.kind is str or (self.kind is int and self.has_nulls)
        try:
            return np.array([self.kind(text)], object if as_object else self.kind)
        except (ValueError, OverflowError):
            raise InvalidArgumentError(
                f"{path}: column {self.name!r} is {text!r}, which is no {self.kind.__name__}: "
                f"pass hive_partitioning={{{self.name!r}: str}}"
            ) from None


def partition_keys(paths: Sequence[str], kinds: Mapping[str, type]) -> tuple[Key, ...]:
    """The columns of these files, with the types in `kinds` or else those that fit all files.

    They start at the folder that all the files share, or at the partitions that lead straight to
    it. A folder further out, such as an experiment's `lr=0.1`, is no part of the table.
    """
    folders = sorted(set(map(_folders, paths)))
    levels = zip(*folders, strict=False)
    start = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    while start and _FOLDER.fullmatch(folders[0][start - 1]):
        start -= 1
    found = [_values(names[start:]) for names in folders]
    keys = []
    for name in dict.fromkeys([*(name for values in found for name in values), *kinds]):
        texts = {values.get(name) for values in found}
        are_integers = all(_is_integer(text) for text in texts if text is not None)
        keys.append(Key(name, kinds.get(name, int if are_integers else str), None in texts))
    return tuple(keys)


class Partition(NamedTuple):
    """The rows that have the same values in a sink's `partition_by`.

    Attributes:
        folder: Where their files go, with a slash at its end, or empty.
        values: Those values by column, as JSON.

    Examples:
        >>> next(encoding_of("jsonl", partition_by="city").partitions([{"city": "a/b"}])).folder
        'city=a%2Fb/'
    """

    folder: str = ""
    values: str = "{}"


def partitions_of(rows: Items, names: tuple[str, ...]) -> Iterator[Partition | Misfit]:
    if isinstance(rows, Columns) and isinstance(rows.arrays, Mapping):
        rows = Columns({n: rows.arrays[n] for n in names if n in rows.arrays}, len(rows))
    for row in rows:
        try:
            if not isinstance(row, Mapping):
                raise Misfit(f"must be a dict by column, not {row!r:.80}")
            yield _partition(names, *[_plain(name, row.get(name)) for name in names])
        except Misfit as misfit:
            yield misfit


def _plain(name: str, value: Any) -> str | int | datetime.date | None:
    is_day = isinstance(value, np.datetime64) and value.dtype == "datetime64[D]"
    if is_day or (isinstance(value, np.generic) and value.dtype.kind in "biuU"):
        value = value.item()
    if isinstance(value, str | None) or type(value) is datetime.date:
        return value
    if isinstance(value, int) and -(2**63) <= value < 2**63:
        return value
    raise Misfit(
        f"does not fit column {name!r}: partition_by takes text, 64-bit integers, bools and dates, "
        f"not {value!r:.80}"
    )


@lru_cache(1024, typed=True)
def _partition(names: tuple[str, ...], *values: Any) -> Partition:
    folder, by_name = "", dict(zip(names, values, strict=True))
    for name, value in by_name.items():
        text = json.dumps(value) if isinstance(value, int) else value
        try:
            level = f"{_escaped(name)}={_NULL if value is None else _escaped(format(text))}"
        except UnicodeError as error:
            raise Misfit(f"does not fit column {name!r}: {error}") from None
        if len(level) > _LONGEST_NAME:
            raise Misfit(f"does not fit column {name!r}: {value!r:.80} is too long for a folder")
        folder += f"{level}/"
    return Partition(folder, json.dumps(by_name, default=lambda day: {"date": day.isoformat()}))


def _escaped(text: str) -> str:
    """Readers skip names that start with `.` or `_`, or end in `.crc`, and `_NULL` is taken."""
    return re.sub(r"^[._]|\.(?=crc$)", lambda m: f"%{ord(m[0]):X}", quote(text, safe=""))


def _folders(path: str) -> tuple[str, ...]:
    names = path.partition("::")[0].replace(os.sep, "/").split("/")[:-1]
    return tuple(map(unquote, names) if is_http(path) else names)


def _values(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (match.groups() for match in map(_FOLDER.fullmatch, folders) if match)
    return {unquote(name): None if text == _NULL else unquote(text) for name, text in pairs}


def _is_integer(text: str) -> bool:
    """One with a leading zero is a code, and stays text."""
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
