"""Worker processes behind a blocking API. Nothing here knows of asyncio or of datasets."""

from aiodata._processes.failures import portable
from aiodata._processes.pickling import pack
from aiodata._processes.worker import WorkerProcess

__all__ = ["WorkerProcess", "pack", "portable"]
