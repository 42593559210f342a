"""Each example runs as a program of its own, and must print the right results."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.kit import complaints

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        result = subprocess.run(
            [sys.executable, EXAMPLES / name, *arguments],
            cwd=tmp_path,
            env={**os.environ, "TMPDIR": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        assert (result.returncode, complaints(result.stderr)) == (0, "")
        assert not list(tmp_path.glob("*")), "files were left behind"
        return result.stdout

    return run


def number(pattern, output):
    return float(re.search(pattern, output)[1].replace(",", ""))


def test_digits(run):
    output = run("digits.py")
    assert "stopped at step 500, 193 digits into epoch 12 of 30" in output
    assert "all 1348 batches equal an unbroken run's" in output
    assert number(r"held-out accuracy: ([\d.]+)%", output) > 95
    assert re.search(r"examples per second, training included: [\d,]+", output)


def test_images(run):
    output = run("images.py", "--cache", "--sloppy")
    assert "10 steps on 2 devices, each given float32(16, 224, 224, 3)" in output
    found = re.findall(r"(\w+)\.jpg: (\d+) images, mean RGB \[(\d+), \d+, (\d+)\]", output)
    assert sum(int(count) for _, count, _, _ in found) == 10 * 2 * 16
    redness = {name: int(red) - int(blue) for name, _, red, blue in found}
    assert redness["flower"] > redness["china"] + 20, "the labels must stay with their images"


def test_text_packing(run):
    output = run("text_packing.py")
    assert "200 batches of shape (8, 512)" in output
    assert number(r"prose: ([\d.]+)%", output) == pytest.approx(75, abs=3)
    assert "a restore goes on with the same batch" in output


def test_csv_training(run):
    output = run("csv_training.py")
    assert "trained on 8540 rows of 30 features" in output
    assert number(r"held-out accuracy: ([\d.]+)% of 142 rows", output) > 95


def test_queues(run):
    output = run("queues.py")
    assert "fitted y = 3.0x + 1.0 to 4500 points" in output
    assert "'oops' is not a valid float64" in output
