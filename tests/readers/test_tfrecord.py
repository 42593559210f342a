"""Damaged TFRecord files."""

import struct
import tracemalloc

import pytest

import aiodata as ad
from aiodata._formats.tfrecord import _length_checksum
from tests.kit import read, through_json
from tests.readers.files import compress, payload, read_across_resumes, write_tfrecord

FRAME = 16 + len(payload(0))


def flipped(at):
    return lambda data: data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


DAMAGE = {
    "length": (flipped(3 * FRAME), [0, 1, 2, 4, 5]),
    "payload": (flipped(3 * FRAME + 13), [0, 1, 2, 4, 5]),
    "checksum": (flipped(4 * FRAME - 1), [0, 1, 2, 4, 5]),
    "cut in the header": (lambda data: data[: 3 * FRAME + 5], [0, 1, 2]),
    "cut in the payload": (lambda data: data[: 3 * FRAME + 14], [0, 1, 2]),
}


@pytest.fixture
def path(tmp_path):
    write_tfrecord(tmp_path / "data.tfrecord", range(6))
    return tmp_path / "data.tfrecord"


@pytest.mark.parametrize("damage", DAMAGE)
async def test_good_records_come_first_from_every_state(path, damage):
    path.write_bytes(DAMAGE[damage][0](path.read_bytes()))
    state = None
    for start in range(4):
        records, states = [], []
        async with ad.read_tfrecord(path).open(state=state) as stream:
            with pytest.raises(ad.DataLossError, match=f"offset {3 * FRAME}") as raised:
                async for record in stream:
                    records.append(record)
                    states.append(through_json(stream.state()))
        assert records == list(map(payload, range(start, 3)))
        assert (raised.value.path, raised.value.offset) == (str(path), 3 * FRAME)
        state = next(iter(states), None)


@pytest.mark.parametrize("damage", DAMAGE)
async def test_skipping_goes_on_and_counts_the_loss(path, damage):
    spoil, kept = DAMAGE[damage]
    path.write_bytes(spoil(path.read_bytes()))
    dataset = ad.read_tfrecord([path, path], on_corrupt="skip")
    assert await read_across_resumes(lambda: dataset) == list(map(payload, kept * 2))
    async with dataset.open() as stream:
        assert len([record async for record in stream]) == 2 * len(kept)
    assert sum(stage.skipped for stage in stream.stats().stages) == 2


async def test_ignore_errors_does_not_hide_damage(path):
    path.write_bytes(flipped(FRAME)(path.read_bytes()))
    with pytest.raises(ad.DataLossError):
        await read(ad.read_tfrecord(path).ignore_errors())


@pytest.mark.parametrize("limit", [{}, {"max_record_bytes": 1 << 50}], ids=["limit", "no limit"])
async def test_a_length_of_a_terabyte_allocates_nothing(path, limit):
    path.write_bytes(struct.pack("<QI", 1 << 40, _length_checksum(1 << 40)) + b"little")
    tracemalloc.start()
    try:
        with pytest.raises(ad.DataLossError, match=f"{1 << 40} bytes"):
            await read(ad.read_tfrecord(path, **limit))
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


async def test_skipping_does_not_hide_the_wrong_compression(path):
    with pytest.raises(ad.DataLossError, match="compressed with gzip"):
        await read(ad.read_tfrecord(compress(path, "gzip"), on_corrupt="skip"))
