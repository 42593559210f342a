"""Which bytes of CSV text are inside quotes, found without a loop over them."""

import numpy as np
from numpy.typing import NDArray

from aiodata._formats.csv.dialect import Dialect

Indices = NDArray[np.intp]


class Quotes:
    """The quoting of text that starts at the start of a row.

    Counting quotes is not enough, since one in the middle of a bare cell (5" disk) is just a
    character. So look at each run of quotes. An even run changes nothing. An odd run at the start
    of a cell opens a quotation or closes one. After any other odd run, no quotation is open.
    """

    def __init__(self, data: bytes, dialect: Dialect) -> None:
        self._starts = self.misplaced = np.empty(0, np.intp)
        self._open = np.zeros(1, bool)  # before the first run, and after each
        self.any = dialect.use_quote_delim and b'"' in data
        if self.any:
            self._scan(data, dialect)

    def outside(self, positions: Indices) -> Indices:
        """Keep the positions that are not quoted."""
        if not self.any:
            return positions
        return positions[~self._open[np.searchsorted(self._starts, positions)]]

    def _scan(self, data: bytes, dialect: Dialect) -> None:
        text = np.frombuffer(data + b"\n", np.uint8)  # The newline serves as index -1 too.
        quotes = np.flatnonzero(text == ord('"'))
        firsts = np.flatnonzero(np.diff(quotes, prepend=-2) > 1)
        starts, lengths = quotes[firsts], np.diff(firsts, append=len(quotes))
        before, after = starts - 1, starts + lengths
        if dialect.trim_spaces:
            solid = np.flatnonzero(text != ord(" "))
            before = solid[np.searchsorted(solid, starts) - 1]
            after = solid[np.searchsorted(solid, after)]
        is_edge = np.zeros(256, bool)
        is_edge[list(f"\r\n{dialect.field_delim}".encode())] = True

        odd, starts_cell = lengths % 2 == 1, is_edge[text[before]]
        toggles = np.cumsum(odd & starts_cell)
        at_last_reset = np.maximum.accumulate(np.where(odd & ~starts_cell, toggles, 0))
        self._starts = starts
        self._open = np.append(False, (toggles - at_last_reset) % 2 == 1)

        closes = np.where(self._open[:-1], odd, starts_cell & ~odd)
        # Closing quotes that do not end their cell, and the quote that is never closed.
        self.misplaced = starts[closes & ~is_edge[text[after]]]
        if self._open[-1]:
            self.misplaced = np.append(self.misplaced, starts[-1])
