"""Writing files from the loop, so that they appear whole or not at all."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, suppress
from typing import BinaryIO

from aiodata._concurrency.threads import Threads


class FileWriter:
    """All work on the files is done on one thread. Closing before `finish` discards them."""

    def __init__(self, threads: Threads, files: Sequence[AbstractContextManager[BinaryIO]]) -> None:
        self._threads, self._worker = threads, threads.lease()
        self._files = files
        self._stack = ExitStack()
        self._streams: list[BinaryIO] = []

    async def write(self, make: Callable[[], Iterable[tuple[int, bytes]]]) -> None:
        """Call `make` on the thread, for pieces of data with the numbers of their files."""
        await self._worker.run(self._write, make)

    async def finish(self) -> None:
        await self._worker.run(self._finish)

    async def aclose(self) -> None:
        discarding = self._worker.run(self._discard)
        await self._threads.wait_for(discarding)
        self._threads.release(self._worker)

    def _write(self, make: Callable[[], Iterable[tuple[int, bytes]]]) -> None:
        self._streams = self._streams or list(map(self._stack.enter_context, self._files))
        for number, data in make():
            self._streams[number].write(data)

    def _finish(self) -> None:
        self._write(tuple)
        for stream in self._streams:
            stream.flush()  # so that a full disk shows before the first file appears
        self._stack.close()

    def _discard(self) -> None:
        with suppress(OSError):
            self._stack.__exit__(GeneratorExit, GeneratorExit(), None)
