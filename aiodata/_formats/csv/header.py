"""The first row of a CSV file: its names, and the signs that it is not what it was taken for."""

from collections.abc import Sequence
from dataclasses import replace

from aiodata._checks import require
from aiodata._formats.csv.cells import first_row, split_cells, why_not_split
from aiodata._formats.csv.column import FLOAT
from aiodata._formats.csv.dialect import Dialect
from aiodata._formats.csv.rows import Rows
from aiodata._formats.csv.sniff import DELIMITERS
from aiodata._io.text import excerpt
from aiodata.errors import InvalidArgumentError

_TITLE_ADVICE = "if lines stand above the header, pass their number as skip_rows"


def header_of(rows: Rows, dialect: Dialect, path: str) -> tuple[str, ...]:
    return tuple(cell.strip() for cell in first_row(rows, dialect, path))


def check_header(found: Sequence[str], width: int, header: Sequence[str] | None, path: str) -> None:
    """Compare a file's header with the first file's, or only its width if the user gave names."""
    if header is not None and found != header:
        pairs = zip((*found, None), (*header, None), strict=False)
        index, (name, expected) = next((i, p) for i, p in enumerate(pairs) if p[0] != p[1])
        raise InvalidArgumentError(
            f"{path}: the header differs from the first file's: column {index} is {name!r}, "
            f"not {expected!r}; read files with other columns, delimiters or titles separately"
        )
    check_names(found, width - (len(found) < width), width, path)


def check_names(found: Sequence[str], named: int, width: int, path: str) -> None:
    """The header may end in a delimiter too, if the rows do."""
    require(
        len(found) == named or (len(found) == width and not found[-1]),
        f"{path}: column_names has {named} names, but the header has {len(found)} cells, the first "
        f"being {excerpt(found[0])}: check field_delim, and {_TITLE_ADVICE}",
    )


def is_padded(rows: Rows, dialect: Dialect) -> bool:
    """Tell whether the first row is written like `a, b, c`."""
    row, delimiter = rows.row(0), dialect.field_delim.encode()
    count = int(rows[:1].count(dialect.field_delim)[0])
    if delimiter == b" " or count == 0 or row.count(delimiter + b" ") < count:
        return False
    # Without quotes, the count cannot have been made up by delimiters within cells.
    bare = b"".join(row.split(b'"')[::2]) if dialect.use_quote_delim else row
    return bare.count(delimiter) == bare.count(delimiter + b" ")


def check_shape(rows: Rows, dialect: Dialect, width: int, path: str) -> None:
    """Refuse a file in which most of the first rows do not fit: the options are wrong for it."""
    body = rows[1:] if dialect.header else rows
    fitting = set(split_cells(body, dialect, width, [0]).rows.tolist())
    if len(fitting) < len(body) / 2:
        index = min(set(range(len(body))) - fitting)
        cause = why_not_split(body, index, dialect, width)
        raise InvalidArgumentError(f"{path}, row {index + 1}: {cause}")


def row_width(rows: Rows, dialect: Dialect, named: int) -> int:
    """The cells in a row: one more than are `named`, if all the rows end in a delimiter."""
    body = rows[1:] if dialect.header else rows
    if not has_one_more_cell(body, dialect, named):
        return named
    [last] = split_cells(body, _trimming(dialect), named + 1, [named]).columns
    return named + (len(last) > 0 and not any(last.to_pylist()))


def has_one_more_cell(body: Rows, dialect: Dialect, named: int) -> bool:
    """A few rows may be damaged. Reading reports those."""
    return len(body) > 0 and bool((body.count(dialect.field_delim) == named).mean() >= 0.9)


def has_row_names(rows: Rows, dialect: Dialect, named: int) -> bool:
    """Whether each row starts with a name that the header has no cell for, as R writes tables.

    The other reading is a title above a header, whose cells are words even above numbers.
    """
    body = rows[1:]
    if not dialect.header or not has_one_more_cell(body, dialect, named):
        return False
    cells = split_cells(body, _trimming(dialect), named + 1, range(named + 1)).columns
    columns = [column.to_pylist() for column in cells]
    if len(set(columns[0])) < max(1, len(columns[0])) or "" in columns[0]:
        return False
    is_quoted = rows.row(0)[:1] == body.row(0)[:1] == b'"'
    has_number = any(FLOAT.fullmatch(dialect.plain_number(column[0])) for column in columns)
    return (named > 1 or is_quoted) and (has_number or not any(map(_has_numbers, columns)))


def _has_numbers(column: list[str]) -> bool:
    return any(map(FLOAT.fullmatch, column))


def _trimming(dialect: Dialect) -> Dialect:
    return replace(dialect, trim_spaces=dialect.field_delim != " ")


def check_delimiter_used(rows: Rows, dialect: Dialect, path: str) -> None:
    """Refuse a table of one column that some other character divides."""
    if rows[:1].count(dialect.field_delim)[0]:
        return
    for other in (DELIMITERS + " ").replace(dialect.field_delim, ""):
        counts = rows.count(other)
        if other == " ":
            regular = len(rows) > 1 and counts[0] and (counts == counts[0]).all()
            cells = rows.row(len(rows) - 1).decode(errors="replace").split()
            likely = regular and any(map(FLOAT.fullmatch, cells))
        else:
            below_title = len(rows) > 2 and counts[-1] and (counts == counts[-1]).mean() > 0.6
            likely = counts[0] or below_title
        require(
            not likely,
            f"{path}: the cells seem to be separated by {other!r}: pass field_delim={other!r}, "
            f"and {_TITLE_ADVICE}; if they are not, pass column_names",
        )


def check_one_delimiter(rows: Rows, dialect: Dialect, width: int, path: str) -> None:
    """Refuse `Name;Price, EUR` above `Tea;1,5`, which commas divide as evenly as semicolons.

    `width` is the number of names that the user gave, or 0.
    """
    if len(rows) <= dialect.header or not rows[:1].count(dialect.field_delim)[0]:
        return
    for other in DELIMITERS.replace(dialect.field_delim, ""):
        cells = rows.count(other) + 1
        require(
            cells[0] == 1 or (cells == (width or cells[0])).mean() < 0.75,
            f"{path}: the cells may be separated by {other!r} or by {dialect.field_delim!r}: "
            f"pass field_delim={other!r} or field_delim={dialect.field_delim!r}",
        )


def names_from(
    rows: Rows, dialect: Dialect, header: Sequence[str], width: int, path: str
) -> dict[int, str]:
    """Name the columns by their index, leaving out the empty ones that trailing delimiters make."""
    names = {index: name for index, name in enumerate(header) if name}
    unnamed = [index for index, name in enumerate(header) if not name]
    columns = split_cells(rows[1:], _trimming(dialect), width, unnamed).columns if unnamed else []
    for index, column in zip(unnamed, columns, strict=True):
        if any(column.to_pylist()):
            require(
                index == 0,
                f"{path}: column {index} has no name in the header: {_TITLE_ADVICE}; "
                "otherwise pass column_names",
            )
            names[0] = "Unnamed: 0"  # pandas writes its index so, and reads it by this name.
    return dict(sorted(names.items()))


def check_is_header(header: Sequence[str], path: str) -> None:
    """Refuse a first row that looks like data. pandas names columns 0, 1, 2 and so on."""
    numbers = [name for name in header if FLOAT.fullmatch(name) and name[-1].isdigit()]
    counts_up = numbers == [str(index) for index in range(len(numbers))]
    if not counts_up and (len(numbers) == len(header) or any("." in name for name in numbers)):
        raise InvalidArgumentError(
            f"{path}: a column is named {numbers[0]!r}: if that is so, pass header=True; "
            "if the file has no header, pass header=False and column_names"
        )
