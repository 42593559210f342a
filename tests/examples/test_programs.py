"""Each example runs as a program of its own, and must print the right results."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.kit import complaints

pytestmark = pytest.mark.slow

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
    assert "10 steps on 2 devices, each given uint8(16, 224, 224, 3)" in output
    found = re.findall(r"(\w+)\.jpg: (\d+) images, mean RGB \[(\d+), \d+, (\d+)\]", output)
    assert sum(int(count) for _, count, _, _ in found) == 10 * 2 * 16
    redness = {name: int(red) - int(blue) for name, _, red, blue in found}
    assert redness["flower"] > redness["china"] + 20, "the labels must stay with their images"


@pytest.mark.timeout(300)
@pytest.mark.skipif(
    not all(map(find_spec, ["torch", "transformers"])), reason="needs torch and transformers"
)
def test_pretrain(run, tmp_path_factory, monkeypatch):
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path_factory.mktemp("torch")))
    # A token for each byte, from a folder, so that the test needs no model hub.
    folder = tmp_path_factory.mktemp("tokenizer")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "ByT5Tokenizer"}')
    output = run("pretrain.py", "--tokenizer", folder)
    steps = re.findall(r"step (\d+) on (\d) ranks: loss ([\d.]+)", output)
    assert [(int(n), int(ranks)) for n, ranks, _ in steps] == list(enumerate([4] * 8 + [2] * 8, 1))
    first, resumed, last = (float(steps[n][2]) for n in (0, 8, -1))
    assert max(resumed, last) < 0.75 * first, "the model must learn, and keep that in the resume"
    assert "all 16 global batches equal those of an unbroken run on one rank" in output


def test_csv_training(run):
    output = run("csv_training.py")
    assert "trained on 8540 rows of 30 features" in output
    assert number(r"held-out accuracy: ([\d.]+)% of 142 rows", output) > 95


def test_queues(run):
    output = run("queues.py")
    assert "fitted y = 3.0x + 1.0 to 4500 points" in output
    assert "'oops' is not a valid float64" in output
