"""Fuzzes the kernel against the plain code. `make fuzz` builds it with sanitizers and runs this.

The first argument is the folder of inputs, and the rest go to libFuzzer. An input's first byte
picks the target, and its next seven are the target's numbers.
"""

import io
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np
from PIL import ExifTags, Image

import aiodata as ad
from aiodata._formats.tfrecord import frame
from aiodata._kernel import _jpeg, _records
from aiodata.image._orientation import read_orientation

# The repository comes last, so that aiodata is the installed one, which has the sanitizers.
sys.path.append(str(Path(__file__).parents[2]))
from tests.formats.example.examples import DTYPES, Writer
from tests.kernel.oracle import (
    check_examples,
    check_framing,
    check_packing,
    check_reads,
    check_rows,
)

SCHEMA = {"": "int64", "f": "float32", "text": "bytes", "a name of three words": "int64"}
FEATURES = [(name, ad.VarLenFeature(DTYPES[kind])) for name, kind in SCHEMA.items()]
SEPARATOR = b"<next>"
FOLDER = tempfile.TemporaryDirectory()


def examples(numbers, data):
    check_examples(data.split(SEPARATOR), dict(FEATURES[numbers[0] % len(FEATURES) :]))


def records(numbers, data):
    # A fuzzer cannot guess checksums, so every other piece is given sound ones.
    pieces = enumerate(data.split(SEPARATOR))
    content = b"".join(piece if index % 2 else frame(piece) for index, piece in pieces)
    check_framing(content, min(numbers[0], len(content)), numbers[1] ** 2)
    check_reads(Path(FOLDER.name, "records"), content, list(numbers[2:4]), list(numbers[4:6]))


def rows(numbers, data):
    parts = [numbers[:2], numbers[2:4], numbers[1:3]]
    check_rows(
        Path(FOLDER.name, "rows"), data, list(map(list, parts)), numbers[4] + 1, [*numbers[5:]]
    )
    # Any bytes as the files' extents and the rows' numbers must do no harm.
    target, path = np.empty(numbers[4], np.uint8), bytes(Path(FOLDER.name, "rows"))
    _records.read_rows(target, (path,) * 2, data[numbers[0] :], data[: numbers[0]])


def packing(numbers, data):
    length, skip, dtype, stride = numbers[:4]
    dtype, stride = "?bHiqfdD"[dtype % 8], (1, 2, -1)[stride % 3]
    check_packing(
        [0, *data[:40]][numbers[4] % 2 and len(data) > 0 :], length + 1, skip, dtype, stride
    )
    # Any places, and any number to skip, must do no harm.
    places = np.frombuffer(data[: len(data) // 8 * 8], np.int64).copy()
    tokens, ids = np.empty((3, length), dtype), np.empty((3, length), np.int32)
    with suppress(ValueError):
        _records.fill_rows(tokens, (ids, ids), places, (np.ones(numbers[5], dtype),), skip)


def stacking(numbers, data):
    """Arrays of any shapes and types, which are mostly alike."""
    shape, dtype = [size % 4 for size in numbers[2 : 2 + numbers[0] % 4]], "?bHqfDO"[numbers[1] % 7]
    changes = [np.copy] * 9 + [np.ravel, np.transpose, np.flip, lambda row: row.astype(">i4")]
    arrays = [changes[byte % 13](np.full(shape, byte % 100, dtype)) for byte in data[:20]]
    batch = np.empty((len(arrays) + (numbers[6] > 250), *shape), dtype)
    if _records.stack_into(batch, tuple(arrays)):
        assert np.array_equal(batch, np.stack(arrays))


def jpeg(numbers, data):
    flags, top, left, rows, columns, height, width = numbers
    box = top / 3, left / 3, (top + rows) / 3, (left + columns) / 3
    with suppress(ValueError):
        *size, exif, _ = _jpeg.read_header(data)
        read_orientation(exif)
        if max(size) <= 1024:  # `max_pixels` refuses what would only be slow
            output = np.empty((height, width, 3), np.uint8)
            _jpeg.decode(data, 1 << flags % 4, box, flags & 4, flags & 8, output)


TARGETS = [examples, records, rows, packing, stacking, jpeg]


def seeds():
    rng = random.Random(0)
    for oddity in [0, 0.2] * 20:
        batch = [Writer(rng, oddity).sequence_example(SCHEMA, SCHEMA) for _ in range(2)]
        yield examples, bytes(7), SEPARATOR.join(batch)
    yield records, bytes([0, 99, 0, 21, 5, 4, 0]), SEPARATOR.join([b"first", b"", b"next"])
    yield rows, bytes([8, 9, 0, 30, 7, 1, 4]), np.array([1, 5, 0, 99, 2]).tobytes()
    yield packing, bytes([4, 1, 3, 0, 1, 20, 0]), np.array([2, 0]).tobytes()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for mode in ("RGB", "L", "CMYK"):
        image = Image.radial_gradient("L").resize((70, 50)).convert(mode)
        for options in ({"exif": exif}, {"progressive": True}, {"restart_marker_rows": 1}):
            image.save(encoded := io.BytesIO(), "JPEG", subsampling=rng.randrange(3), **options)
            yield jpeg, bytes([0, 60, 75, 51, 90, 17, 30]), encoded.getvalue()
            yield jpeg, bytes([13, 2, 1, 70, 100, 9, 20]), encoded.getvalue()


def run(data):
    if len(data) >= 8:
        TARGETS[data[0] % len(TARGETS)](data[1:8], data[8:])


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for number, (target, numbers, data) in enumerate(seeds()):
        (folder / f"seed-{number}").write_bytes(bytes([TARGETS.index(target)]) + numbers + data)
    atheris.Setup(sys.argv, run)
    atheris.Fuzz()
