"""Worker processes behind a blocking API. Nothing here knows of asyncio or of datasets."""

from aiodata._core.processes.failures import portable
from aiodata._core.processes.pickling import (
    decode_reply,
    decode_request,
    describe,
    encode_plan,
    encode_reply,
    pack,
)
from aiodata._core.processes.pipe import Message
from aiodata._core.processes.worker import WorkerProcess

__all__ = [
    "Message",
    "WorkerProcess",
    "decode_reply",
    "decode_request",
    "describe",
    "encode_plan",
    "encode_reply",
    "pack",
    "portable",
]
