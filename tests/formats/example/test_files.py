"""Files that TensorFlow wrote, and what it parses from them."""

import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from aiodata._formats.example import features as feature_module
from aiodata._formats.example import parse as parse_module
from aiodata._formats.example.encode import encode_example, encode_sequence_example
from aiodata._formats.example.features import VarLenFeature
from aiodata._formats.example.parse import (
    parse_example,
    parse_sequence_example,
    parse_single_example,
)
from aiodata._formats.tfrecord import TFRecord, frame
from aiodata._io.file import File
from tests.fixtures.tensorflow import samples
from tests.formats.reading import read, read_every_way

FIXTURES = Path(samples.__file__).parent
DTYPES = {"bytes": bytes, "float32": np.float32, "int64": np.int64}


def digest(content):
    return hashlib.sha256(content).hexdigest()[:16]


@pytest.mark.parametrize("suffix", samples.COMPRESSIONS)
def test_we_parse_what_tensorflow_parses(suffix):
    files = [File(f"{FIXTURES}/{name}.tfrecord{suffix}") for name in ("examples", "sequences")]
    records = [read_every_way(TFRecord(), file) for file in files]
    io = SimpleNamespace(**vars(parse_module) | vars(feature_module))
    expected = json.loads((FIXTURES / "parsed.json").read_text())
    assert samples.parse_every_way(io, *records) == expected


def test_we_write_the_bytes_that_tensorflow_writes():
    examples = [frame(encode_example(row)) for row in samples.EXAMPLES]
    sequences = [frame(encode_sequence_example(*pair)) for pair in samples.SEQUENCE_EXAMPLES]
    assert b"".join(examples) == (FIXTURES / "examples.tfrecord").read_bytes()
    assert b"".join(sequences) == (FIXTURES / "sequences.tfrecord").read_bytes()


@pytest.mark.parametrize(
    "name", ["taxi-00000-of-00012.gz", "sequence-examples.gz", "mnist.tfrecord"]
)
def test_public_file(public_data, name):
    expected = json.loads((public_data / "expected.json").read_text())[name]
    records = read(TFRecord(), File(str(public_data / name)))
    assert (len(records), digest(b"".join(records))) == (expected["records"], expected["sha256"])

    features = {key: VarLenFeature(DTYPES[f["dtype"]]) for key, f in expected["features"].items()}
    if name.startswith("sequence"):
        batch = parse_sequence_example(records, features)[0]
    else:
        batch = parse_example(records, features)
    singles = [parse_single_example(record, features) for record in records]
    for key, feature in expected["features"].items():
        for values in batch[key].values, np.concatenate([row[key].values for row in singles]):
            content = b"".join(values) if feature["dtype"] == "bytes" else values.tobytes()
            assert (len(values), digest(content)) == (feature["values"], feature["sha256"])
