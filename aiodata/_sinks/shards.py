"""A fixed number of TFRecord files, which take the records in turn."""

from contextlib import aclosing
from typing import Any

from aiodata._consuming import fold
from aiodata._formats.io.file import File
from aiodata._formats.tfrecord import frame
from aiodata._runtime.consumer import Consumer
from aiodata._runtime.file_writer import FileWriter
from aiodata._runtime.pace import CHUNK_BYTES, CHUNK_ELEMENTS
from aiodata.errors import InvalidArgumentError


async def write_records(consumer: Consumer, files: list[File]) -> None:
    """Write the records to the files in turn."""
    consumer.run.demand = CHUNK_ELEMENTS
    await consumer.on_asyncio(lambda: _write_records(consumer, files))


async def _write_records(consumer: Consumer, files: list[File]) -> None:
    records: list[bytes] = []
    written = nbytes = 0

    def take(record: Any) -> Any:
        nonlocal nbytes
        if not isinstance(record, bytes | bytearray):
            raise InvalidArgumentError(
                f"write_tfrecord needs bytes, but element {written + len(records)} is of type "
                f"{type(record).__name__}: map(encode_example) turns a dict into bytes"
            )
        records.append(bytes(record))
        nbytes += len(record) + 16
        return flush() if nbytes >= CHUNK_BYTES else None

    async def flush() -> None:
        nonlocal records, written, nbytes
        numbered = enumerate(records, written)
        records, written, nbytes = [], written + len(records), 0
        await sink.write(lambda: ((n % len(files), frame(record)) for n, record in numbered))

    async def finish() -> None:
        await flush()
        await sink.finish()

    async with aclosing(
        FileWriter(consumer.run.resources.threads, [f.create() for f in files])
    ) as sink:
        await fold(consumer, take, finish)
