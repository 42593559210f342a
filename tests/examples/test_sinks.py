"""The examples that write files, killed and started again."""

import json
import random
import signal
import subprocess
import sys
from contextlib import ExitStack
from http.client import HTTPConnection
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from tests.kit import complaints

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[2] / "examples"
KILLED_AT_THIRD_FILE = """
import itertools, os, runpy, signal, sys
files, rename = itertools.count(1), os.rename
def rename_or_die(path, target):
    if target.endswith(".parquet") and next(files) == 3:
        signal.raise_signal(9)
    rename(path, target)
os.rename = rename_or_die
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def test_batch_inference(tmp_path):
    def run(*launcher):
        program = [EXAMPLES / "batch_inference.py", tmp_path, "--images", "55000"]
        return subprocess.run([sys.executable, *launcher, *program], capture_output=True, text=True)

    assert run("-c", KILLED_AT_THIRD_FILE).returncode == -signal.SIGKILL
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("predictions/part-*")}
    assert len(before) == 2
    done = run()
    assert (done.returncode, complaints(done.stderr)) == (0, "")
    *loads, summary = done.stdout.splitlines()
    assert 1 <= len(loads) == len(set(loads)) <= 2, "each worker loads the model once"
    assert summary.startswith("55,000 predictions in 6 files")
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert run().stdout.splitlines() == [summary]
    table = pq.read_table(tmp_path / "predictions")
    assert table["id"].to_pylist() == list(range(55_000))
    assert (table["predicted"].to_numpy() == table["label"].to_numpy()).mean() > 0.85


@pytest.fixture
def start():
    with ExitStack() as stack:

        def start(*arguments):
            command = [sys.executable, EXAMPLES / "land_and_train.py", *arguments]
            pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(subprocess.Popen(command, text=True, **pipes))
            stack.callback(process.kill)
            return process

        yield start


def post(port, events):
    connection = HTTPConnection("127.0.0.1", port)
    try:
        connection.request("POST", "/events", json.dumps(events))
        return connection.getresponse().status
    finally:
        connection.close()


def test_land_and_train(tmp_path, start):
    folder, checkpoint, rng, sent = (
        tmp_path / "events",
        tmp_path / "model.json",
        random.Random(0),
        [],
    )
    for stop in (signal.SIGKILL, signal.SIGTERM):
        service = start("land", folder, "--port=0", "--max-wait=0.05")
        trainer = start("train", folder, checkpoint)
        port = int(service.stdout.readline().split()[-1])
        for bad in ([{"x": 1}], [{"x": "a", "y": 1}], [{"x": float("nan"), "y": 1}], 7):
            assert post(port, bad) == 400
        for _ in range(2):
            events = [{"x": (x := rng.uniform(-2, 2)), "y": 3 * x + 1} for _ in range(150)]
            assert post(port, events) == 204
            sent += events
            assert pq.read_table(folder).to_pylist() == sent
            last = next(line for line in trainer.stdout if int(line.split()[0]) >= len(sent))
        for process in (service, trainer):
            process.send_signal(stop)
            errors = complaints(process.communicate()[1])
            assert (process.returncode, errors) == (-9 if stop == signal.SIGKILL else 0, "")
    assert last == "600 rows: y = 3.0x + 1.0\n"
