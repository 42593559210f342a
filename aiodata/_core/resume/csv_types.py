"""Formats 1 and 2 name the types that `read_csv` gave its columns, and it now gives others."""

import re
from typing import Any

_TYPES = re.compile(
    # Format 1: a column's, and the options for files that are typed one by one.
    r"(?<=index=\d)(?P<index>\d*), type=.*?, inferred=\w+, whole=\w+\)"
    r"|(?<=True|alse), \((?=None|\[|\().*dtype\(.*?\), \w+\)\)"
    # The same in format 2.
    r"|\(default=.*?(?P<column>index=\d+), "
    r'(?:inferred=True, )?(?P<name>name="(?:[^"\\]|\\.)*").*?\)'
    r"|column_defaults=.*?(?=, column_names=)|default_float_type=\w+|num_rows_for_inference=\w+"
    # A `.tsv` file of one column was read as if it had commas.
    r"""|field_delim=\\?['"](?:,|\\+t)\\?['"],? ?"""
)


def with_present_types(saved: list[Any], present: list[Any]) -> list[Any]:
    """A stored fingerprint, with `present`'s entry for each reader that differs in types alone."""
    pairs = zip(saved, present, strict=False)
    same = [new if _untyped(old) == _untyped(new) else old for old, new in pairs]
    return same + saved[len(same) :]


def _untyped(entry: Any) -> Any:
    if isinstance(entry, dict) and entry.get("reader") == '"read_csv"':
        return {**entry, "codec": _without_types(entry.get("codec", ""))}
    is_csv = isinstance(entry, str) and entry.startswith("read(Csv")
    return _without_types(entry) if is_csv else entry


def _without_types(text: str) -> str:
    return _TYPES.sub(r"\g<index>\g<column>\g<name>", text)
