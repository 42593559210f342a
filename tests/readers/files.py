"""Small files of every format, and checks that the tests of readers and recipes share."""

import gzip
import io
import json
import tarfile
import zlib
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import lmdb
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

import aiodata as ad
from aiodata._formats.tfrecord import frame
from tests.kit import read, read_with_states

COMPRESSORS = {"gzip": gzip.compress, "zlib": zlib.compress, "zstd": zstandard.compress}
SUFFIXES = {"gzip": ".gz", "zlib": ".zlib", "zstd": ".zst"}


def payload(number):
    return b"%06d" % number


def write_tfrecord(path, numbers):
    path.write_bytes(b"".join(frame(payload(n)) for n in numbers))


def write_lines(line, header, path, numbers):
    path.write_text(header + "".join(f"{line(n)}\n" for n in numbers))


def write_fixed_length(path, numbers):
    path.write_bytes(b"head" + b"".join(map(payload, numbers)) + b"end")


def write_parquet(path, numbers):
    pq.write_table(pa.table({"n": pa.array(numbers, pa.int64())}), path, row_group_size=3)


def write_lmdb(path, numbers):
    path.unlink(missing_ok=True)
    with lmdb.open(str(path), subdir=False, lock=False) as db, db.begin(write=True) as transaction:
        for n in numbers:
            transaction.put(payload(n), b"value")


def write_tar(path, numbers):
    with tarfile.open(path, "w") as archive:
        for n in numbers:
            member = tarfile.TarInfo(f"{n}.cls")
            member.size = len(payload(n))
            archive.addfile(member, io.BytesIO(payload(n)))


class Format(NamedTuple):
    reader: Callable
    write: Callable  # takes a path and numbers
    record: Callable  # what a number is read as, in the form that `tests.kit.plain` gives
    limit: str = "max_record_bytes"
    compressible: bool = True

    def records(self, numbers):
        return list(map(self.record, numbers))

    def shards(self, folder, *parts):
        paths = [folder / f"part-{i:05d}-of-{len(parts):05d}" for i in range(len(parts))]
        for path, numbers in zip(paths, parts, strict=True):
            self.write(path, numbers)
        return paths


FORMATS = {
    "tfrecord": Format(ad.read_tfrecord, write_tfrecord, payload),
    "text": Format(
        ad.read_text_lines,
        partial(write_lines, "line {}".format, ""),
        "line {}".format,
        "max_line_bytes",
    ),
    "jsonl": Format(
        ad.read_jsonl,
        partial(write_lines, lambda n: json.dumps({"n": n}), ""),
        lambda n: {"n": n},
        "max_line_bytes",
    ),
    "fixed_length": Format(
        partial(ad.read_fixed_length_records, record_bytes=6, header_bytes=4, footer_bytes=3),
        write_fixed_length,
        payload,
    ),
    "csv": Format(
        ad.read_csv,
        partial(write_lines, "{0},row {0}".format, "n,text\n"),
        lambda n: {"n": n, "text": f"row {n}"},
    ),
    "parquet": Format(ad.read_parquet, write_parquet, lambda n: {"n": n}, compressible=False),
    "lmdb": Format(ad.read_lmdb, write_lmdb, lambda n: [payload(n), b"value"], compressible=False),
    "tar": Format(ad.read_tar, write_tar, lambda n: {"__key__": str(n), "cls": payload(n)}),
}


def compress(path, method, suffix=""):
    stored = path.with_name(path.name + suffix)
    stored.write_bytes(COMPRESSORS[method](path.read_bytes()))
    return stored


async def read_across_resumes(build):
    """The elements of `build()`, which a dataset built anew must continue from every state."""
    elements, states = await read_with_states(build())
    for k, state in enumerate(states):
        assert state["exact"]
        assert await read(build(), state) == elements[k:], f"restored after {k} elements"
    return elements
