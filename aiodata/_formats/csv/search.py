"""How format 2 guessed at the start of a row in the middle of a file: see `cuts_format_2.py`."""

import re
from itertools import pairwise

import numpy as np

from aiodata._formats.csv.quotes import Quotes
from aiodata._formats.csv.schema import Schema

_ROWS_TO_CHECK = 16
_FEWEST_BYTES = 1 << 12
_MOST_BYTES = 4 << 20


def next_row(data: bytes, schema: Schema, ended: bool) -> int | None:
    """The first line from which many rows fit, if `data` shows it. `ended` is at the file's end."""
    for newline in re.finditer(b"\n", data):
        start, size = newline.end(), _FEWEST_BYTES
        while True:
            text = data[start : start + size]
            is_last = ended and start + size >= len(data)
            if len(text) < size and not ended:
                return None
            count = _fitting_rows(text, schema, is_last)
            if count is None or count >= _ROWS_TO_CHECK or is_last or size >= _MOST_BYTES:
                break
            size += size // 4
        if count:
            return start
    return None


def _fitting_rows(text: bytes, schema: Schema, is_last: bool) -> int | None:
    """How many whole rows `text` has, or `None` if it may have begun within a quoted cell."""
    dialect, text = schema.dialect, text + b"\n" * is_last
    quotes, codes = Quotes(text, dialect), np.frombuffer(text, np.uint8)
    ends = quotes.outside(np.flatnonzero(codes == ord("\n")))
    # From within a quoted cell, its doubled and closing quotes seem to be in a bare one.
    edges = re.escape(f'"\r\n{dialect.field_delim}'.encode())
    found = re.finditer(b'(?<=[^%s])"(?=[%s])' % (edges, edges), text) if quotes.any else ()
    stray = quotes.outside(np.array([match.start() for match in found], np.intp))
    if len(stray) or (quotes.misplaced < (len(text) if is_last else ends.max(initial=0))).any():
        return None
    delimiters = quotes.outside(np.flatnonzero(codes == ord(dialect.field_delim)))
    widths = np.diff(np.searchsorted(delimiters, ends), prepend=0) + 1
    comment = (dialect.comment or "\n").encode()
    lines = (text[start:end].strip() for start, end in pairwise([0, *ends]))
    is_row = np.array([bool(line) and not line.startswith(comment) for line in lines], bool)
    return int(is_row.sum()) if (widths[is_row] == schema.width).all() else None
