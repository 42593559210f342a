"""Files that other programs wrote, against what other programs read from them."""

import csv
import hashlib
import json

import numpy as np
import pytest

import aiodata as ad
from aiodata.recipes import make_csv_dataset

DTYPES = {"bytes": bytes, "int64": np.int64, "float32": np.float32}


def digest(values):
    data = b"".join(values) if values.dtype == object else values.tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


@pytest.mark.parametrize(
    "name", ["taxi-00000-of-00012.gz", "sequence-examples.gz", "mnist.tfrecord"]
)
async def test_tfrecords(public_data, name):
    expected = json.loads((public_data / "expected.json").read_text())[name]
    features = {
        key: ad.VarLenFeature(DTYPES[f["dtype"]]) for key, f in expected["features"].items()
    }

    def parse(records):
        if name.startswith("sequence"):
            return ad.parse_sequence_example(records, features)[0]
        return ad.parse_example(records, features)

    dataset = ad.read_tfrecord(public_data / name)
    records = await dataset.batch(10_000).get_single_element()
    assert (len(records), digest(records)) == (expected["records"], expected["sha256"])
    batches = await dataset.batch(100).map(parse, ad.AUTOTUNE).to_list()
    for key, feature in expected["features"].items():
        values = np.concatenate([batch[key].values for batch in batches])
        assert (len(values), digest(values)) == (feature["values"], feature["sha256"]), key


@pytest.mark.parametrize(("name", "size"), [("taxi.csv", 5000), ("penguins.csv", 334)])
async def test_tables_need_no_options(public_data, name, size):
    async with make_csv_dataset(public_data / name, size).open() as stream:
        columns = await anext(stream)
    with open(public_data / name, newline="") as file:
        header, *rows = csv.reader(file)
    assert list(columns) == header

    def value(cell, column):
        return cell if column.dtype == object else column.dtype.type(cell or 0)

    expected = [tuple(map(value, row, columns.values())) for row in rows]
    assert sorted(zip(*columns.values(), strict=True)) == sorted(expected)


async def test_census_tracts_are_not_rounded(public_data):
    row = await ad.read_csv(public_data / "taxi.csv").take(1).get_single_element()
    assert int(row["dropoff_census_tract"]) == 17031081000


async def test_lmdb(public_data):
    pairs = await ad.read_lmdb(public_data / "data.mdb").to_list()
    assert pairs == [(b"%d" % n, bytes([letter])) for n, letter in enumerate(b"abcdefghij")]


async def test_csv_spectrum(public_data):
    paths = sorted(public_data.glob("csv-spectrum/csvs/*.csv"))
    assert paths
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        as_text = dict.fromkeys(expected[0], "")
        assert await ad.read_csv(path, column_defaults=as_text).to_list() == expected, path.name
