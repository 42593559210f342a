"""What a sink needs of a format, and the encoding of those that store one record after another."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from typing import IO, Any, BinaryIO

from aiodata._elements.columns import Items, take
from aiodata._formats.format import Format, Misfit
from aiodata._formats.parquet.hive import Partition, partitions_of
from aiodata._io.compression import compressing

SUFFIXES = {None: "", "gzip": ".gz", "zlib": ".zlib", "zstd": ".zst", "bz2": ".bz2", "xz": ".xz"}


class Encoder(ABC):
    """Writes one file. Its methods block.

    Attributes:
        size: The bytes of its rows so far, before compression.

    Examples:
        >>> import io
        >>> encoder = encoding_of("jsonl").open(stream := io.BytesIO())
        >>> encoder.write([1, 2, 3], limit=4), encoder.finish(), stream.getvalue()
        (2, None, b'1\\n2\\n')
    """

    size: int = 0

    @abstractmethod
    def write(self, rows: Sequence[Any], limit: float) -> int:
        """Write some of the first rows, and count them. With 0, they need a new file.

        Args:
            rows: One or more elements.
            limit: It stops with the row that brings `size` to this.

        Raises:
            Misfit: The first row cannot be stored. The file is as it was.
        """

    @abstractmethod
    def finish(self) -> None:
        """Write the end of the file."""

    @abstractmethod
    def close(self) -> None:
        """Free what it holds, whether or not the file is finished. The stream stays open."""


class Encoding(ABC):
    """How one run writes a format: the ending of its files, their schema and their folders.

    Attributes:
        suffix: Such as `".jsonl.gz"`.
        partition_by: The columns that become folders.

    Examples:
        >>> encoding_of("jsonl", compression="gzip").suffix
        '.jsonl.gz'
    """

    suffix: str
    partition_by: tuple[str, ...] = ()

    @abstractmethod
    def open(self, stream: BinaryIO, partition: Partition = Partition()) -> Encoder:  # noqa: B008
        """Begin a file.

        Args:
            stream: Where its bytes go.
            partition: That of all of its rows.
        """

    @property
    def schema(self) -> str | None:
        """What later files must agree with, as text for `adopt`."""
        return None

    def adopt(self, schema: str | None) -> bool:
        """Take on the schema of the published files. False if rows written since clash with it.

        Args:
            schema: The `schema` of the encoding that wrote them.
        """
        return True

    def partitions(self, rows: Sequence[Any]) -> Iterator[Partition | Misfit]:
        """For each row, its partition or why it has none.

        Args:
            rows: Dicts by column.
        """
        return partitions_of(rows, self.partition_by)

    def select(self, rows: Sequence[Any], indices: Sequence[int]) -> Sequence[Any]:
        """Some of the rows, with no more conversion than it takes.

        Args:
            rows: Elements, which may be held as columns.
            indices: Their places.
        """
        return take(rows, indices)


class RecordEncoding(Encoding):
    def __init__(self, format: Format, compression: str | None) -> None:
        self._format, self._compression = format, compression
        self.suffix = f".{format.suffixes[0]}{SUFFIXES[compression]}"

    def open(self, stream: BinaryIO, partition: Partition = Partition()) -> Encoder:  # noqa: B008
        stack = ExitStack()
        if self._compression:
            stream = stack.enter_context(compressing(stream, self._compression))
        return RecordEncoder(stream, self._format.encoder(), stack, self._format.ending)


class RecordEncoder(Encoder):
    def __init__(
        self, stream: IO[bytes], encode: Callable[[Any], bytes], own: ExitStack, ending: bytes = b""
    ) -> None:
        self._stream, self._encode, self._own, self._ending = stream, encode, own, ending

    def write(self, rows: Items, limit: float) -> int:
        for count, row in enumerate(rows):
            try:
                data = self._encode(row)
            except (Misfit, TypeError, ValueError) as error:
                if count:
                    return count
                if isinstance(error, Misfit):
                    raise
                raise Misfit(f"cannot be stored: {error}") from error
            self._stream.write(data)
            self.size += len(data)
            if self.size >= limit:
                return count + 1
        return len(rows)

    def finish(self) -> None:
        self._stream.write(self._ending)
        self._own.close()

    def close(self) -> None:
        with suppress(Exception):  # the file is being discarded, for an error that matters more
            self._own.close()
