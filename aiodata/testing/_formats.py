"""The check of a file format."""

import copy
import os
import tempfile
import warnings
from collections import Counter
from typing import Any

import numpy as np

import aiodata as ad
from aiodata.abc import Format

_BLOCK_BYTES = 1, 7, 100
_PARTITIONS = 2, 3, 16
_RESUMES = 12


async def check_format(format: Format, path: str | os.PathLike[str], records: Any = None) -> None:
    """Check that a format gives one file's records in every way that aiodata may ask for them.

    It resumes with several sizes of block, cuts the file for several numbers of partitions, and
    looks records up by index. It also writes them and reads them back. It leaves out what the
    format does not define.

    Args:
        format: The format to check.
        path: A local file with a few dozen records. Include awkward ones, such as those that hold
            bytes that look like the start of another.
        records: What the file holds, if that is to be checked too.

    Raises:
        AssertionError: It names the way of reading that gave other records.

    Examples:
        >>> import asyncio
        >>> from aiodata.abc import Block, Format
        >>> from aiodata.testing import check_format
        >>> class WholeFile(Format):
        ...     def read(self, file, start):
        ...         with file.open() as stream:
        ...             yield Block(start, [stream.read()])
        >>> with open("note", "w") as file:
        ...     print("hello", end="", file=file)
        >>> asyncio.run(check_format(WholeFile(), "note", [b"hello"]))
    """
    rows = ad.read_files(path, format)
    found = await rows.to_list()
    if not found:
        raise AssertionError(f"no record was read from {path}")
    if records is not None:
        _compare("read", found, records)
    for size in _BLOCK_BYTES:
        await _check_resumes(format, path, size, found)
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as folder:
        warnings.filterwarnings("ignore", ".*cannot be cut")
        if format.can_cut() and _defines(format, "index"):
            _compare("index and decode", ad.IndexedFiles(path, format, index_dir=folder)[:], found)
        for count in _PARTITIONS:
            parts = await rows.data_parallel(1, 0, num_partitions=count).to_list()
            _compare(f"cutting for {count} partitions", parts, found, ordered=False)
        keyed = ad.read_files(path, format, with_keys=True)
        parts = await keyed.data_parallel(1, 0, num_partitions=3).to_list()
        _compare("Place.record", parts, await keyed.to_list(), ordered=False)
        if _defines(format, "encoder"):
            sink = ad.FileSink(
                os.path.join(folder, "new"), format, rows_per_file=len(found) // 2 + 1
            )
            _compare(
                "encoder", await ad.read_files(await rows.write(sink), format).to_list(), found
            )


async def _check_resumes(format: Format, path: Any, size: int, records: list[Any]) -> None:
    format = copy.copy(format)
    object.__setattr__(format, "block_bytes", size)
    rows, found, states = ad.read_files(path, format), [], []
    async with rows.open() as stream:
        async for record in stream:
            found.append(record)
            states.append(stream.state())
    _compare(f"read with block_bytes={size}", found, records)
    for count in range(1, len(found) + 1, len(found) // _RESUMES + 1):
        async with ad.read_files(path, format).open(state=states[count - 1]) as stream:
            rest = [record async for record in stream]
        _compare(f"read from the Block.start of record {count - 1}", rest, records[count:])


def _defines(format: Format, method: str) -> bool:
    return getattr(type(format), method) is not getattr(Format, method)


def _compare(way: str, found: Any, expected: Any, ordered: bool = True) -> None:
    found, expected = ([repr(_plain(record)) for record in each] for each in (found, expected))
    extra, missing = Counter(found) - Counter(expected), Counter(expected) - Counter(found)
    if extra or missing:
        raise AssertionError(f"{way} gave {list(extra)!s:.200} too, and not {list(missing)!s:.200}")
    if ordered and found != expected:
        raise AssertionError(f"{way} gave the records in another order")


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, dict):
        return sorted((str(key), _plain(part)) for key, part in value.items())
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value
