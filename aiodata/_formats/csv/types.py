"""Choosing a CSV column's type from its first cells."""

import math
import re
import warnings
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import DTypeLike

from aiodata._formats.csv.column import FLOAT, INTEGER, LEADING_ZERO, Column
from aiodata._formats.csv.dialect import Dialect
from aiodata._io.text import excerpt
from aiodata.errors import InvalidArgumentError

_NOT_AVAILABLE = {"na", "n/a", "#n/a", "<na>", "null", "none", "nil", "\\n", "?", "-", "--", "."}
_PUNCTUATED = re.compile(
    r"[-+]?(\d+,\d+|\d{1,3}([.,' \xa0\u202f]\d{3})+[.,]\d+|\d{1,3}([,'\xa0\u202f]\d{3})+)"
)
_WHOLE = re.compile(r"[-+]?[0-9]+(\.0*)?")
# Such as $5, 5%, (5), 5-, or with a typographic minus or a full-width point.
_AMOUNT = re.compile(r"[-(]?[$€£¥\u2212(] ?-?[\d.,]+\)?|-?[\d.,]+\s?[-$€£¥%]|\d+\uff0e\d+")
_WORDS_KEPT = 8


@dataclass
class Evidence:
    """What has been seen of one column."""

    name: str
    index: int
    dialect: Dialect
    cells: int = 0
    numbers: int = 0
    integers: int = 0
    whole: int = 0
    largest: float = 0
    has_code: bool = False  # digits that no number type would keep as they are
    has_prose: bool = False  # a word that is neither a mark for "missing" nor a punctuated number
    words: dict[str, str] = field(default_factory=dict)  # a few other cells, and where they are

    def add(self, cell: str, path: str, row: int) -> None:
        if cell.strip() in self.dialect.missing:
            return
        self.cells += 1
        number = self.dialect.plain_number(cell)
        if not FLOAT.fullmatch(number):
            self._add_word(cell.strip(), f"{path}, row {row}")
            return
        is_integer, size = bool(INTEGER.fullmatch(number)), abs(float(number))
        self.numbers += 1
        self.integers += is_integer
        self.whole += bool(_WHOLE.fullmatch(number)) or math.isnan(size)
        self.largest = max(self.largest, size if math.isfinite(size) else 0)
        past_int64 = is_integer and (len(number) > 20 or not -(2**63) <= int(number) < 2**63)
        self.has_code |= past_int64 or bool(LEADING_ZERO.match(number))

    def column(self, float_type: DTypeLike) -> Column:
        text = Column(self.name, self.index, "str", "", inferred=True)
        if self.has_code or not self.cells:
            return text
        if self.words:
            self._question_words()
            return text
        if self.integers == self.cells:
            return replace(text, type="int64", default=0)
        for dtype in (float_type, np.float64):
            floats = replace(
                text, type=np.dtype(dtype).name, default=0.0, whole=self.whole == self.cells
            )
            if self.largest <= floats.largest:
                return floats
        return text

    def _add_word(self, word: str, where: str) -> None:
        self.has_prose |= word.lower() not in _NOT_AVAILABLE and not _PUNCTUATED.fullmatch(word)
        if len(self.words) < _WORDS_KEPT:
            self.words.setdefault(word, where)

    def _question_words(self) -> None:
        """Do not let a column of numbers become text unnoticed."""
        punctuated = next(filter(_PUNCTUATED.fullmatch, self.words), None)
        word = punctuated or next(iter(self.words))
        cell = f"{self.words[word]}, column {self.name!r}: {excerpt(word)}"
        as_text = f"if the column is text, pass column_defaults={{{self.name!r}: ''}}"
        as_missing = f"if it marks a missing value, pass na_value={word!r}"
        if punctuated and not self.has_prose:
            raise InvalidArgumentError(f"{cell} may be a number: pass {_marks(word)}; {as_text}")
        if self.numbers and not self.has_prose:
            raise InvalidArgumentError(f"{cell} stands among numbers: {as_missing}; {as_text}")
        few_words = len(self.words) <= 2 and self.numbers >= 0.75 * self.cells
        if few_words or all(map(_AMOUNT.fullmatch, self.words)):
            cause = f"{cell} is no plain number, so its column is text"
            warnings.warn(f"{cause}: {as_missing}; {as_text}", stacklevel=2)


def _marks(number: str) -> str:
    """The arguments that read a punctuated number."""
    marks = re.findall(r"[^-+\d]", number)
    if marks == [","]:
        may_group = re.fullmatch(r"[-+]?\d{1,3},\d{3}", number)
        return "decimal=','" + (", or thousands=',' if it groups digits" if may_group else "")
    decimal = marks[-1] if marks[-1] != marks[0] else "," if marks[0] == "." else "."
    return f"thousands={marks[0]!r} and decimal={decimal!r}"
