"""What a file format must provide to be read, resumed and retried by the shared reader."""

from collections.abc import Generator, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from numpy.typing import NDArray

from aiodata._io.file import File


class Place(NamedTuple):
    """A point between two records of a file."""

    offset: int = 0  # the codec's own unit: for most, bytes of the decompressed file
    record: int = 0  # how many records come before it


class Block(NamedTuple):
    """Consecutive records, as a list or as columns by name."""

    start: Place  # reading from here gives these records first, whatever the block size
    records: list[Any] | dict[str, NDArray[Any]]
    skipped: int = 0  # damaged records passed over, where the user asked for that
    types: Mapping[str, Any] | None = None  # Arrow's, of columns whose values do not show them


class Codec(Protocol):
    """A frozen dataclass. A state records its fields, but for those that it lists in `free`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def block_bytes(self) -> int:
        """A field, which the reader lowers when memory is short."""

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        """Yield the records from `start` on. On damage, yield the good ones first, then raise."""
