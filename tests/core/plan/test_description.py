"""Specs, lengths, `repr`, and the arguments that are refused when a dataset is built."""

import asyncio

import numpy as np
import pytest

from aiodata import INFINITE, UNKNOWN, Dataset, InvalidArgumentError, Retry, TensorSpec

TEN = Dataset.range(10)


def test_specs_that_show_without_running():
    ds = Dataset.from_tensor_slices({"x": np.ones((9, 2), np.float32), "name": list("abcdefghi")})
    assert ds.element_spec == {"x": TensorSpec([2], np.float32), "name": TensorSpec([], object)}
    assert ds.shuffle(3).batch(4).element_spec["x"].shape == (None, 2)
    assert ds.batch(4, drop_remainder=True).element_spec["x"].shape == (4, 2)
    assert Dataset.zip(TEN, {"a": TEN}).element_spec[1] == {"a": TensorSpec([], np.int64)}
    assert TEN.map(float).element_spec is None
    declared = TEN.map(np.ones, output_signature=TensorSpec([None], np.float64))
    assert declared.padded_batch(2, [12]).element_spec == TensorSpec([None, 12], np.float64)


async def test_infer_spec_runs_one_element():
    calls = []
    ds = TEN.map(lambda x: calls.append(x) or (np.ones(3, np.uint8), "a"))
    assert await ds.infer_spec() == (TensorSpec([3], np.uint8), TensorSpec([], object))
    assert calls == [0]
    assert (await ds.batch(4).prefetch().infer_spec())[0].shape == (None, 3)
    with pytest.raises(InvalidArgumentError, match="empty"):
        await ds.take(0).infer_spec()


async def test_a_generator_is_held_to_its_signature():
    def typed(*elements):
        return Dataset.from_generator(lambda: elements, output_signature=TensorSpec([2], np.int8))

    [batch] = await typed([1, 2], [3, 4]).batch(2).to_list()
    assert (batch.dtype, batch.tolist()) == (np.int8, [[1, 2], [3, 4]])
    for wrong in ([1], [1, 0.5], [1, 300], ["a", "b"]):
        with pytest.raises(InvalidArgumentError, match="output_signature"):
            await typed(wrong).to_list()


@pytest.mark.parametrize(
    ("ds", "count"),
    [
        (Dataset.range(9, 0, -4), 3),
        (Dataset.range(2**70), 2**70),
        (TEN.repeat(), INFINITE),
        (TEN.take(0).repeat(), 0),
        (TEN.repeat().take(25).batch(4), 7),
        (TEN.filter(bool), UNKNOWN),
        (TEN.filter(bool).take(3), UNKNOWN),
        (TEN.skip(-1), 0),
        (Dataset.zip(TEN, Dataset.counter()), 10),
        (TEN.concatenate(Dataset.counter()), INFINITE),
        (TEN.map(int, on_error=print), UNKNOWN),
    ],
)
def test_cardinality(ds, count):
    assert ds.cardinality() == count
    assert ds


async def test_what_needs_an_end_refuses_an_infinite_dataset():
    with pytest.raises(TypeError, match="infinite"):
        len(TEN.repeat())
    with pytest.raises(InvalidArgumentError, match="infinite"):
        await TEN.repeat().to_list()


def test_repr_shows_the_plan():
    assert repr(Dataset.zip(TEN, TEN.take(2)).batch(4, name="pairs")) == (
        "<Dataset zip(structure=[0, 1], inputs=2): [range(start=0, stop=10), "
        "range(start=0, stop=10) -> take(count=2)] "
        "-> batch(batch_size=4, drop_remainder=False) 'pairs'>"
    )


@pytest.mark.parametrize(
    "build",
    [
        lambda: Dataset([1, 2]),
        lambda: Dataset.range(),
        lambda: Dataset.range(1.5),
        lambda: Dataset.range(0, 5, 0),
        lambda: Dataset.from_tensor_slices(3),
        lambda: Dataset.from_tensor_slices(([1, 2], [1])),
        lambda: Dataset.from_generator(iter([])),
        lambda: Dataset.from_iterable(3),
        lambda: Dataset.from_iterable(iter([])).repeat(),
        lambda: Dataset.from_indexable({1}),
        lambda: Dataset.from_queue([]),
        lambda: Dataset.from_queue(asyncio.Queue()).prefetch(on="thread"),
        lambda: Dataset.from_source([]),
        lambda: Dataset.zip(),
        lambda: Dataset.zip(TEN, [1]),
        lambda: Dataset.merge(),
        lambda: Dataset.choose_from_datasets([], TEN),
        lambda: TEN.map(3),
        lambda: TEN.map(int, 0),
        lambda: TEN.map(int, executor="fork"),
        lambda: TEN.map(asyncio.sleep, executor="process"),
        lambda: TEN.map(int, retry=3),
        lambda: TEN.map(int, timeout=0),
        lambda: TEN.map(int, retry=Retry(0)),
        lambda: TEN.map(int, output_signature=int),
        lambda: TEN.batch(0),
        lambda: TEN.batch(2.0),
        lambda: TEN.batch(2, weight=int),
        lambda: TEN.batch(2, max_wait=-1),
        lambda: TEN.batch(2, True, max_wait=1),
        lambda: TEN.padded_batch(2, [3]),
        lambda: TEN.bucket_by_sequence_length(int, [3, 2], [1, 1, 1]),
        lambda: TEN.bucket_by_sequence_length(int, [3], [1]),
        lambda: TEN.group_by_window(int, int),
        lambda: TEN.window(0),
        lambda: TEN.shuffle(0),
        lambda: TEN.shuffle(2, seed="a"),
        lambda: TEN.repeat(-2),
        lambda: TEN.take(None),
        lambda: TEN.shard(2, 2),
        lambda: TEN.shard(2, 0, remainder="wrap"),
        lambda: TEN.auto_shard(0, 0),
        lambda: TEN.interleave(range, 0),
        lambda: TEN.concatenate(TEN.enumerate()),
        lambda: TEN.prefetch(on="process"),
        lambda: TEN.throttle(0),
        lambda: TEN.cache(3),
        lambda: TEN.apply(len),
        lambda: TEN.open(memory_limit=0),
        lambda: TEN.open(epoch=-1),
    ],
)
def test_a_wrong_argument_fails_when_built(build):
    with pytest.raises(InvalidArgumentError):
        build()
