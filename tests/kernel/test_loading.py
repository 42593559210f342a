"""Without a kernel that fits its sources, plain code runs, and the statistics say so."""

import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

import aiodata as ad
from aiodata import _kernel


@pytest.fixture
def notes(monkeypatch):
    monkeypatch.setattr(_kernel, "notes", [])


def stats():
    with ad.Dataset.range(1).open() as stream:
        return stream.stats()


def test_nothing_is_said_of_a_kernel_that_loads(notes):
    assert _kernel.load("_records", "parses", "a compiler") is _kernel.records
    assert stats().notes == ()


def test_a_kernel_that_was_not_built(notes):
    assert _kernel.load("_absent", "parses", "a compiler") is None
    [note] = stats().notes
    assert note.startswith("slower plain code parses, since the kernel was not built")
    assert note in str(stats())


@pytest.mark.parametrize(
    ("pattern", "cause"), [("wire.h", "was built from other sources"), ("*.so", "does not load")]
)
def test_a_stale_or_broken_build_is_not_used(tmp_path, pattern, cause):
    shutil.copytree(Path(_kernel.__file__).parent, tmp_path / "aiodata" / "_kernel")
    (tmp_path / "aiodata" / "__init__.py").touch()
    for path in tmp_path.rglob(pattern):
        path.write_text("/* changed */")
    script = "from aiodata._kernel import notes, records; print(records, *notes)"
    printed = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert printed.startswith("None slower plain code") and cause in printed


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs free threads")
def test_the_kernel_leaves_the_gil_off():
    script = "import sys, aiodata._kernel._jpeg; sys.exit(sys._is_gil_enabled())"
    subprocess.run([sys.executable, "-c", script], check=True)
