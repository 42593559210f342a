"""The sink of `write_tfrecord`: a fixed number of files, which take the records in turn."""

import math
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from typing import Any, BinaryIO

from aiodata._checks import require
from aiodata._core.protocols.sink import Changes, Part, Sink, SinkContext, SinkSession
from aiodata._formats.format import Misfit
from aiodata._formats.tfrecord import TFRecord
from aiodata._io.file import File


class Shards(Sink[Any, list[str]], SinkSession[Any, list[str]]):
    """For one run. The files appear, and the sources are acknowledged, when all is written."""

    max_wait = math.inf
    resumes = False

    def __init__(self, files: list[File]) -> None:
        self._files, self._stack = files, ExitStack()
        self._streams: list[BinaryIO] = []
        self._written = 0

    def open(self, context: SinkContext) -> SinkSession[Any, list[str]]:
        self._on_thread = context.on_thread
        return self

    async def load(self, part: str) -> Part:
        return {}

    async def claim(self, parts: Sequence[str]) -> None:
        pass

    async def write(self, rows: Sequence[Any]) -> None:
        await self._on_thread(self._write, rows)

    async def commit(self, changes: Changes, finished: bool) -> None:
        if finished:
            await self._on_thread(self._finish)
        require(
            finished or not self._written,
            "the source must be acknowledged now, and write_tfrecord stores nothing until the end: "
            "use FileSink(folder, 'tfrecord')",
        )

    async def result(self) -> list[str]:
        return [file.location for file in self._files]

    async def aclose(self) -> None:
        await self._on_thread(self._discard)

    def _write(self, rows: Sequence[Any]) -> None:
        self._streams = self._streams or [
            self._stack.enter_context(file.create()) for file in self._files
        ]
        encode = TFRecord().encoder()
        for row in rows:
            try:
                self._streams[self._written % len(self._streams)].write(encode(row))
            except Misfit as misfit:
                raise misfit.of_element(self._written) from None
            self._written += 1

    def _finish(self) -> None:
        self._write(())
        for stream in self._streams:
            stream.flush()  # so that a full disk shows before the first file appears
        self._stack.close()

    def _discard(self) -> None:
        with suppress(OSError):
            self._stack.__exit__(GeneratorExit, GeneratorExit(), None)
