"""What a file format must provide to be read, resumed and retried by the shared reader."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from numpy.typing import NDArray

if TYPE_CHECKING:
    from aiodata._formats.io.file import File


class Place(NamedTuple):
    """A point between two records of a file."""

    offset: int = 0  # the codec's own unit: for most, bytes of the decompressed file
    record: int = 0  # how many records come before it


class Block(NamedTuple):
    """Consecutive records, as a list or as columns by name."""

    start: Place  # reading from here gives these records first, whatever the block size
    records: list[Any] | dict[str, NDArray[Any]]
    skipped: int = 0  # damaged records passed over, where the user asked for that


class Codec(Protocol):
    """A frozen dataclass. The fields that its `repr` shows must match when a state is restored."""

    def read(self, file: File, start: Place) -> Generator[Block, None, None]:
        """Yield the records from `start` on. On damage, yield the good ones first, then raise."""
