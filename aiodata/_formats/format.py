"""What a file format provides. Listing, dealing, retrying and resuming are the shared reader's."""

import io
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from numpy.typing import ArrayLike, NDArray

from aiodata._elements.columns import Columns
from aiodata._io.file import File
from aiodata._io.part import FilePart
from aiodata.errors import DataLossError, InvalidArgumentError


class Place(NamedTuple):
    """A point between two records of a file.

    Attributes:
        offset: Bytes of the decompressed file. A format that has neither `cut` nor `index` may
            count something else. It is 0 only at the start of the file.
        record: How many records come before it.

    Examples:
        >>> Place()
        Place(offset=0, record=0)
    """

    offset: int = 0
    record: int = 0


class Block(NamedTuple):
    """Consecutive records of a file.

    Attributes:
        start: Reading from here gives these records first, whatever the `block_bytes`.
        records: A list, or a dict of arrays with a row for each record.
        skipped: How many damaged records were passed over, where the user asked for that.
        types: The Arrow types of the columns whose values do not show them.

    Examples:
        >>> Block(Place(120, 7), ["eighth", "ninth"]).start.record
        7
    """

    start: Place
    records: list[Any] | dict[str, NDArray[Any]]
    skipped: int = 0
    types: Mapping[str, Any] | None = None


class Misfit(Exception):
    """An element cannot be stored. The message goes on from "element 7"."""

    def of_element(self, number: int) -> InvalidArgumentError:
        """The error for the user.

        Args:
            number: The element's place among those that were written.
        """
        return InvalidArgumentError(f"element {number} {self}")


class Format(ABC):
    """A file format, for `read_files`, `IndexedFiles` and `FileSink`. Only `read` is needed.

    Each `file` is a `Readable`. Methods may block, and run on several threads at once. A state
    records the name of its class and its public attributes, and other settings refuse it.

    Attributes:
        block_bytes: About how much to read for one `Block`. It is lowered when memory is short.
        free: The attributes that may change before a restore, such as limits.
        suffixes: Those of its files, without the dot. A sink uses the first.
        ending: The bytes after a file's last record. A file that is cut is read with them.
        streams: False if it opens a local file by its `path`, and not through `File`.

    Examples:
        >>> class Whole(Format):
        ...     def read(self, file, start):
        ...         with file.open() as stream:
        ...             yield Block(start, [stream.read()])
        >>> with open("note", "wb") as note:
        ...     _ = note.write(b"all of it")
        >>> list(ad.read_files("note", Whole()))
        [b'all of it']
    """

    block_bytes: int = 1 << 20
    free: ClassVar[tuple[str, ...]] = ("block_bytes",)
    suffixes: ClassVar[tuple[str, ...]] = ()
    ending: bytes = b""
    streams: ClassVar[bool] = True

    @abstractmethod
    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        """Yield the records from a place on.

        Args:
            file: The file to read.
            start: `Place()`, or the start of a record.

        Raises:
            DataLossError: For damage, after the good records before it.
        """

    def cut(self, file: File, start: int, stop: int) -> int | None:
        """The first start of a record in a range of bytes, or `None` if there is none.

        Define it only if the bytes nearby prove that a record starts there.

        Args:
            file: The file to read.
            start, stop: The range, which never starts at 0.
        """
        raise NotImplementedError

    def index(self, file: File) -> Iterator[ArrayLike]:
        """Yield the offsets of all records, several at a time and in order.

        Args:
            file: The file to read.
        """
        raise NotImplementedError

    def sections(self, file: File) -> Sequence[tuple[int, int]]:
        """The records and the bytes of each section, where a file lists them, as Parquet's does.

        Such a format's offsets count records, and it needs a `read_until` of its own.

        Args:
            file: The file to read.
        """
        raise NotImplementedError

    def can_cut(self) -> bool:
        """Whether its settings let a file be cut, by any of the three methods above."""
        return True

    def read_until(self, file: File, start: Place, stop: int) -> Generator[Block, None, None]:
        """`read`, up to a cut. By default the file just seems to end there.

        Args:
            file, start: As for `read`.
            stop: The offset of the first record that is left out.
        """
        return self.read(FilePart.of(file, stop, self.ending), start)

    def decode(self, data: bytes, path: str, offset: int) -> Any:
        """One record, for `IndexedFiles`. By default it calls `read`.

        Args:
            data: The bytes from the record's offset to that of the next.
            path, offset: Where they are, for errors.
        """
        alone = InMemory(path, None, data=data + self.ending, first=offset)
        with closing(self.read(alone, Place(offset))) as blocks:
            for block in blocks:
                for record in records_of(block):
                    return record
        raise DataLossError("no record is where the index has one", path, offset)

    def encoder(self) -> Callable[[Any], bytes]:
        """A function that gives the bytes of each record of one new file, for `FileSink`.

        It raises `ValueError` or `TypeError` for a record that cannot be stored.
        """
        raise NotImplementedError


def defines(format: Format, method: str) -> bool:
    return getattr(type(format), method) is not getattr(Format, method)


def settings_of(format: Format) -> dict[str, Any]:
    """The attributes that decide which records a file has."""
    free = {*format.free, "block_bytes"}
    return {k: v for k, v in vars(format).items() if k not in free and not k.startswith("_")}


def count_records(block: Block) -> int:
    records = block.records
    return len(next(iter(records.values()), ()) if isinstance(records, dict) else records)


def records_of(block: Block) -> Sequence[Any]:
    records = block.records
    return list(Columns(records, count_records(block))) if isinstance(records, dict) else records


@dataclass(frozen=True)
class InMemory(File):
    """A file of which only the bytes from offset `first` on are at hand."""

    data: bytes = field(kw_only=True, repr=False)
    first: int = field(kw_only=True)
    can_be_scanned = False

    @contextmanager
    def open(self, offset: int = 0) -> Iterator[io.BufferedReader]:
        yield io.BufferedReader(io.BytesIO(self.data[offset - self.first :]))
