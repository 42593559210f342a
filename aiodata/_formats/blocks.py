"""Blocks, for the formats that find their records one at a time."""

from collections.abc import Generator
from contextlib import closing
from typing import Any, NamedTuple

from aiodata._formats.format import Block, Place

OVERHEAD_BYTES = 128  # of a record's Python objects, so that tiny records fill a block too


class Found(NamedTuple):
    offset: int
    size: int
    record: Any


def in_blocks(
    found: Generator[Found, None, None], start: Place, block_bytes: int
) -> Generator[Block, None, None]:
    """Group records. If `found` raises, the records before the error come out first."""
    records: list[Any] = []
    filled = 0
    with closing(found):
        try:
            for offset, size, record in found:
                if not records:
                    start = Place(offset, start.record)
                records.append(record)
                filled += size + OVERHEAD_BYTES
                if filled >= block_bytes:
                    block, records, filled = Block(start, records), [], 0
                    start = Place(offset, start.record + len(block.records))
                    yield block
        except Exception:
            if records:
                yield Block(start, records)
            raise
    if records:
        yield Block(start, records)
