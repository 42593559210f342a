"""Each way to install gives a working package, with as much of the kernel as can be built."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
PROGRAM = """
import asyncio, io, os, PIL.Image, aiodata as ad
from aiodata import image

assert ad.__file__.startswith(os.environ["PYTHONPATH"])
PIL.Image.new("L", (40, 30), 77).save(jpeg := io.BytesIO(), "JPEG")
records = ad.Dataset.from_iterable([ad.encode_example({"jpeg": jpeg.getvalue()})])
asyncio.run(records.write_tfrecord("records"))
with ad.read_tfrecord("records*").open() as stream:
    example = ad.parse_single_example(next(stream), {"jpeg": ad.FixedLenFeature([], bytes)})
    assert image.decode(example["jpeg"], size=2).tolist() == [[[77] * 3] * 2] * 2
    for note in stream.stats().notes:
        print(note.partition(":")[0])
"""
NO_RECORDS = "slower plain code reads records and packs rows, since the kernel was not built"
NO_JPEG = "slower plain code decodes JPEGs, since the kernel was not built"


@pytest.fixture
def source(tmp_path):
    """A copy of the project, with nothing built."""
    source = tmp_path / "source"
    built = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "aiodata", source / "aiodata", ignore=built)
    for name in ("LICENSE", "README.md", "pyproject.toml", "setup.py"):
        shutil.copy(ROOT / name, source)
    return source


def run(folder, *command, **variables):
    env = os.environ | variables
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def pip(folder, *arguments, **variables):
    offline = ["--no-build-isolation", "--no-deps", "--no-index", "--no-cache-dir"]
    run(folder, sys.executable, "-m", "pip", *arguments, *offline, **variables)


def notes_after_install(source, requirement, **variables):
    site = source.with_name("site")
    pip(source, "install", "--no-compile", "--target", site, requirement, **variables)
    return run(site.parent, sys.executable, "-c", PROGRAM, PYTHONPATH=str(site)).splitlines()


def test_from_a_git_url(source):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "."], [*identity, "commit", "-m", "test"]):
        run(source, "git", *command)
    assert notes_after_install(source, f"git+{source.as_uri()}") == []


def test_a_wheel_from_the_source_archive_needs_no_compiler(source):
    run(source, sys.executable, "-c", "from setuptools.build_meta import *; build_sdist('dist')")
    pip(source, "wheel", *source.glob("dist/*.tar.gz"))
    assert notes_after_install(source, *source.glob("*.whl"), CC="absent-compiler") == []


def test_from_a_folder_without_libjpeg_turbo(source, tmp_path):
    (tmp_path / "jpeglib.h").write_text("#error absent\n")
    assert notes_after_install(source, ".", CPPFLAGS=f"-I{tmp_path}") == [NO_JPEG]


def test_without_a_compiler_and_then_as_the_note_advises(source):
    assert notes_after_install(source, ".", CC="absent-compiler") == [NO_RECORDS, NO_JPEG]
    shutil.rmtree(source.with_name("site"))
    assert notes_after_install(source, ".") == []
