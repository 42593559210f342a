import numpy as np
import pytest

import aiodata as ad
from aiodata.recipes import make_tf_record_dataset, record_input
from tests.kit import read
from tests.readers.files import FORMATS, payload, read_across_resumes

TFRECORD = FORMATS["tfrecord"]


@pytest.fixture
def files(tmp_path):
    """Four files of five records. A record's tens say which file it is in."""
    return TFRECORD.shards(tmp_path, *(range(n, n + 5) for n in range(0, 40, 10)))


EVERY = [n for n in range(40) if n % 10 < 5]


def numbers(batches):
    return [int(record) for batch in batches for record in batch]


@pytest.mark.parametrize("prefetch", [0, 1, ad.AUTOTUNE])
async def test_unshuffled_batches_run_across_epochs(files, prefetch):
    dataset = make_tf_record_dataset(
        files[:2], 3, num_epochs=2, shuffle=False, prefetch_buffer_size=prefetch
    )
    batches = await read(dataset)
    assert numbers(batches) == [0, 10, 1, 11, 2, 12, 3, 13, 4, 14] * 2
    assert list(map(len, batches)) == [3] * 6 + [2]
    assert ("prefetch" in repr(dataset)) == bool(prefetch)


async def test_parser_and_drop_final_batch(files):
    dataset = make_tf_record_dataset(files[0], 2, int, 1, False, drop_final_batch=True)
    batches = await dataset.to_list()
    assert [batch.tolist() for batch in batches] == [[0, 1], [2, 3]]
    assert batches[0].dtype == np.int64


async def test_no_epoch_count_is_for_ever(files):
    dataset = make_tf_record_dataset(files, 7)
    assert dataset.cardinality() == ad.INFINITE
    assert dataset.element_spec.shape == (7,)
    assert sorted(numbers(await read(dataset.take(20)))) == sorted(EVERY * 7)


async def test_shuffled_epochs_differ_and_resume(files):
    batches = await read_across_resumes(
        lambda: make_tf_record_dataset(files, 5, int, num_epochs=2, shuffle_buffer_size=6)
    )
    first, second = numbers(batches[:4]), numbers(batches[4:])
    assert sorted(first) == sorted(second) == EVERY
    assert first != second


async def test_shuffle_also_shuffles_the_files_by_the_seed(files):
    async def order(seed):
        options = {"shuffle_buffer_size": 1, "shuffle_seed": seed, "num_parallel_reads": 1}
        batches = await read(make_tf_record_dataset(files, 5, int, num_epochs=1, **options))
        return tuple(batch[0] for batch in batches)

    assert await order(0) == await order(0)
    assert len({await order(seed) for seed in range(5)}) > 1


async def test_auto_shard_splits_the_files(files):
    async def shard(index, epochs):
        dataset = make_tf_record_dataset(files, 3, num_epochs=epochs).auto_shard(2, index)
        return sorted(numbers(await read(dataset)))

    assert await shard(1, epochs=1) == [*range(10, 15), *range(30, 35)]
    # In the second lap, each takes the other's files.
    assert await shard(0, epochs=2) == await shard(1, epochs=2) == EVERY


async def test_record_input_has_every_record_once_an_epoch(files):
    batches = await read_across_resumes(lambda: record_input(files, 10, 8, 2).take(6))
    epochs = [numbers(batches[start : start + 2]) for start in (0, 2, 4)]
    assert [sorted(epoch) for epoch in epochs] == [EVERY] * 3
    assert epochs[0] != epochs[1] != epochs[2]


@pytest.mark.parametrize(("ratio", "shift"), [(0.25, 1), (0.5, 2), (0.99, 3), (1, 0)])
async def test_record_input_rotates_the_files(files, ratio, shift):
    plain = await read(record_input(files, 5, 1, 1).take(4))
    shifted = await read(record_input(files, 5, 1, 1, shift_ratio=ratio).take(4))
    assert shifted == plain[shift:] + plain[:shift]


async def test_record_input_deals_batches_in_turn(files):
    dataset = record_input(files[0], 2, 1, 1, batches=2)
    assert await read(dataset.take(2)) == [
        [[payload(0), payload(2)], [payload(1), payload(3)]],
        [[payload(4), payload(1)], [payload(0), payload(2)]],
    ]


async def test_record_input_refuses_only_empty_files(tmp_path):
    files = TFRECORD.shards(tmp_path, [], [], [7])
    with pytest.raises(ad.InvalidArgumentError, match="hold no record"):
        await read(record_input(files[:2], 2, 4, 2))
    assert numbers(await read(record_input(files, 2, 4, 2).take(1))) == [7, 7]


async def test_a_drained_record_input_ends_quietly(files):
    async with record_input(files, 5, 4, 2).open() as stream:
        await anext(stream)
        stream.drain()
        assert all([len(batch) == 5 async for batch in stream])


@pytest.mark.parametrize(
    "bad",
    [{"batch_size": 0}, {"buffer_size": 0}, {"parallelism": 0}, {"batches": 0}, {"shift_ratio": 2}],
    ids=str,
)
def test_record_input_checks_its_arguments(files, bad):
    with pytest.raises(ad.InvalidArgumentError, match=next(iter(bad))):
        record_input(files, **{"batch_size": 1, "buffer_size": 1, "parallelism": 1, **bad})


async def test_other_options_go_to_the_reader(files):
    limit = {"max_record_bytes": 1}
    for ds in (make_tf_record_dataset(files, 2, **limit), record_input(files, 2, 4, 2, **limit)):
        with pytest.raises(ad.DataLossError, match="max_record_bytes=1"):
            await read(ds.take(20))
