"""The protocols with which to extend aiodata."""

from aiodata._core.protocols.sink import Changes, Part, Sink, SinkContext, SinkSession
from aiodata._core.protocols.source import (
    Assigned,
    Page,
    PartitionedSource,
    Revoked,
    SourceContext,
    SourceSession,
)
from aiodata._formats.format import Block, Format, Place
from aiodata._io.readable import Readable
from aiodata._operators.progress import state_of

__all__ = [
    "Assigned",
    "Block",
    "Changes",
    "Format",
    "Page",
    "Part",
    "PartitionedSource",
    "Place",
    "Readable",
    "Revoked",
    "Sink",
    "SinkContext",
    "SinkSession",
    "SourceContext",
    "SourceSession",
    "state_of",
]
