import asyncio

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata._core.resume.cursor import Cursors
from tests.kit import atoms, read


def inner(x):
    return Dataset.range(10 * x, 10 * x + x % 4)


@pytest.mark.parametrize(
    "options", [{}, {"prefetch_input_elements": 3}, {"buffer_output_elements": 1}]
)
async def test_parallel_interleave_has_the_order_of_interleave(options):
    parallel = Dataset.range(30).parallel_interleave(inner, 4, 2, **options)
    assert await read(parallel) == await read(Dataset.range(30).interleave(inner, 4, 2))


async def test_sloppy_lets_fast_files_pass_a_stalled_one():
    released = asyncio.Event()

    async def records(number):
        if number == 0:
            await released.wait()
        for index in range(3):
            yield 10 * number + index

    async with Dataset.range(6).parallel_interleave(records, 2, sloppy=True).open() as stream:
        fast = [await anext(stream) for _ in range(15)]
        released.set()
        assert [x async for x in stream] == [0, 1, 2]
    assert fast == [10 * number + index for number in range(1, 6) for index in range(3)]


async def test_no_more_are_read_at_once_than_asked():
    running = peak = 0

    async def records(_):
        nonlocal running, peak
        for index in range(5):
            running += 1
            peak = max(peak, running)
            await asyncio.sleep(0)
            running -= 1
            yield index

    assert len(await Dataset.range(12).interleave(records, 6, 1, 3).to_list()) == 60
    assert peak == 3


@pytest.mark.parametrize("result", [3, "text", None, {"a": 1}])
async def test_a_function_that_returns_no_dataset(result):
    with pytest.raises(ad.InvalidArgumentError, match="must return a Dataset"):
        await Dataset.range(1).flat_map(lambda _: result).to_list()


async def test_inner_shuffles_with_no_seed_differ_and_resume():
    def build():
        return Dataset.range(3).flat_map(lambda _: Dataset.range(20).shuffle(20))

    async with build().open() as stream:
        first = [await anext(stream) for _ in range(25)]
        state, rest = stream.state(), [x async for x in stream]
    assert first[:20] != first[20:] + rest[:15]
    assert await read(build(), state) == rest


@pytest.mark.parametrize(("fixed_input", "cached"), [(False, False), (False, True), (True, False)])
async def test_the_image_benchmark_pipeline(tmp_path, fixed_input, cached):
    examples = Dataset.range(200).map(lambda x: ad.encode_example({"id": x}))
    await examples.write_tfrecord(tmp_path / "train", num_shards=12)
    features, devices = {"id": ad.FixedLenFeature([], np.int64)}, 2

    def preprocess(record, position):
        number = ad.parse_single_example(record, features)["id"]
        return np.full((32, 32, 3), number, np.float32), position

    ds = Dataset.list_files(str(tmp_path / "train-*")).parallel_interleave(ad.read_tfrecord, 10)
    ds = ds.take(1).cache().repeat() if fixed_input else ds
    ds = Dataset.zip(ds, Dataset.range(20).repeat()).prefetch(20)
    ds = (ds.cache() if cached else ds).shuffle(10_000).repeat()
    ds = ds.map_and_batch(preprocess, 10, num_parallel_batches=devices).prefetch(devices)
    async with ds.open() as stream:
        steps = [[await anext(stream) for _ in range(devices)] for _ in range(20)]
    ids = atoms([images[:, 0, 0, 0].tolist() for step in steps for images, _ in step])
    assert list(ids.values()) == ([400] if fixed_input else [2] * 200)


async def test_the_speech_variant_pads():
    ds = Dataset.range(1, 4).map(lambda n: (np.ones((n, 2)), np.arange(n), n), 2)
    [(frames, labels, lengths)] = await ds.padded_batch(
        3, ([None, 2], [4], []), (0.0, -1, 0)
    ).to_list()
    assert frames.sum(axis=(1, 2)).tolist() == [2, 4, 6]
    assert labels.tolist() == [[0, -1, -1, -1], [0, 1, -1, -1], [0, 1, 2, -1]]
    assert lengths.tolist() == [1, 2, 3]


def test_no_matching_file_shows_the_pattern(tmp_path):
    with pytest.raises(ad.InvalidArgumentError, match=r"absent-\*"):
        Dataset.list_files(str(tmp_path / "absent-*"))


@pytest.mark.parametrize("cycle", [4, 256])
async def test_a_long_cycle_still_hands_elements_on_in_chunks(cycle, monkeypatch):
    chunks, weave = [], Cursors.weave
    monkeypatch.setattr(Cursors, "weave", lambda *args: chunks.append(None) or weave(*args))
    ds = Dataset.range(cycle).interleave(lambda _: Dataset.range(25_600 // cycle), cycle)
    assert len(await ds.to_list()) == 25_600
    assert len(chunks) < 2560


async def test_a_function_may_reuse_its_list_and_the_arrays_in_it():
    buffer, rows = np.zeros(1, int), []

    def fill(x):
        buffer[0], rows[:] = x, [buffer, buffer]
        return rows

    elements = await Dataset.range(4).interleave(fill, 2).to_list()
    assert np.concatenate(elements).tolist() == [0, 1, 0, 1, 2, 3, 2, 3]
