"""The reader of a user's own format."""

from typing import Any, Unpack

from aiodata._checks import require
from aiodata._formats.format import Format
from aiodata.dataset import Dataset
from aiodata.readers._reading import KeyedOptions, Reading


def read_files(files: Any, format: Format, **options: Unpack[KeyedOptions]) -> Dataset[Any]:
    """Read files of your own format, with all that the other readers do.

    Args:
        files: A path, a folder, a pattern, a URL, a list of those, or a dataset of paths.
        format: An instance of a subclass of `aiodata.abc.Format`.
        **options: The options of every reader, which `aiodata.readers` lists.

    Examples:
        >>> from aiodata.abc import Block, Format
        >>> class WholeFile(Format):
        ...     def read(self, file, start):
        ...         with file.open() as stream:
        ...             yield Block(start, [stream.read()])
        >>> with open("note", "w") as file:
        ...     print("hello", end="", file=file)
        >>> list(ad.read_files("note", WholeFile()))
        [b'hello']
    """
    require(
        isinstance(format, Format),
        f"format must be an instance of aiodata.abc.Format, not {format!r:.80}",
    )
    return Reading("read_files", files, **options).using(format)
