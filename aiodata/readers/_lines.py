"""Readers of text with a record on each line."""

from typing import Any, Literal, Unpack, overload

from aiodata._elements.spec import SCALAR_OBJECT
from aiodata._formats.lines import JsonLines, TextLines
from aiodata._typing import ReaderOptions
from aiodata.dataset import Dataset
from aiodata.readers._reading import KeyedOptions, Reading

_LONGEST_LINE = 64 << 20


class _Lines(ReaderOptions, total=False):
    encoding: str
    max_line_bytes: int


@overload
def read_text_lines(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Lines]
) -> Dataset[str]: ...
@overload
def read_text_lines(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Lines]
) -> Dataset[tuple[str, str]]: ...
@overload
def read_text_lines(files: Any, *, with_keys: bool, **options: Unpack[_Lines]) -> Dataset[Any]: ...
def read_text_lines(
    files: Any,
    *,
    encoding: str = "utf-8",
    max_line_bytes: int = _LONGEST_LINE,
    **options: Unpack[KeyedOptions],
) -> Dataset[Any]:
    r"""Read each line of text files as a `str`, without its line ending.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        encoding: That of the files.
        max_line_bytes: The limit on the size of a line, by default 64 MiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, for a line that is too long or is not in `encoding`.

    Examples:
        >>> with open("poem.txt", "w") as file:
        ...     print("to be", "or not", sep="\n", file=file)
        >>> list(ad.read_text_lines("poem.txt"))
        ['to be', 'or not']
    """
    codec = TextLines(encoding, max_line_bytes)
    return Reading("read_text_lines", files, **options).using(codec, SCALAR_OBJECT)


@overload
def read_jsonl(
    files: Any, *, with_keys: Literal[False] = False, **options: Unpack[_Lines]
) -> Dataset[Any]: ...
@overload
def read_jsonl(
    files: Any, *, with_keys: Literal[True], **options: Unpack[_Lines]
) -> Dataset[tuple[str, Any]]: ...
@overload
def read_jsonl(files: Any, *, with_keys: bool, **options: Unpack[_Lines]) -> Dataset[Any]: ...
def read_jsonl(
    files: Any,
    *,
    encoding: str = "utf-8",
    max_line_bytes: int = _LONGEST_LINE,
    **options: Unpack[KeyedOptions],
) -> Dataset[Any]:
    r"""Read the JSON value on each line that is not blank.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        encoding: That of the files.
        max_line_bytes: The limit on the size of a line, by default 64 MiB.
        **options: The options of every reader, which `aiodata.readers` lists.

    Raises:
        DataLossError: When read, for a line that is not JSON, is too long or is not in `encoding`.

    Examples:
        >>> with open("events.jsonl", "w") as file:
        ...     print('{"id": 1}', '{"id": 2}', sep="\n", file=file)
        >>> list(ad.read_jsonl("events.jsonl"))
        [{'id': 1}, {'id': 2}]
    """
    return Reading("read_jsonl", files, **options).using(JsonLines(encoding, max_line_bytes))
