"""Choosing a CSV column's type from its first cells."""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from aiodata._formats.csv.cells import is_among, may_have_leading_zero, pyarrow
from aiodata._formats.csv.column import FLOAT, LEADING_ZERO, WHOLE, Column, exact_up_to, is_rounded
from aiodata._formats.csv.dialect import MARKERS, NANS, Dialect
from aiodata._io.text import excerpt
from aiodata.errors import InvalidArgumentError

FIRST_CELLS = 100

_PUNCTUATED = re.compile(
    r"[-+]?(\d+,\d+|\d{1,3}([.,' \xa0\u202f]\d{3})+[.,]\d+|\d{1,3}([,'\xa0\u202f]\d{3})+)"
)
# Such as $5, 5%, (5), 5-, or with a typographic minus or a full-width point.
_AMOUNT = re.compile(r"[-(]?[$€£¥\u2212(] ?-?[\d.,]+\)?|-?[\d.,]+\s?[-$€£¥%]|\d+\uff0e\d+")
_PHONE = re.compile(r"\+[1-9]\d{7,14}")  # as E.164 writes it
_WORDS_KEPT = 8
_MOSTLY = 0.75  # of a column's cells look like phone numbers. Fewer may be signed amounts.
_STRAY = 0.01  # the share of words up to which they are taken for damage in a column of numbers


@dataclass
class Evidence:
    """What has been seen of one column."""

    name: str
    index: int
    dialect: Dialect
    float_type: Any
    first: list[str] = field(default_factory=list)  # of the cells that are not empty
    cells: int = 0  # that are neither empty nor markers
    numbers: int = 0
    integers: int = 0
    nans: int = 0
    phones: int = 0  # integers that look like +4915112345678
    has_gaps: bool = False
    needs_float64: bool = False
    past_float64: bool = False  # a whole number that it would round
    has_code: bool = False  # digits that no number type would keep as they are
    has_prose: bool = False  # a word that is no punctuated number
    marker: tuple[str, str] | None = None  # the first, and where it is
    words: dict[str, str] = field(default_factory=dict)  # a few other cells, and where they are

    def add(self, text: Any, enough: int | None, where: Callable[[int], str]) -> None:
        """Look at an Arrow array of cells, until there have been `enough`."""
        room = None if enough is None else enough - self.cells
        if self._add_plain(text[:room]):
            return
        compute = pyarrow("pyarrow.compute")
        text = compute.utf8_trim_whitespace(text)
        places = np.flatnonzero(~is_among(text, self.dialect.missing))
        self.first += text.take(places[: FIRST_CELLS - len(self.first)]).to_pylist()
        if (marked := is_among(text, MARKERS)[places]).any():
            place = int(places[marked.argmax()])
            self.marker = self.marker or (text[place].as_py(), where(place))
            places = places[~marked]
        self.has_gaps |= len(places) < len(text)
        places = places[:room]
        self.cells += len(places)
        text = numbers = text.take(places)
        for old, new in self.dialect.number_edits:
            numbers = compute.replace_substring(numbers, old, new)
        if not self._add_numbers(numbers):
            fits = _matches(numbers, FLOAT)
            self._add_words(
                text.filter(pyarrow().array(~fits)), lambda index: where(places[~fits][index])
            )
            self._add_numbers(numbers.filter(pyarrow().array(fits)))

    @property
    def is_text(self) -> bool:
        """Whether no more cells are needed to tell that."""
        are_mostly_words = self.has_prose and self.numbers < 0.5 * self.cells
        return self.has_code or (are_mostly_words and self.cells >= FIRST_CELLS)

    def column(self, skips_errors: bool) -> Column:
        """With `skips_errors`, the rows of a few stray words are left to be skipped."""
        zeros = not self.dialect.markers
        text = Column(self.name, self.index, "str", "" if zeros else None, inferred=True)
        if self.has_code or not self.cells or self.phones > self.cells * _MOSTLY:
            return text
        odd = self.cells - self.numbers
        are_stray = odd <= _STRAY * self.cells and not any(map(_is_number, self.words))
        if odd and not (skips_errors and are_stray):
            self._question_words()
            return text
        if self.marker and zeros and not skips_errors:
            raise self._doubt(*self.marker, "stands among numbers")
        if self.integers and self.integers + self.nans * (not zeros) == self.numbers:
            nullable = not zeros and (self.has_gaps or self.nans > 0)
            return replace(text, type="int64", default=0 if zeros else None, nullable=nullable)
        if self.past_float64:
            return text
        dtype = np.dtype(np.float64 if self.needs_float64 else self.float_type)
        return replace(text, type=dtype.name, default=0.0 if zeros else None)

    def _add_plain(self, text: Any) -> bool:
        """The quick way, for cells that all are numbers as Python writes them."""
        is_unusual = self.dialect.number_edits or self.dialect.has_numeric_na
        if is_unusual or self.has_gaps or self.words or not self._add_numbers(text):
            return False
        self.cells += len(text)
        self.first += text[: FIRST_CELLS - len(self.first)].to_pylist()
        return True

    def _add_numbers(self, numbers: Any) -> bool:
        """False, with nothing added, unless all are numbers."""
        if not len(numbers):
            return True
        compute = pyarrow("pyarrow.compute")
        exact = min(exact_up_to(self.float_type), exact_up_to(float))
        are_digits = not compute.ascii_is_decimal(numbers).false_count
        if are_digits and compute.max(compute.binary_length(numbers)).as_py() < math.log10(exact):
            self.integers += len(numbers)
        else:
            try:
                sizes = np.abs(numbers.cast("float64").to_numpy())
            except pyarrow().ArrowInvalid:
                return False
            if self.integers + self.nans == self.numbers:
                unsigned = compute.ascii_ltrim(numbers, "+-")
                self.integers += compute.ascii_is_decimal(unsigned).true_count
                self.nans += int(is_among(numbers, NANS).sum())
                if compute.starts_with(numbers, "+").true_count:
                    self.phones += int(_matches(numbers, _PHONE).sum())
            if (large := sizes >= exact).any():
                self._add_large(numbers.filter(pyarrow().array(large)), sizes[large])
        self.numbers += len(numbers)
        if may_have_leading_zero(numbers):
            self.has_code |= bool(_matches(numbers, LEADING_ZERO, ".*").any())
        return True

    def _add_large(self, numbers: Any, sizes: Any) -> None:
        whole = _matches(numbers, WHOLE)
        too_large = np.isfinite(sizes) & (sizes > float(np.finfo(self.float_type).max))
        self.needs_float64 |= bool(whole.any() or too_large.any())
        for cell in numbers.filter(
            pyarrow().array(whole & (sizes >= exact_up_to(float)))
        ).to_pylist():
            self.past_float64 = self.past_float64 or is_rounded(cell, float)
            self.has_code |= "." not in cell and not (
                len(cell) < 21 and -(2**63) <= int(cell) < 2**63
            )

    def _add_words(self, words: Any, where: Callable[[int], str]) -> None:
        for word in words.unique():
            self.has_prose |= not _PUNCTUATED.fullmatch(text := word.as_py())
            if len(self.words) < _WORDS_KEPT:
                self.words.setdefault(text, where(words.index(word).as_py()))
            elif self.has_prose:
                return

    def _question_words(self) -> None:
        """Do not let a column of numbers become text unnoticed."""
        word, where = next(iter(self.words.items()))
        if not self.has_prose:
            raise self._doubt(word, where, "may be a number", f"pass {_marks(word)}")
        share = self.numbers / self.cells
        are_few = share >= 1 - _STRAY or (len(self.words) <= 2 and share >= 0.75)
        if self.numbers and all(map(_is_number, self.words)):
            raise self._doubt(word, where, "stands among numbers", "save it as a plain number")
        if are_few:
            raise self._doubt(word, where, "stands among numbers")

    def _doubt(self, word: str, where: str, cause: str, remedy: str = "") -> InvalidArgumentError:
        remedy = remedy or f"if it marks a missing value, pass na_value={word!r}"
        return InvalidArgumentError(
            f"{where}, column {self.name!r}: {excerpt(word)} {cause}: {remedy}; "
            f"if the column is text, pass column_defaults={{{self.name!r}: ''}}"
        )


def _is_number(word: str) -> bool:
    """Though not a plain one, so that it is neither missing nor damage."""
    return bool(_AMOUNT.fullmatch(word) or _PUNCTUATED.fullmatch(word))


def _matches(text: Any, pattern: re.Pattern[str], rest: str = "") -> Any:
    matches = pyarrow("pyarrow.compute").match_substring_regex
    return np.array(matches(text, f"^(?:{pattern.pattern}){rest}$", ignore_case=True))


def _marks(number: str) -> str:
    """The arguments that read a punctuated number."""
    marks = re.findall(r"[^-+\d]", number)
    if marks == [","]:
        may_group = re.fullmatch(r"[-+]?\d{1,3},\d{3}", number)
        return "decimal=','" + (", or thousands=',' if it groups digits" if may_group else "")
    decimal = marks[-1] if marks[-1] != marks[0] else "," if marks[0] == "." else "."
    return f"thousands={marks[0]!r} and decimal={decimal!r}"
