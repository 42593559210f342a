"""Checks of arguments with aiodata's own messages, for connectors, sinks and recipes."""

from aiodata._checks import awaits, check_integer, check_positive, import_extra, require
from aiodata._typing import FileOptions

__all__ = ["FileOptions", "awaits", "check_integer", "check_positive", "import_extra", "require"]
