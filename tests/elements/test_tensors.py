"""PyTorch's tensors stay tensors."""

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, StateError, TensorSpec
from aiodata._core.processes import encode_reply

torch = pytest.importorskip("torch")


@pytest.fixture(params=["bfloat16", "int32"])
def table(request):
    return torch.arange(24).reshape(12, 2).to(getattr(torch, request.param))


def same(found, wanted):
    return type(found) is torch.Tensor and found.dtype == wanted.dtype and found.equal(wanted)


@pytest.mark.parametrize(
    "source",
    [
        Dataset.from_tensor_slices,
        lambda table: Dataset.from_tensor_slices(list(table)),
        lambda table: Dataset.from_tensor_slices({"x": table, "y": range(12)}).map(
            lambda r: r["x"]
        ),
        lambda table: Dataset.from_tensors(table).unbatch(),
        Dataset.from_indexable,
    ],
)
@pytest.mark.parametrize(
    "batched",
    [
        lambda ds: ds.batch(4),
        lambda ds: ds.batch(4, key=len),
        lambda ds: ds.batch(4, max_wait=60),
        lambda ds: ds.padded_batch(4),
        lambda ds: ds.bucket_by_sequence_length(len, [5], [4, 4]),
        lambda ds: ds.batch(3).unbatch().batch(4),
        lambda ds: ds.batch(3).rebatch(4),
        lambda ds: ds.shuffle(1).batch(4),
        lambda ds: ds.concatenate(ds).unique().cache().batch(4),
    ],
)
def test_batches_are_tensors(table, source, batched):
    assert same(torch.stack(list(batched(source(table)))), table.reshape(3, 4, 2))


def test_shuffle_keeps_rows_with_their_labels(table):
    [(rows, labels)] = Dataset.from_tensor_slices((table, range(12))).shuffle(5, seed=0).batch(12)
    assert sorted(labels) == list(range(12)) != labels.tolist()
    assert same(rows, table[labels])


def test_padding(table):
    ds = Dataset.from_iterable([table[1], [], table[2, :1]])
    [batch] = ds.padded_batch(3, padding_values=-1)
    assert same(batch, torch.tensor([[2, 3], [-1, -1], [4, -1]], dtype=table.dtype))
    with pytest.raises(InvalidArgumentError, match="padded_batch"):
        list(ds.batch(3))
    with pytest.raises(InvalidArgumentError, match="cannot be padded"):
        list(Dataset.from_tensor_slices(table.byte()).padded_batch(2, padding_values=-1))


def test_specs_have_torchs_dtypes(table):
    ds = Dataset.from_tensor_slices(table)
    assert ds.batch(2).element_spec == TensorSpec([None, 2], table.dtype)
    assert ds.element_spec != TensorSpec([2], np.int32) != ds.element_spec
    sparse = ds.sparse_batch(2, [2])
    assert {batch.dtype for batch in sparse} == {sparse.element_spec.dtype}


def test_a_signature_casts_without_loss(table):
    def generated(row, dtype):
        return Dataset.from_generator(lambda: [row], output_signature=TensorSpec([2], dtype))

    assert same(*generated(table[1], np.int64), torch.tensor([2, 3]))
    assert same(*generated([2, 3], table.dtype), table[1])
    with pytest.raises(InvalidArgumentError, match="does not fit"):
        list(generated(-table[1], torch.uint8))


def test_a_cache_file_keeps_tensors(table, tmp_path):
    tensors = [table, table.T, table[3, 1], table[:0], table[:1, 1], table > 3]
    ds = Dataset.from_iterable(tensors).cache(tmp_path / "rows")
    assert list(map(same, ds.repeat(2), tensors * 2)) == [True] * 12
    ds = Dataset.from_tensor_slices(table).cache(tmp_path / "columns")
    assert same(*ds.repeat(2).batch(24), table.repeat(2, 1))


@pytest.mark.parametrize("special", [torch.nn.Parameter, torch.Tensor.to_sparse])
def test_special_tensors_stay_in_memory_and_are_refused_in_a_file(special, tmp_path):
    tensor = special(torch.ones(2))
    ds = Dataset.from_iterable([tensor])
    assert [repr(x) for x in ds.cache().repeat(2)] == [repr(tensor)] * 2
    with pytest.raises(InvalidArgumentError, match="detach"):
        list(ds.cache(tmp_path / "cache"))
    ds = ds.map(lambda x: x.detach().to_dense().cpu().as_subclass(torch.Tensor))
    assert same(*ds.cache(tmp_path / "cache"), torch.ones(2))


def test_the_source_cannot_be_changed_through_its_rows(table):
    before = table.clone()
    for row in Dataset.from_tensor_slices(table):
        row.zero_()
    assert same(table, before)


def test_a_row_is_copied_and_sent_without_the_tensor_that_it_views():
    row = torch.ones(100_000, 2)[5]
    [cached] = Dataset.from_iterable([row]).cache()
    assert cached.untyped_storage().nbytes() == 8
    assert len(encode_reply(row).pickled) < 2000


def test_a_state_has_the_tensor_as_it_was_then():
    ds = Dataset.range(20).scan(torch.zeros(1), lambda total, x: (total.add_(x), total.item()))
    with ds.prefetch(20).open() as stream:
        head, state = [next(stream) for _ in range(5)], stream.state()
    with ds.prefetch(20).open(state=state) as stream:
        assert head + list(stream) == list(ds)


def test_a_state_of_other_tensors_is_refused(table):
    with Dataset.from_tensor_slices(table).open() as stream:
        next(stream)
        state = stream.state()
    with (
        pytest.raises(StateError),
        Dataset.from_tensor_slices(table + 1).open(state=state) as other,
    ):
        next(other)
