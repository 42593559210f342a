"""Messages between two processes: pickles over a socket, large buffers through shared memory."""

import contextlib
import io
import os
import socket
import struct
import tempfile
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

_HEADER = struct.Struct("=QQ")  # the size of the pickle and the number of buffers
_MAX_READ = 2**30  # macOS refuses a read of 2 GiB or more
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)


class Message(NamedTuple):
    """A pickle and its out-of-band buffers."""

    pickled: bytes
    buffers: Sequence[memoryview] = ()


def create_shared_memory() -> io.FileIO | None:
    """Open a file with no name, which is freed when all have closed it. `None` if that fails."""
    if hasattr(os, "memfd_create"):
        with contextlib.suppress(OSError):
            return io.FileIO(os.memfd_create("aiodata"), "r+")
    with contextlib.suppress(OSError), tempfile.TemporaryFile() as file:
        return io.FileIO(os.dup(file.fileno()), "r+")
    return None


class Pipe:
    """One end of a connection. The ends take turns, so both directions use the same memory.

    That memory is written and read as a file and never mapped: running out of it is then an
    `OSError`, where a mapping would give SIGBUS.
    """

    def __init__(self, connection: socket.socket, memory: io.FileIO | None) -> None:
        connection.setblocking(True)  # whatever `socket.setdefaulttimeout` says
        self._socket = connection
        self._memory = memory

    def send(self, message: Message) -> None:
        pickled, buffers = message
        self._write(_HEADER.pack(len(pickled), len(buffers)) + pickled)
        if buffers:
            self._send_buffers(buffers)

    def receive(self) -> Message:
        """Wait for a message, whose buffers the caller owns. `EOFError` if the peer has gone."""
        size, count = _HEADER.unpack(self._read(_HEADER.size))
        return Message(self._read(size), self._receive_buffers(count) if count else ())

    def shrink(self) -> None:
        """Give the shared memory back to the system, until a message needs it again."""
        if self._memory is not None:
            self._memory.truncate(0)

    def hang_up(self) -> None:
        """End the connection, and wake any thread at either end that waits on it."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()
        if self._memory is not None:
            self._memory.close()

    def _send_buffers(self, buffers: Sequence[memoryview]) -> None:
        shared = self._share(buffers)
        self._write(_buffer_table(len(buffers)).pack(shared, *map(len, buffers)))
        if not shared:
            for buffer in buffers:
                self._write(buffer)

    def _receive_buffers(self, count: int) -> list[memoryview]:
        table = _buffer_table(count)
        shared, *sizes = table.unpack(self._read(table.size))
        read_into: Callable[[memoryview], int | None] = self._socket.recv_into
        if shared:
            assert self._memory is not None
            self._memory.seek(0)
            read_into = self._memory.readinto
        # Unlike a bytearray, `np.empty` does not spend time under the GIL on zeroing.
        buffers = [np.empty(size, np.uint8).data for size in sizes]
        for buffer in buffers:
            _transfer(read_into, buffer)
        return buffers

    def _share(self, buffers: Sequence[memoryview]) -> bool:
        if self._memory is None:
            return False
        try:
            self._memory.seek(0)
            for buffer in buffers:
                _transfer(self._memory.write, buffer)
        except OSError:
            self.shrink()
            return False
        return True

    def _write(self, data: bytes | memoryview) -> None:
        self._socket.sendall(data, _NO_SIGPIPE)

    def _read(self, size: int) -> bytes:
        parts = []
        while size:
            part = self._socket.recv(min(size, _MAX_READ), socket.MSG_WAITALL)
            if not part:
                raise EOFError
            parts.append(part)
            size -= len(part)
        return b"".join(parts)


def _buffer_table(count: int) -> struct.Struct:
    """Whether the buffers are in shared memory, and the size of each."""
    return struct.Struct(f"=?{count}Q")


def _transfer(step: Callable[[memoryview], int | None], view: memoryview) -> None:
    """Repeat a read or a write until it has covered the whole of `view`."""
    while view:
        done = step(view)
        if not done:
            raise EOFError
        view = view[done:]
