"""The protocols with which to extend aiodata."""

from aiodata._formats.format import Block, Format, Place
from aiodata._io.readable import Readable

__all__ = ["Block", "Format", "Place", "Readable"]
