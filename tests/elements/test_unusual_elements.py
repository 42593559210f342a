"""Elements and arguments that are valid, but not the usual kind."""

import asyncio
import gc
import io
import time
from collections import UserDict, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from aiodata import (
    INFINITE,
    Dataset,
    InvalidArgumentError,
    OutOfRangeError,
    SparseTensor,
    TensorSpec,
)
from tests.kit import atoms, plain, read, read_with_states


class Tensor:
    """As PyTorch's is: an array-like that can be changed, and that hashes by its address."""

    def __init__(self, value):
        self.value = value

    def __array__(self, dtype=None, copy=None):
        return np.array(self.value)


async def test_columns_stay_under_their_keys_whatever_the_order():
    first = Dataset.from_tensor_slices({"x": [1, 2, 3], "y": [10, 20, 30]})
    second = Dataset.from_tensor_slices({"y": [40, 50, 60], "x": [4, 5, 6]})
    both = first.concatenate(second)
    mixed = Dataset.sample_from_datasets([first, second])
    for ds in (both.shuffle(9), both.batch(2).unbatch(), mixed):
        assert sorted((row["x"], row["y"]) for row in await read(ds)) == [
            (x, 10 * x) for x in range(1, 7)
        ]


async def test_what_is_kept_cannot_be_changed_from_outside():
    ragged = Dataset.from_tensor_slices({"a": [np.ones(1), np.ones(2)]}).map(lambda row: row["a"])
    lists = Dataset.range(2).map(np.ones).batch(2, collate=list).cache().unbatch()
    for ds in (ragged, lists, Dataset.from_indexable(np.eye(2)), Dataset.from_iterable(np.eye(2))):
        assert [row.flags.writeable async for row in ds] == [False, False]
    for ds in (Dataset.from_tensors(Tensor(1)), Dataset.range(1, 2).map(Tensor).cache()):
        async for tensor in ds.repeat(3):
            assert tensor.value == 1
            tensor.value = 2


async def test_keys_go_by_content():
    tensors = Dataset.range(4).map(lambda x: Tensor(x % 2))
    assert await read(tensors.batch(2, key=lambda x: x)) == [[0, 0], [1, 1]]
    assert len(await tensors.unique().to_list()) == 2
    nests = [(1, {"a": 1}), (1, {"b": 1}), (1, {"a": 1}), np.eye(2), np.eye(2), np.ones(4)]
    assert len(await Dataset.from_iterable(nests).unique().to_list()) == 4


@pytest.mark.slow
async def test_very_many_open_keys():
    ds = Dataset.range(50_000).batch(2, key=int, collate=list)
    assert await ds.to_list() == [[x] for x in range(50_000)]


async def test_numpy_scalars_as_arguments():
    def build(n, no):
        ds = Dataset.range(n(30)).skip(n(4)).interleave(range, n(2), n(3)).shuffle(n(4), n(0), no)
        ds = ds.random_map(lambda _, rng: rng.random(), n(1)).window(n(2)).flat_map(lambda w: w)
        return ds.take(n(20)).auto_shard(n(2), n(1)).repeat(n(2)).batch(n(3))

    async def run(ds):
        elements, states = await read_with_states(ds)  # which takes each state through JSON
        return elements, states[-1]["plan"]

    assert await run(build(np.int64, np.False_)) == await run(build(int, False))


async def test_an_error_that_is_a_frozen_dataclass():
    @dataclass(frozen=True)
    class Refused(Exception):
        code: int

    def refuse(x):
        raise Refused(x)

    assert await Dataset.range(2).map(refuse).ignore_errors().to_list() == []
    with pytest.raises(Refused):
        await Dataset.range(2).map(refuse).to_list()


async def test_a_users_file_stays_open():
    lines = io.StringIO("a\nb\n")
    assert await Dataset.from_iterable(lines).take(1).to_list() == ["a\n"]
    assert lines.read() == "b\n"


async def test_a_cache_is_not_filled_from_the_rest_of_an_iterator(tmp_path):
    ds = Dataset.from_iterable(iter(range(9))).cache(tmp_path / "cache")
    await ds.take(2).to_list()
    with pytest.raises(InvalidArgumentError, match="only once"):
        await ds.to_list()
    assert await read(Dataset.from_iterable(iter(range(2))).cache().repeat(2)) == [0, 1, 0, 1]


async def test_lists_of_text_ranges_and_masks():
    words = Dataset.from_tensor_slices([["a", "b"], ["c", "d"]])
    assert words.element_spec == TensorSpec([2], str)
    assert (await words.batch(2).get_single_element()).shape == (2, 2)
    assert Dataset.from_tensor_slices(range(3)).element_spec == TensorSpec([], np.int64)
    masked = Dataset.range(2).map(lambda x: np.ma.masked_equal([0, 1], x)).batch(2)
    assert plain(await masked.get_single_element()) == [[None, 1], [0, None]]
    with pytest.raises(InvalidArgumentError, match="must return"):
        await Dataset.range(1).flat_map(lambda _: UserDict(a=1)).to_list()


async def test_a_user_dict_as_from_a_tokenizer_is_batched_and_unbatched_by_key():
    alike = Dataset.range(4).map(lambda n: (UserDict(ids=[n, n]), n)).batch(2)
    _, (tokens, labels) = await alike.to_list()
    assert tokens["ids"].tolist() == [[2, 2], [3, 3]] and labels.tolist() == [2, 3]
    uneven = Dataset.from_iterable([UserDict(ids=[1]), {"ids": [2, 3]}])
    padded = await uneven.padded_batch(2, padding_values={"ids": -1}).get_single_element()
    assert type(padded) is dict and padded["ids"].tolist() == [[1, -1], [2, 3]]
    group = Dataset.from_iterable([UserDict(ids=[[1], [2, 3]])])
    assert await group.unbatch().to_list() == [{"ids": [1]}, {"ids": [2, 3]}]
    slices = Dataset.from_tensor_slices(UserDict(ids=[[1, 2], [3, 4]]))
    assert slices.element_spec == {"ids": TensorSpec([2], np.int64)}
    batches = Dataset.from_tensors(UserDict(ids=[1, 2])).batch(1)
    assert batches.element_spec == {"ids": TensorSpec([None, 2], np.int64)}


async def test_a_user_dict_must_be_converted_for_a_cache_file(tmp_path):
    tokens = Dataset.from_iterable([UserDict(ids=[1])])
    with pytest.raises(InvalidArgumentError, match=r"convert it with dict\(\)"):
        await tokens.cache(tmp_path / "refused").to_list()
    assert await tokens.map(dict).cache(tmp_path / "kept").to_list() == [{"ids": [1]}]


async def test_a_signature_says_what_is_a_leaf():
    signature = (TensorSpec([2], np.int8), TensorSpec([], np.int8))
    ds = Dataset.from_generator(lambda: [((1, 2), 3)], output_signature=signature)
    assert await read(ds) == [[[1, 2], 3]]


async def test_a_long_chain_of_concatenations():
    ds = Dataset.range(0)
    for number in range(600):
        ds = ds.concatenate(Dataset.range(number, number + 1))
    assert await read(ds) == list(range(600))


@pytest.mark.parametrize(
    "build",
    [
        lambda n: Dataset.range(n).concatenate(Dataset.range(n, 6)),
        lambda n: Dataset.range(n).repeat(6 // n),
        lambda n: Dataset.range(6).batch(n).unbatch(),
    ],
)
async def test_shards_of_a_zip_keep_its_pairs(build):
    ds = Dataset.zip(build(2), build(3)).map(lambda a, b: 10 * a + b)
    assert atoms([await read(ds.auto_shard(2, index)) for index in range(2)]) == atoms(
        await read(ds)
    )


async def test_an_inexact_restore_does_not_use_up_the_other_input_of_a_zip():
    ds = Dataset.zip(Dataset.range(20).ignore_errors().shuffle(8, seed=0), Dataset.range(20))
    elements, states = await read_with_states(ds)
    assert {left for left, _ in elements[:10] + await read(ds, states[10])} == set(range(20))


async def test_descriptions_of_what_varies():
    rows = Dataset.range(1, 9).map(np.ones)
    assert (await rows.padded_batch(2, drop_remainder=True).infer_spec()).shape == (2, None)
    assert (await rows.bucket_by_sequence_length(len, [4], [2, 2]).infer_spec()).shape == (
        None,
        None,
    )
    assert Dataset.sample_from_datasets([Dataset.counter(), rows]).cardinality() == INFINITE
    assert repr(rows.apply(lambda ds: ds.take(1), name="first")).endswith("'first'>")


async def test_a_group_has_the_key_that_was_given():
    ds = Dataset.range(4).group_by_window(
        lambda x: {"odd": x % 2},
        lambda key, rows: rows.map(lambda x: (key["odd"], x)),
        window_size_func=lambda key: 2 - key["odd"],
    )
    assert await ds.to_list() == [(1, 1), (0, 0), (0, 2), (1, 3)]


async def test_unique_looks_into_nests_and_sparse_tensors():
    @dataclass(eq=False)
    class Box:
        value: int

    assert len(await Dataset.from_iterable([Box(1), Box(1), Box(2)]).unique().to_list()) == 2
    tensors = Dataset.range(4).map(lambda x: SparseTensor([[0]], [x % 2], [1]))
    assert len(await tensors.unique().to_list()) == 2


async def test_shuffle_keeps_nests_of_different_types_apart():
    xy, yx = namedtuple("xy", "x y"), namedtuple("yx", "y x")
    first, second = (Dataset.from_tensor_slices(kind(x=[0], y=[1])) for kind in (xy, yx))
    rows = await first.concatenate(second).shuffle(9).to_list()
    assert {(type(row), row.x, row.y) for row in rows} == {(xy, 0, 1), (yx, 0, 1)}


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
async def test_masks_last_through_slicing_and_batching(shape):
    masked = np.ma.array([1.0, 2, 3, 4], mask=[0, 1, 0, 0]).reshape(shape)
    ds = Dataset.from_tensor_slices(masked).batch(4).unbatch().batch(4)
    assert (await ds.get_single_element()).tolist() == masked.tolist()


async def test_awaitables_past_the_end_are_dropped_quietly():
    def call(x):
        time.sleep([0.2, 0, 0.05, 0.05][x])
        if x == 1:
            raise OutOfRangeError
        return x and asyncio.sleep(0)

    assert await Dataset.range(4).map(call, 4).to_list() == [0]
    gc.collect()  # a coroutine that was never awaited would warn here


async def test_buckets_padded_to_their_boundary_or_not_at_all():
    rows = Dataset.from_iterable([1, 4, 1, 4]).map(np.ones)
    padded = rows.bucket_by_sequence_length(len, [3, 7], [2, 2, 2], pad_to_bucket_boundary=True)
    assert [batch.shape for batch in await padded.to_list()] == [(2, 2), (2, 6)]
    bare = rows.bucket_by_sequence_length(len, [3], [2, 2], no_padding=True)
    assert [batch.shape for batch in await bare.to_list()] == [(2, 1), (2, 4)]


async def test_ignored_errors_are_logged_on_request(caplog):
    ds = Dataset.from_iterable(["1", "two"]).map(int)
    assert await ds.ignore_errors().to_list() == [1]
    assert not caplog.text
    assert await ds.ignore_errors(log_warning=True).to_list() == [1]
    assert "'two'" in caplog.text
