"""Hive partitions: columns whose values are in the names of folders, as in `year=2024/`."""

import os
import re
from collections.abc import Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
from numpy.typing import NDArray

from aiodata._elements.nulls import null_of
from aiodata._io.urls import is_http
from aiodata.errors import InvalidArgumentError

_NULL = "__HIVE_DEFAULT_PARTITION__"
_FOLDER = re.compile(r"([^=]+)=(.*)")
_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")


class Key(NamedTuple):
    """A partition column."""

    name: str
    kind: type
    has_nulls: bool

    def value_in(self, path: str) -> NDArray[Any]:
        """The value of all rows of this file, as a column of one row."""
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


def _folders(path: str) -> tuple[str, ...]:
    names = path.partition("::")[0].replace(os.sep, "/").split("/")[:-1]
    return tuple(map(unquote, names) if is_http(path) else names)


def _values(folders: Sequence[str]) -> dict[str, str | None]:
    pairs = (match.groups() for match in map(_FOLDER.fullmatch, folders) if match)
    return {unquote(name): None if text == _NULL else unquote(text) for name, text in pairs}


def _is_integer(text: str) -> bool:
    """One with a leading zero is a code, and stays text."""
    return bool(_INTEGER.fullmatch(text)) and -(2**63) <= int(text) < 2**63
