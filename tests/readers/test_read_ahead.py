"""A block that nobody has asked for yet holds nothing up, and raises nothing."""

import asyncio
import os

from aiodata import read_text_lines, read_tfrecord
from aiodata._formats.tfrecord import frame
from tests.kit import nothing_left


async def test_a_drain_stops_before_damage_further_on(tmp_path):
    content = bytearray(frame(bytes(1000)) * 3000)
    content[(1 << 20) + 100] ^= 1
    (tmp_path / "a").write_bytes(content)
    async with read_tfrecord(tmp_path / "a").batch(100).open() as stream:
        count = len(await anext(stream))
        await asyncio.sleep(0.1)  # for the next block to be read
        stream.drain()
        count += sum([len(batch) async for batch in stream])
    assert count == (1 << 20) // 1016


async def test_closing_leaves_no_thread_waiting_on_a_quiet_pipe(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    with open(os.open(path, os.O_RDWR), "wb", buffering=0) as pipe:
        writing = asyncio.create_task(asyncio.to_thread(pipe.write, (b"x" * 99 + b"\n") * 1800))
        await asyncio.sleep(0.01)
        async with nothing_left(), read_text_lines(path).open() as stream:
            assert await anext(stream) == "x" * 99
            await asyncio.sleep(0.1)
        await writing
