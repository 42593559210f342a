"""How a CSV file is written."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from aiodata._checks import check_choice, check_integer, require
from aiodata._formats.csv.column import FLOAT
from aiodata._io.text import check_encoding

_WORDS = "NA N/A n.a. #N/A #NA <NA> null none nil \\N ? . - -- --- \u2013 \u2014".split()  # noqa: SIM905
_SPREADSHEET_ERRORS = [
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
    "#NUM!",
    "#NULL!",
    "#SPILL!",
    "#CALC!",
    "#ERROR!",
]
# What stands for a missing value among numbers. In text, `NA` may be Namibia.
MARKERS = frozenset(
    [*_SPREADSHEET_ERRORS, *(case(w) for w in _WORDS for case in (str.lower, str.upper, str.title))]
)
NANS = frozenset(["nan", "NaN", "NAN"])  # and among integers


@dataclass(frozen=True)
class Dialect:
    free = ("markers",)

    field_delim: str = ","
    use_quote_delim: bool = True
    na_value: str | Sequence[str] = ""  # An empty cell is missing whatever this says.
    header: bool = True
    comment: str | None = None  # Only at the start of a line.
    encoding: str = "utf-8"
    skip_rows: int = 0  # Lines above the header, blank ones included.
    decimal: str = "."
    thousands: str | None = None
    trim_spaces: bool | None = None  # None: if the first row has a space after every delimiter.
    markers: bool = True  # Whether `MARKERS` are missing. If not, a missing cell is a zero.

    def __post_init__(self) -> None:
        check_delimiter(self.field_delim)
        check_encoding(self.encoding)
        check_integer("skip_rows", self.skip_rows, minimum=0)
        check_choice("decimal", self.decimal, ".", ",")
        for name in ("header", "use_quote_delim"):
            value = getattr(self, name)
            require(isinstance(value, bool), f"{name} must be True or False, not {value!r}")
        for name in ("comment", "thousands"):
            mark = getattr(self, name)
            valid = mark is None or (isinstance(mark, str) and len(mark) == 1)
            require(valid, f"{name} must be one character, not {mark!r}")
        require(self.thousands != self.decimal, "thousands and decimal must differ")
        require(self.comment != self.field_delim, "comment and field_delim must differ")
        require(
            not self.trim_spaces or self.field_delim != " ", "trim_spaces needs another field_delim"
        )
        if isinstance(self.na_value, list):
            object.__setattr__(self, "na_value", tuple(self.na_value))
        valid = isinstance(self.na_value, str | tuple) and all(
            isinstance(v, str) for v in self.na_value
        )
        require(valid, f"na_value must be a string or a list of strings, not {self.na_value!r}")

    @cached_property
    def missing(self) -> frozenset[str]:
        return frozenset(
            ["", *([self.na_value] if isinstance(self.na_value, str) else self.na_value)]
        )

    @cached_property
    def has_numeric_na(self) -> bool:
        return any(FLOAT.fullmatch(mark) for mark in self.missing)

    def missing_in(self, kind: str) -> frozenset[str]:
        """The cells that are missing in a column whose dtype is of this kind."""
        if kind == "O" or not self.markers:
            return self.missing
        return self._missing_floats if kind == "f" else self._missing_integers

    @cached_property
    def _missing_floats(self) -> frozenset[str]:
        return self.missing | MARKERS

    @cached_property
    def _missing_integers(self) -> frozenset[str]:
        return self.missing | MARKERS | NANS

    @cached_property
    def number_edits(self) -> list[tuple[str, str]]:
        """The replacements that turn a number as written here into one as Python writes it."""
        edits = [(self.thousands, "")] if self.thousands else []
        if self.decimal == ",":
            # A point is then no decimal point, and must not be read as one.
            edits += [(".", "?"), (",", ".")]
        return edits

    def plain_number(self, cell: str) -> str:
        cell = cell.strip()
        for old, new in self.number_edits:
            cell = cell.replace(old, new)
        return cell


def check_delimiter(value: object) -> None:
    valid = (
        isinstance(value, str) and len(value) == 1 and value.isascii() and value not in '"\r\n\0'
    )
    require(valid, f"field_delim must be one ASCII character, not a quote or newline: {value!r}")
