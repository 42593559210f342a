"""Writing a file from the loop, so that it appears whole or not at all."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import BinaryIO

from aiodata._core.concurrency.threads import Threads


class FileWriter:
    """All work on the file is done on one thread. Closing before `finish` discards it."""

    def __init__(self, threads: Threads, file: AbstractContextManager[BinaryIO]) -> None:
        self._threads, self._worker = threads, threads.lease()
        self._file = file
        self._stack = ExitStack()
        self._stream: BinaryIO | None = None

    async def write(self, make: Callable[[], bytes]) -> None:
        """Call `make` on the thread, and write what it returns."""
        await self._worker.run(self._write, make)

    async def finish(self) -> None:
        await self._worker.run(self._stack.close)

    async def aclose(self) -> None:
        discarding = self._worker.run(self._discard)
        await self._threads.wait_for(discarding)
        self._threads.release(self._worker)

    def _write(self, make: Callable[[], bytes]) -> None:
        self._stream = self._stream or self._stack.enter_context(self._file)
        self._stream.write(make())

    def _discard(self) -> None:
        with suppress(OSError):
            self._stack.__exit__(GeneratorExit, GeneratorExit(), None)
