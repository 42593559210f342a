"""A topic and a sink in memory, and routines that check implementations of `aiodata.abc`."""

from aiodata.testing._check_sink import check_sink
from aiodata.testing._formats import check_format
from aiodata.testing._logics import check_logic
from aiodata.testing._sink import MemorySink
from aiodata.testing._sources import check_source
from aiodata.testing._topic import MemoryTopic

__all__ = ["MemorySink", "MemoryTopic", "check_format", "check_logic", "check_sink", "check_source"]
