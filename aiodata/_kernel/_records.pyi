from typing import Any

import numpy as np
from numpy.typing import NDArray

_Counts = NDArray[np.int64]
_Records = tuple[bytes | tuple[NDArray[np.uint8], NDArray[np.int64]], ...]  # or a block and bounds
_Features = tuple[tuple[bytes, int], ...]  # a name and a kind each; no name may come twice

def crc32c(data: bytes, /) -> int: ...
def split_records(data: bytes | memoryview, start: int, limit: int, /) -> tuple[list[bytes], int]:
    """The payloads from `start` on, and where they end.

    It stops at the first record that is damaged, cut short or longer than `limit`. No other thread
    may write to `data` meanwhile.
    """

def find_records(data: memoryview, start: int, limit: int, /) -> tuple[NDArray[np.int64], int]:
    """`split_records`, but each payload is a row of its bounds, counted from `start`."""

def read_records(
    paths: tuple[bytes, ...], places: bytes, /
) -> tuple[list[bytes], list[tuple[int, int, int]]] | None:
    """The payloads at `places`, and each file's number, size and `st_mtime_ns` after its reads.

    A place is four int64s: its index in the result, the number of a path, the record's offset and
    its payload's length. They are read in order, so sort them by file. Gives None if a record
    cannot be read, is damaged or has another length.
    """

def read_rows(
    target: NDArray[Any], paths: tuple[bytes, ...], extents: bytes, numbers: bytes, /
) -> list[tuple[int, int, int]] | None:
    """Fill `target` with rows of one size, and give what `read_records` does of each file.

    The rows are cut from one run of bytes, and `numbers` are their int64 places in it. For each
    file, `extents` has two int64s: where its part of the run ends, and that part's offset in the
    file. Gives None if a row cannot be read.
    """

def fill_rows(
    tokens: NDArray[Any],
    added: tuple[NDArray[np.int32], NDArray[np.int32]] | None,
    places: NDArray[Any],
    documents: tuple[NDArray[Any], ...],
    skip: int,
    /,
) -> None:
    """Cut documents, but for the first `skip` items, into the rows at int64 `places` of `tokens`.

    `added` gets their segment ids and positions. Raises `ValueError` unless the documents have the
    dtype of `tokens`, and fill all of those rows.
    """

def stack_into(batch: NDArray[Any], rows: tuple[Any, ...], /) -> bool:
    """Copy each array into its row, if all are plain, contiguous numbers of that type and shape.

    It lets go of the GIL once, where `np.stack` waits to get it back after each row.
    """

def parse_context(
    records: _Records, features: _Features, /
) -> list[tuple[NDArray[Any], _Counts | int]] | None:
    """For each feature its values, and each record's count of them, or the one that all have.

    Gives None if a record is damaged or a feature is of another kind.
    """

def parse_sequences(
    records: _Records, features: _Features, /
) -> list[tuple[NDArray[Any], _Counts, _Counts]] | None:
    """Likewise: the values, each step's count of them, and each record's count of steps."""

def ends_in_new_row(rows: list[Any], kinds: frozenset[type], /) -> bool:
    """Whether the last is a dict that only this list holds, with values of these types alone."""

def flat_row_size(row: object, /) -> int:
    """`nbytes` of a dict or tuple of up to 256 numbers, strings and plain arrays, or else 0."""

def expand_seed(seed: int, /) -> NDArray[np.uint64]:
    """`SeedSequence(seed).generate_state(4, np.uint64)`, for a seed of up to 64 bits."""
