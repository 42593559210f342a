import contextlib
import dataclasses
import errno
import json
import os
import pickle
import select
import signal
import socket
import subprocess
import sys
import tempfile
import textwrap
import threading
import time
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from aiodata._core.processes import WorkerProcess, pack, pool, portable
from aiodata.errors import DataLossError, InvalidArgumentError, OutOfRangeError, WorkerError

PRELUDE = """
import os, sys, threading, time
from aiodata._core.processes import WorkerProcess, pack

def start(function):
    worker = WorkerProcess.borrow()
    worker.load(pack(function))
    return worker
"""


@pytest.fixture(scope="module", autouse=True)
def leave_no_processes():
    yield
    pool.POOL.retire_idle()


@pytest.fixture
def start():
    with contextlib.ExitStack() as stack:

        def start(function=lambda function, *args: function(*args)):
            worker = WorkerProcess.borrow()
            stack.callback(worker.release)
            worker.load(pack(function))
            return worker

        yield start


@pytest.fixture
def worker(start):
    """A worker that applies its first argument to the others."""
    return start()


@pytest.fixture
def script(tmp_path):
    def command(source):
        path = tmp_path / "script.py"
        path.write_text(PRELUDE + textwrap.dedent(source))
        return [sys.executable, "-W", "error", str(path)]

    return command


def output_of(command):
    """What a program prints, given that it succeeds in silence and its workers end with it."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def exists(pid):
    """True of a zombie too."""
    try:
        os.kill(pid, 0)
    except ProcessLookupError:
        return False
    return True


def wait_until_reaped(pid):
    deadline = time.monotonic() + 30
    while exists(pid) and time.monotonic() < deadline:
        time.sleep(0.01)
    return not exists(pid)


def throw(cls, *args):
    raise cls(*args)


@contextlib.contextmanager
def endless_call(worker, tmp_path):
    """Give the future of a call that has begun and never returns."""
    fifo = tmp_path / "fifo"
    os.mkfifo(fifo)
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(worker.call, fifo.read_bytes)
        with fifo.open("wb"):
            yield future


class CannotBeUnpickled:
    def __reduce__(self):
        return int, ("not a number",)


# Calls


def test_a_closure_stays_resident_between_calls(start):
    seen = []
    worker = start(lambda a, b: seen.append(a + b) or seen)
    assert worker.call(1, 2) == [3]
    assert worker.call(3, 4) == [3, 7]
    assert seen == []


def test_an_unguarded_script_keeps_its_functions_and_classes(script):
    source = """
        import collections, dataclasses, enum
        print("top level")
        SCALE = 1
        Pair = collections.namedtuple("Pair", "a b")
        Colour = enum.Enum("Colour", "RED")

        @dataclasses.dataclass
        class Point:
            x: int
            def scaled(self):
                return self.x * SCALE

        class Refusal(Exception):
            pass

        def make(x):
            if x is None:
                raise Refusal
            return Pair(Point(x), Colour.RED)

        worker = start(make)
        pair = worker.call(2)
        assert type(pair) is Pair and pair == (Point(2), Colour.RED)
        SCALE = 10
        print(pair.a.scaled())
        try:
            worker.call(None)
        except Refusal:
            print("refused")
    """
    assert output_of(script(source)) == "top level\n20\nrefused\n"


def test_a_result_does_not_overwrite_its_class(worker):
    @dataclasses.dataclass
    class Sample:
        made_in = "parent"

    def make():
        Sample.made_in = "worker"
        return Sample()

    assert worker.call(make) == Sample()
    assert Sample.made_in == "parent"


def test_load_updates_the_path_directory_and_environment(start, tmp_path, monkeypatch):
    monkeypatch.setenv("AIODATA_OLD", "1")
    worker = start()
    (tmp_path / "late_module.py").write_text("VALUE = 7")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("AIODATA_OLD")
    monkeypatch.setenv("AIODATA_NEW", "2")

    def look():
        value = __import__("late_module").VALUE
        return value, os.getcwd(), os.getenv("AIODATA_OLD"), os.getenv("AIODATA_NEW")

    worker.load(pack(look))
    assert worker.call() == (7, os.getcwd(), None, "2")


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [
        ({}, ["1", "1"]),
        ({"OPENBLAS_NUM_THREADS": "3"}, ["1", "3"]),
        ({"OMP_NUM_THREADS": "3"}, ["3", None]),
    ],
)
def test_native_threads_are_capped_unless_the_user_chose(start, monkeypatch, chosen, expected):
    names = ["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"]
    for name in names:
        monkeypatch.delenv(name, raising=False)
    for name, value in chosen.items():
        monkeypatch.setenv(name, value)
    assert start(lambda: [os.getenv(name) for name in names]).call() == expected


def test_prints_have_reached_stdout_when_the_call_returns(script):
    source = """
        start(lambda: print("worker", end=" ")).call()
        print("parent", flush=True)
    """
    assert output_of(script(source)) == "worker parent\n"


def test_a_default_socket_timeout_does_not_apply(start):
    pool.POOL.retire_idle()
    socket.setdefaulttimeout(1e-6)
    try:
        assert start(abs).call(-1) == 1
    finally:
        socket.setdefaulttimeout(None)


# Things that do not pickle


def test_an_unpicklable_function_is_refused():
    lock = threading.Lock()
    with pytest.raises(InvalidArgumentError, match=r"cannot be pickled.*lock"):
        pack(lambda: lock)


def test_a_function_that_cannot_be_unpickled_replaces_the_last_one(worker):
    with pytest.raises(WorkerError, match=r"function cannot be unpickled.*not a number"):
        worker.load(pack(CannotBeUnpickled()))
    with pytest.raises(WorkerError, match="no function loaded"):
        worker.call(abs, -1)


@pytest.mark.parametrize(
    ("args", "expected", "message"),
    [
        ((id, threading.Lock()), InvalidArgumentError, "argument cannot be pickled"),
        ((id, CannotBeUnpickled()), WorkerError, "argument cannot be unpickled"),
        ((lambda: threading.Lock(),), WorkerError, "result .* cannot be pickled.*lock"),
        ((CannotBeUnpickled,), WorkerError, "result .* cannot be unpickled.*not a number"),
    ],
)
def test_a_value_that_cannot_travel_leaves_the_worker_usable(worker, args, expected, message):
    with pytest.raises(expected, match=message):
        worker.call(*args)
    assert worker.call(abs, -1) == 1


# Exceptions


class NeedsTwo(Exception):
    def __init__(self, code, reason):
        super().__init__(f"{code}: {reason}")
        self.code = code


class Rewords(Exception):
    def __init__(self, name):
        super().__init__(f"no {name}")


class MissingShard(OSError):
    def __init__(self, name):
        super().__init__(errno.ENOENT, "missing", name)


@pytest.mark.parametrize(
    "recipe",
    [
        (ValueError, "bad"),
        (StopIteration,),
        (SystemExit, 3),
        (OutOfRangeError,),
        (DataLossError, "torn", "file", 12),
        (FileNotFoundError, errno.ENOENT, "missing", "file"),
        (json.JSONDecodeError, "bad", "{", 1),
        (np.exceptions.AxisError, 3, 2),
        (NeedsTwo, 404, "gone"),
        (Rewords, "file"),
        (MissingShard, "file"),
    ],
    ids=lambda recipe: recipe[0].__name__,
)
def test_an_exception_arrives_as_itself(worker, recipe):
    cls, *args = recipe
    with pytest.raises(cls) as caught:
        worker.call(throw, *recipe)
    expected = cls(*args)
    assert type(caught.value) is cls
    assert (str(caught.value), vars(caught.value)) == (str(expected), vars(expected))
    assert "in throw" in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize(
    ("make", "expected", "message"),
    [
        (lambda: NeedsTwo(404, "gone"), NeedsTwo, "404: gone"),
        (lambda: json.JSONDecodeError("bad", "{", 1), json.JSONDecodeError, "bad"),
        (lambda: KeyError("k", threading.Lock()), WorkerError, "raised KeyError: ('k'"),
        (lambda: KeyError("k", CannotBeUnpickled()), WorkerError, "raised KeyError: ('k'"),
    ],
)
def test_a_portable_exception_travels_inside_a_result(worker, make, expected, message):
    def attempt():
        try:
            raise make()
        except Exception as error:
            error.add_note("element 3")
            return [1, portable(error), 2]

    before, error, after = worker.call(attempt)
    assert (before, type(error), after) == (1, expected, 2)
    assert message in str(error)
    assert error.__notes__ == ["element 3"]
    assert "in attempt" in str(error.__cause__)


def test_portable_may_be_applied_twice():
    error = pickle.loads(pickle.dumps(portable(portable(KeyError("k")))))
    assert (type(error), error.args) == (KeyError, ("k",))


# Arrays


def arrays(size):
    grid = np.arange(size * 4.0).reshape(4, size)
    return [
        grid,
        grid.T,
        grid[:, ::2],
        np.frombuffer(grid.tobytes()),
        np.broadcast_to(grid[0], (3, size)),
        grid.astype("datetime64[s]"),
        grid.astype(object),
    ]


@pytest.mark.parametrize("size", [0, 3, 20_000])
def test_arrays_arrive_writable_and_outlive_later_calls(worker, size):
    received = worker.call(arrays, size)
    worker.call(np.ones, 500_000)
    for array, expected in zip(received, arrays(size), strict=True):
        assert array.flags.writeable
        np.testing.assert_array_equal(array, expected, strict=True)


def test_large_arrays_bypass_the_socket_in_both_directions(worker, monkeypatch):
    carried = []

    def count(name, size):
        method = getattr(socket.socket, name)

        def counted(self, first, *args):
            carried.append(size(first))
            return method(self, first, *args)

        monkeypatch.setattr(socket.socket, name, counted)

    count("sendall", len)
    count("recv_into", len)
    count("recv", int)
    array = np.arange(500_000)
    np.testing.assert_array_equal(worker.call(np.negative, array), -array)
    assert 0 < sum(carried) < 10_000


def test_arrays_that_overflow_shared_memory_take_the_socket(worker):
    def limit_files():
        import resource

        resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))

    worker.call(limit_files)
    for size in (1_000_000, 10_000, 1_000_000):
        np.testing.assert_array_equal(worker.call(np.arange, size), np.arange(size))
    worker.kill()


@pytest.mark.parametrize("has_temporary_files", [True, False])
def test_arrays_travel_without_memfd(start, monkeypatch, tmp_path, has_temporary_files):
    pool.POOL.retire_idle()
    monkeypatch.delattr(os, "memfd_create", raising=False)
    folder = tmp_path if has_temporary_files else tmp_path / "absent"
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    worker = start(np.negative)
    array = np.arange(500_000)
    np.testing.assert_array_equal(worker.call(array), -array)
    assert list(tmp_path.iterdir()) == []
    worker.kill()


def test_descriptors_are_per_worker_and_go_with_it(start):
    pool.POOL.retire_idle()
    without_worker = len(os.listdir("/dev/fd"))
    worker = start(np.full)
    with_worker = len(os.listdir("/dev/fd"))
    held = [worker.call(10_000, i) for i in range(50)]
    assert len(os.listdir("/dev/fd")) <= with_worker
    worker.kill()
    assert len(os.listdir("/dev/fd")) <= without_worker
    assert [array[-1] for array in held] == list(range(50))


# Deaths


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ((signal.raise_signal, signal.SIGKILL), "killed by SIGKILL"),
        ((signal.raise_signal, signal.SIGTERM), "killed by SIGTERM"),
        ((os._exit, 3), "exited with code 3"),
    ],
)
def test_a_death_in_mid_call_is_named(worker, args, message):
    pid = worker.call(os.getpid)
    for _ in range(2):
        with pytest.raises(WorkerError, match=message):
            worker.call(*args)
    assert not exists(pid)


@pytest.mark.parametrize("end", [WorkerProcess.kill, WorkerProcess.release])
def test_ending_the_loan_from_another_thread_ends_the_call(worker, tmp_path, end):
    pid = worker.call(os.getpid)
    with endless_call(worker, tmp_path) as call:
        end(worker)
        assert not exists(pid)
        assert isinstance(call.exception(), WorkerError)


def test_a_death_is_noticed_while_a_grandchild_holds_the_connection(worker):
    def fork():
        if (pid := os.fork()) == 0:
            time.sleep(300)
            os._exit(0)
        return pid

    grandchild = worker.call(fork)
    try:
        with pytest.raises(WorkerError, match="exited with code 3"):
            worker.call(os._exit, 3)
    finally:
        os.kill(grandchild, signal.SIGKILL)


def test_an_interrupted_call_kills_its_worker(worker, monkeypatch):
    pid = worker.call(os.getpid)
    monkeypatch.setattr(socket.socket, "recv", lambda *_: throw(KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        worker.call(abs, -1)
    assert not exists(pid)


def test_an_interpreter_that_cannot_start_is_a_worker_error(monkeypatch, tmp_path):
    pool.POOL.retire_idle()
    monkeypatch.setattr(sys, "executable", str(tmp_path / "absent"))
    with pytest.raises(WorkerError, match="could not be started"):
        WorkerProcess.borrow()


def test_workers_ignore_ctrl_c(worker):
    pid = worker.call(os.getpid)
    os.kill(pid, signal.SIGINT)
    assert worker.call(os.getpid) == pid
    assert os.getpgid(pid) != os.getpgrp()


@pytest.mark.parametrize("work", ["time.sleep(300)", "sum(range(10**11))"], ids=["waits", "gil"])
def test_a_busy_worker_dies_with_its_parent(script, work):
    command = script(f"start(lambda: (print(os.getpid()), {work})).call()")
    with subprocess.Popen(command, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        parent.kill()
        # The pipe ends when its last writer, the worker, has gone.
        ended, _, _ = select.select([parent.stdout], [], [], 5)
        if not ended:
            os.kill(pid, signal.SIGKILL)
        assert ended and parent.stdout.read() == b""


def test_exit_is_silent_with_workers_in_every_state(script):
    source = """
        import atexit
        busy, borrowed = start(time.sleep), start(abs)
        idle = start(lambda: atexit.register(print, "orderly") and None)
        threading.Thread(target=busy.call, args=(300,), daemon=True).start()
        idle.call()
        starting = WorkerProcess.borrow()
        idle.release()
    """
    assert output_of(script(source)) == "orderly\n"


# The pool


def test_a_released_process_is_lent_again_and_the_old_loan_is_void(start):
    first = start(os.getpid)
    pid = first.call()
    first.release()
    second = start(os.getpid)
    first.release()
    first.kill()
    with pytest.raises(WorkerError, match="released"):
        first.call()
    assert second.call() == pid
    assert start(os.getpid).call() != pid


def test_release_drops_the_callable(start, tmp_path):
    class Resident:
        def __call__(self):
            self.cycle = self

        def __del__(self):
            if hasattr(self, "cycle"):
                (tmp_path / "dropped").touch()

    worker = start(Resident())
    worker.call()
    worker.release()
    with pytest.raises(WorkerError, match="no function loaded"):
        (worker := WorkerProcess.borrow()).call()
    worker.release()
    assert (tmp_path / "dropped").exists()


def test_only_idle_workers_expire(start, monkeypatch):
    borrowed, idle = start(os.getpid), start(os.getpid)
    pid = idle.call()
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0)
    idle.release()
    assert wait_until_reaped(pid)
    assert exists(borrowed.call())


def test_a_worker_that_dies_while_idle_is_reaped_and_not_lent(start):
    worker = start(os.getpid)
    pid = worker.call()
    worker.release()
    os.kill(pid, signal.SIGKILL)
    assert wait_until_reaped(pid)
    assert start(os.getpid).call() != pid


def test_a_fork_has_a_pool_of_its_own(script):
    source = """
        import warnings
        warnings.filterwarnings("ignore", ".*fork", DeprecationWarning)
        borrowed, idle = start(os.getpid), start(os.getpid)
        pids = borrowed.call(), idle.call()
        idle.release()
        if os.fork() == 0:
            assert start(os.getppid).call() == os.getpid()
            borrowed.kill()
            sys.exit()
        assert os.wait()[1] == 0
        print((borrowed.call(), start(os.getpid).call()) == pids)
    """
    assert output_of(script(source)) == "True\n"


def test_a_worker_has_the_interpreters_flags(script):
    python, *rest = script("""
        def flags():
            return tuple(sys.flags), sys.warnoptions, sys._xoptions
        print(start(flags).call() == flags(), sys.flags.optimize)
    """)
    options = ["-O", "-b", "-X", "utf8", "-X", "int_max_str_digits=999"]
    assert output_of([python, *options, *rest]) == "True 1\n"
