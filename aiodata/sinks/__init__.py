"""Sinks that need no server. They use only the public names of `aiodata.abc`."""

from aiodata.sinks._file_sink import FileSink

__all__ = ["FileSink"]
