import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, InvalidArgumentError
from tests.kit import atoms, plain, read_with_states, through_json


def documents(ds):
    return ds.map(lambda x: np.full(x % 5, x))


def tokens(rows):
    return rows.map(lambda row: row["input_ids"][row["segment_ids"] > 0])


# The numbers in each element are the records that made it.
STAGES = {
    "select": lambda d: d.filter(lambda x: x % 3).skip(2).shard(2, 1).take(9).unique(),
    "picked": lambda d: d.skip(3).shard(3, 1),
    "rounds": lambda d: d.map(abs).shard(3, 2, remainder="pad"),
    "split": lambda d: d.split([0.7, 0.3])[1],
    "parallel": lambda d: d.map(abs, 3).random_map(lambda x, _: x, seed=0).prefetch(),
    "shuffle": lambda d: d.shuffle(7, seed=0).repeat(2).batch(3),
    "dealt": lambda d: d.shuffle(40, seed=0).data_parallel(2, 1, num_partitions=4).batch(3),
    "batches": lambda d: d.batch(2).shuffle(3, seed=0).unbatch().batch(4, key=lambda x: x % 2),
    "inner": lambda d: d.interleave(lambda x: [x] * (x % 3), 3, 2, 2),
    "mix": lambda d: Dataset.sample_from_datasets({"a": d, "b": d.skip(9)}, seed=0).batch(2),
    "zip": lambda d: Dataset.zip(d, d.skip(5)).concatenate(d.map(lambda x: (x, x))),
    "pack": lambda d: tokens(documents(d).pack(7)),
    "pack whole": lambda d: tokens(documents(d).pack(7, keep_whole=True, num_bins=2)),
    "by length": lambda d: d.batch_by_length(lambda x: x % 4, 9, buffer_size=9, seed=0),
}


async def traced(dataset):
    async with dataset.open(epoch=0, trace=True) as stream:
        return [(plain(x), *through_json([stream.records(), stream.state()])) async for x in stream]


@pytest.mark.parametrize("name", STAGES)
async def test_records_are_exact_and_change_nothing(name):
    dataset = STAGES[name](Dataset.range(100, 140))
    elements, states = await read_with_states(dataset)
    found = await traced(dataset)
    assert [element for element, _, _ in found] == elements
    for count, (element, records, state) in enumerate(found, 1):
        assert {100 + record["place"] for record in records} == set(atoms(element))
        if count == len(found) // 2:
            assert (await read_with_states(dataset, state))[0] == elements[count:]
            async with dataset.open(state=states[count], trace=True) as stream:
                await anext(stream)
                assert stream.records() == found[count][1]


async def test_many_documents_that_are_packed_at_once():
    arrays = [np.full(n % 5, n) for n in range(300)]
    for row, records, _ in await traced(tokens(Dataset.from_iterable(arrays).pack(7).prefetch(99))):
        assert [record["place"] for record in records] == list(dict.fromkeys(row))


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset.from_indexable(list("abcdefgh"), shuffle=True).split([0.5, 0.5])[1],
        Dataset.from_indexable(list("abcdefgh"), shuffle=True).auto_shard(3, 1),
        Dataset.from_tensor_slices({"x": np.arange(8)}).skip(3),
        Dataset.from_tensors(7).repeat(3),
    ],
)
async def test_a_record_is_read_again(dataset):
    for element, [record], _ in await traced(dataset):
        assert plain(dataset.look_up(record)) == element


@pytest.mark.parametrize("format", ["jsonl", "parquet", "tfrecord"])
@pytest.mark.parametrize("shuffle", [False, True])
async def test_a_record_of_a_file_is_read_again(format, shuffle, tmp_path):
    rows = Dataset.range(120).map(
        lambda n: b"%d" % n if format == "tfrecord" else {"n": n, "m": -n}
    )
    paths = await rows.write(ad.FileSink(tmp_path, format, rows_per_file=60))
    dataset = getattr(ad, f"read_{format}")(paths, shuffle=shuffle)
    async with dataset.open(trace=True) as stream:
        found = [(element, *stream.records()) async for element in stream]
    assert len({str(record) for _, record in found}) == 120
    for element, record in found[::17]:
        assert record["file"] in paths
        assert dataset.look_up(through_json(record)) == element
    with pytest.raises(InvalidArgumentError, match="no record at place 60"):
        dataset.look_up({"file": paths[0], "place": 60})


async def test_an_inner_reader_gives_its_own_records(tmp_path):
    (path := tmp_path / "a.txt").write_text("x\ny\n")
    lines = Dataset.list_files(path).interleave(ad.read_text_lines)
    _, (_, [record], _) = await traced(lines)
    assert (record["file"], record["place"]) == (str(path), 1)
    with pytest.raises(InvalidArgumentError, match="call look_up on a reader"):
        lines.look_up(record)
    assert ad.read_text_lines(path).look_up(record) == "y"
    assert list(lines.open(exclude=[record])) == ["x"]


@pytest.mark.slow
async def test_records_come_from_workers():
    for element, [record], _ in await traced(Dataset.range(30).shuffle(5).distribute(2)):
        assert record["place"] == element
    with Dataset.range(6).distribute(2).batch(2).open(exclude=[{"place": 1}]) as stream:
        assert plain(list(stream)) == [[0, 2], [3, 4], [5]]


async def passed_on(elements):
    async for element in elements:
        yield element


@pytest.mark.parametrize(
    "dataset",
    [
        Dataset.from_generator(lambda: iter(range(3))),
        Dataset.from_iterable(iter(range(3))),
        Dataset.range(3).cache(),
        Dataset.range(3).scan(0, lambda total, x: (total + x, total)),
        Dataset.range(3).transform(passed_on).batch(2),
    ],
)
async def test_a_stage_that_cannot_trace_is_refused(dataset):
    with pytest.raises(InvalidArgumentError, match="traced"):
        await traced(dataset)


async def test_records_need_a_trace_and_one_element_in_hand():
    with pytest.raises(InvalidArgumentError, match="trace=True"):
        Dataset.range(3).open().records()
    stream, seen = Dataset.range(50).prefetch(9).open(trace=True), []
    assert stream.records() == []
    await stream.for_each(lambda _: seen.append(stream.records()[0]["place"]))
    assert seen == list(range(50))
    stream = Dataset.range(50).open(trace=True)
    with pytest.raises(InvalidArgumentError, match="one element at a time"):
        await stream.for_each(lambda _: stream.records(), 4)
