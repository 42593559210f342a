"""mypy and pyright accept correct programs, and find each mistake in `program.py`."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PROGRAM = Path(__file__).with_name("program.py")
CHECKERS = {
    "mypy": ["--config-file", PROGRAM.with_name("mypy.ini")],
    "pyright": ["--pythonpath", sys.executable],
}


@pytest.mark.slow
@pytest.mark.timeout(300)
@pytest.mark.parametrize("checker", CHECKERS)
def test_the_errors_are_the_planted_mistakes(checker):
    done = subprocess.run(
        [sys.executable, "-m", checker, *CHECKERS[checker], PROGRAM, *ROOT.glob("examples/*.py")],
        cwd=ROOT,
        env={**os.environ, "PYRIGHT_PYTHON_IGNORE_WARNINGS": "1"},  # no look for a newer release
        capture_output=True,
        text=True,
    )
    errors = re.findall(r"(?:typing|examples)/(\w+\.py):(\d+)\S* (?:- )?error", done.stdout)
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    planted = {(PROGRAM.name, str(number)) for number, line in lines if line.endswith("# wrong")}
    assert set(errors) == planted, done.stdout + done.stderr
