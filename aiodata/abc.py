"""The protocols with which to extend aiodata."""

from aiodata._core.protocols.logic import LATE, Logic
from aiodata._core.protocols.sink import Changes, Part, Sink, SinkContext, SinkSession
from aiodata._core.protocols.source import (
    Assigned,
    Page,
    PartitionedSource,
    Revoked,
    SourceContext,
    SourceSession,
)
from aiodata._formats.encoding import Encoder, Encoding
from aiodata._formats.encodings import encoding_of
from aiodata._formats.format import Block, Format, Misfit, Place
from aiodata._formats.parquet.hive import Partition
from aiodata._io.readable import Readable
from aiodata._io.store import Store
from aiodata._operators.progress import state_of

__all__ = [
    "LATE",
    "Assigned",
    "Block",
    "Changes",
    "Encoder",
    "Encoding",
    "Format",
    "Logic",
    "Misfit",
    "Page",
    "Part",
    "Partition",
    "PartitionedSource",
    "Place",
    "Readable",
    "Revoked",
    "Sink",
    "SinkContext",
    "SinkSession",
    "SourceContext",
    "SourceSession",
    "Store",
    "encoding_of",
    "state_of",
]
