"""Worker processes behind a blocking API. Nothing here knows of asyncio or of datasets."""

from aiodata._processes.failures import portable
from aiodata._processes.pickling import (
    decode_reply,
    decode_request,
    describe,
    encode_plan,
    encode_reply,
    pack,
)
from aiodata._processes.pipe import Message
from aiodata._processes.worker import WorkerProcess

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
