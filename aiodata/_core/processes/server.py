"""The program that a worker process runs."""

import contextlib
import ctypes
import gc
import io
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from aiodata._core.processes.failures import portable
from aiodata._core.processes.pickling import decode_request, describe, encode_reply
from aiodata._core.processes.pipe import Message, Pipe
from aiodata._core.processes.surroundings import Surroundings
from aiodata.errors import WorkerError

# The one request that gets no reply.
UNLOAD = Message(b"")


def serve(parent: int, lifeline: int, connection: int, memory: int | None = None) -> None:
    """Answer requests until the parent hangs up. All arguments but `parent` are descriptors."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    for descriptor in (lifeline, connection, memory):
        if descriptor is not None:
            os.set_inheritable(descriptor, False)
    _exit_when_closed(lifeline)
    threading.Thread(target=_exit_when_orphaned, args=(parent,), daemon=True).start()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
    gc.freeze()  # so that the collection after each unload skips what start-up has made

    shared = None if memory is None else io.FileIO(memory, "r+")
    pipe = Pipe(socket.socket(fileno=connection), shared)
    server = _Server(pipe)
    with contextlib.closing(pipe), contextlib.suppress(EOFError, ConnectionError):
        while True:
            server.handle(pipe.receive())


class _Server:
    def __init__(self, pipe: Pipe) -> None:
        self._pipe = pipe
        self._function: Callable[..., object] | None = None

    def handle(self, request: Message) -> None:
        if request == UNLOAD:
            self._unload()
            return
        reply = self._answer(request)
        _flush_output()
        self._pipe.send(reply)

    def _answer(self, request: Message) -> Message:
        try:
            action, args = _decode(request, "an argument")
            handler = self._load if action == "load" else self._call
            return _encode(handler(*args))
        except BaseException as error:
            return encode_reply((None, portable(error)))

    def _load(self, surroundings: Surroundings, payload: bytes) -> None:
        self._function = None
        surroundings.adopt()
        self._function = _decode(Message(payload), "the function")

    def _call(self, *args: object) -> object:
        if self._function is None:
            raise WorkerError("the worker process has no function loaded")
        return self._function(*args)

    def _unload(self) -> None:
        self._function = None
        self._pipe.shrink()
        gc.collect()


def _decode(message: Message, what: str) -> Any:
    try:
        return decode_request(message)
    except Exception as error:
        raise WorkerError(
            f"{what} cannot be unpickled in a worker process ({describe(error)})"
        ) from error


def _encode(result: object) -> Message:
    try:
        return encode_reply((result, None))
    except Exception as error:
        raise WorkerError(
            f"the result of a worker process cannot be pickled ({describe(error)})"
        ) from error


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(AttributeError, OSError, ValueError):  # absent, broken or closed
            stream.flush()


def _exit_when_closed(lifeline: int) -> None:
    """Have the kernel end this process when the parent's end of the pipe closes.

    The handler is C's `_exit`, since no Python code can run while a call holds the GIL.
    """
    import fcntl  # absent on Windows

    with contextlib.suppress(OSError):
        libc = ctypes.CDLL(None)
        libc.signal(signal.SIGIO, libc._exit)
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _exit_when_orphaned(parent: int) -> None:
    """The pipe gives no signal if the parent died during start-up, or if its fork has the pipe."""
    while os.getppid() == parent:
        time.sleep(1)
    os._exit(1)
