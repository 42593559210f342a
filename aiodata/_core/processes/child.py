"""The parent's side of one worker process: starting it, talking to it and ending it."""

import contextlib
import io
import os
import signal
import socket
import subprocess
import sys
import threading
from pathlib import Path

from aiodata._core.processes.pipe import Message, Pipe, create_shared_memory
from aiodata._core.processes.surroundings import Surroundings
from aiodata.errors import WorkerError

# Running `aiodata/__init__.py` defines every operator, which would double a worker's start-up. So
# the package starts out empty there, and its public names load when one of them is first used.
_BOOTSTRAP = """\
import importlib.util, sys
sys.path[:] = sys.argv[2:]
numbers = map(int, sys.argv[1].split())
del sys.argv[1:]
package = importlib.util.module_from_spec(importlib.util.find_spec("aiodata"))
sys.modules["aiodata"] = package

def public_name(name):
    if name.startswith("__") or not name.startswith("_"):
        public = importlib.import_module("aiodata.__init__")
        vars(package).update(vars(public) | vars(package))
    return object.__getattribute__(package, name)

package.__getattr__ = public_name
from aiodata._core.processes.server import serve
serve(*numbers)
"""
# The parent may have found this package through a directory that it has since left.
_PACKAGE_PARENT = str(Path(__file__).absolute().parents[3])

# How long a process may take to exit by itself, once its connection is closed.
GRACE_SECONDS = 0.5


class Child:
    """A fresh interpreter that runs `serve`. Creating one does not wait for its start-up."""

    def __init__(self) -> None:
        if os.name != "posix":
            raise WorkerError("worker processes need Linux or macOS; use threads here")
        # Held during an exchange, so that no other thread closes the descriptors meanwhile.
        self.in_use = threading.RLock()
        try:
            self._start()
        except OSError as error:
            raise WorkerError(f"a worker process could not be started: {error}") from error

    def _start(self) -> None:
        with contextlib.ExitStack() as ours, contextlib.ExitStack() as theirs:
            near, far = socket.socketpair()
            ours.enter_context(near)
            theirs.enter_context(far)
            watched, held = os.pipe()
            theirs.callback(os.close, watched)
            self._lifeline = ours.enter_context(io.FileIO(held, "w"))
            descriptors = [watched, far.fileno()]
            if memory := create_shared_memory():
                descriptors.append(ours.enter_context(memory).fileno())
            self._pipe = Pipe(near, memory)
            self._process = _spawn(descriptors)
            ours.pop_all()

    def is_alive(self) -> bool:
        return self._process.poll() is None

    def exchange(self, request: Message) -> Message:
        """Send a request and wait for the reply. `WorkerError` if the process ends first."""
        try:
            with self.in_use:
                self._pipe.send(request)
                return self._pipe.receive()
        except (EOFError, OSError):
            self.stop(GRACE_SECONDS)
            raise WorkerError(self._describe_exit()) from None
        except BaseException:
            self.kill()  # its reply would be taken for the answer to the next request
            raise

    def notify(self, message: Message) -> bool:
        """Send a message that has no reply. `False` if the process is in an exchange, or gone."""
        if not self.in_use.acquire(blocking=False):
            return False
        try:
            self._pipe.send(message)
        except OSError:
            return False
        finally:
            self.in_use.release()
        return True

    def hang_up(self) -> None:
        """Tell the process to exit, without waiting for it."""
        self._pipe.hang_up()

    def stop(self, grace: float) -> None:
        """Hang up, kill the process if it is still there after `grace` seconds, and reap it."""
        self.hang_up()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(grace)
        self.kill()

    def kill(self) -> None:
        self._process.kill()
        self.hang_up()
        self._process.wait()
        with self.in_use:
            self._close()

    def disown(self) -> None:
        """In a fork of the parent: let go of the process, and leave it undisturbed."""
        self.in_use = threading.RLock()
        self._process.returncode = 0  # `Popen` now neither signals it nor waits for it
        self._close()

    def _close(self) -> None:
        self._pipe.close()
        self._lifeline.close()

    def _describe_exit(self) -> str:
        pid, code = self._process.pid, self._process.returncode
        if code >= 0:
            return f"worker process {pid} exited with code {code}"
        try:
            name = signal.Signals(-code).name
        except ValueError:
            name = f"signal {-code}"
        hint = ", perhaps for using too much memory" if name == "SIGKILL" else ""
        return f"worker process {pid} was killed by {name}{hint}"


def _interpreter_flags() -> list[str]:
    """This interpreter's options, such as -O and -W, which change what a function does."""
    # `multiprocessing` uses the same helper. It knows only some of the -X options.
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    options = sys._xoptions.items()
    return flags + [
        f"-X{name}" if value is True else f"-X{name}={value}" for name, value in options
    ]


def _spawn(descriptors: list[int]) -> subprocess.Popen[bytes]:
    path, _, environment = Surroundings.capture()
    numbers = " ".join(map(str, (os.getpid(), *descriptors)))
    return subprocess.Popen(
        [sys.executable, *_interpreter_flags(), "-c", _BOOTSTRAP, numbers, *path, _PACKAGE_PARENT],
        stdin=subprocess.DEVNULL,
        env=environment,
        pass_fds=descriptors,
        start_new_session=True,  # out of reach of the terminal's Ctrl-C, also during start-up
    )
