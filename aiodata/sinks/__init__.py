"""Sinks that need no server. They use only the public names of `aiodata.abc`."""

from aiodata.sinks._file_sink import FileSink
from aiodata.sinks._tee import Tee

__all__ = ["FileSink", "Tee"]
