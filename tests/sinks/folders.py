"""Pipelines to write, and ways to look at a sink's folder."""

import asyncio
import os
import time
from contextlib import aclosing
from pathlib import Path

import aiodata as ad

READERS = {
    "parquet": ad.read_parquet,
    "jsonl": ad.read_jsonl,
    "tar": ad.read_tar,
    "tfrecord": ad.read_tfrecord,
}
ELEMENTS = {
    "parquet": lambda n: {"n": n},
    "jsonl": lambda n: {"n": n},
    "tar": lambda n: {"__key__": f"{n:05}", "n": b"%d" % n},
    "tfrecord": lambda n: b"%d" % n,
}


def rows(count, format="jsonl"):
    return ad.Dataset.range(count).map(ELEMENTS[format])


def held_at(number, released):
    async def row(n):
        if n == number:
            await released.wait()
        return {"n": n}

    return ad.Dataset.range(7).map(row, 1)


def write(dataset, folder, format="jsonl", **options):
    return asyncio.run(dataset.write(ad.FileSink(folder, format, **options)))


def session_of(sink):
    """A session with no run, whose blocking work is done on the loop."""

    async def here(fn, *args):
        return fn(*args)

    return aclosing(sink.open(ad.abc.SinkContext([], False, dict, None, None, here)))


def published(folder):
    return sorted(map(str, Path(folder).rglob("part-*")))


def unfinished(folder):
    return list(Path(folder).rglob("*.tmp"))


def manifests(folder, writer="0"):
    return sorted(Path(folder, "_aiodata", writer).glob("*.manifest"))


def numbers_in(paths, format="jsonl", **options):
    if isinstance(paths, os.PathLike):
        paths = published(paths)
    elements = READERS[format](paths, **options) if paths else ()
    return [int(element if format == "tfrecord" else element["n"]) for element in elements]


async def until(condition):
    """For what a sink's thread or another process does, which sets no event of the test's."""
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        await asyncio.sleep(0.002)
