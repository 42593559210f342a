import contextlib
import dataclasses
import os
import queue
import subprocess
import sys
import threading
from collections import UserDict, namedtuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.connectors.torch import Loader, as_iterable_dataset, to_device

Pair = namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Box:
    content: object


@pytest.fixture(scope="module")
def torch():
    return pytest.importorskip("torch")


def moved(element, device="cpu"):
    [result] = Dataset.from_iterable([element]).apply(to_device(device))
    return result


def test_nests_keep_their_form_and_objects_stay(torch):
    array, names = np.arange(3), np.array([b"a", b"b"], object)
    element = ({"pair": Pair(array, names)}, Box(np.float32(2)), [array], "text", 7)
    mapping, box, [listed], text, number = moved(element)
    assert torch.equal(mapping["pair"].first, torch.arange(3)) and mapping["pair"].second is names
    assert (box.content.dtype, box.content.item()) == (torch.float32, 2)
    assert isinstance(listed, torch.Tensor) and (text, number) == ("text", 7)
    assert element[0]["pair"].first is array and type(element[1].content) is np.float32


def test_a_user_dict_as_from_a_tokenizer_is_moved(torch):
    element = UserDict(ids=np.arange(3), mask=torch.ones(3))
    result = moved(element, "meta")
    assert type(result) is UserDict and result["ids"].is_meta and result["mask"].is_meta
    assert isinstance(element["ids"], np.ndarray)


@pytest.mark.parametrize("dtype", ["?", "u1", "i4", "i8", "u8", "f2", "f4", "c16"])
def test_a_writable_array_is_not_copied(torch, dtype):
    array = np.ones((4, 6), dtype).T[::2]
    assert moved(array).data_ptr() == array.ctypes.data


def test_a_read_only_array_is_copied(torch):
    source = np.zeros((2, 3))
    for row in Dataset.from_tensor_slices(source).apply(to_device("cpu")):
        row += 1
    assert not source.any()


def test_layouts_that_torch_lacks_are_copied(torch):
    field = np.array([(0, 1), (0, 2)], "u1,i4")["f1"]
    arrays = (np.arange(3)[::-1], np.arange(3, dtype=">i4"), field)
    assert [tensor.tolist() for tensor in moved(arrays)] == [[2, 1, 0], [0, 1, 2], [1, 2]]


def test_a_sparse_tensor_stays_sparse(torch):
    tensor = moved(ad.SparseTensor([[0, 1], [1, 0]], [5, 6], [2, 2]))
    assert tensor.is_sparse and tensor.to_dense().tolist() == [[0, 5], [6, 0]]


def test_arrays_and_tensors_go_to_another_device(torch):
    assert all(tensor.is_meta for tensor in moved((np.ones(2), torch.ones(2)), "meta"))


def test_bad_arguments_are_refused(torch):
    with pytest.raises(ad.InvalidArgumentError, match="not a device"):
        to_device("abacus")
    with pytest.raises(ad.InvalidArgumentError, match="expected a Dataset"):
        as_iterable_dataset([1, 2])


def test_batches_reach_a_gpu(torch):
    if not torch.cuda.is_available():
        with pytest.raises(ad.InvalidArgumentError, match="CUDA"):
            to_device("cuda")
        pytest.skip("there is no GPU")
    batches = list(Dataset.range(64).batch(8).apply(to_device("cuda")))
    assert torch.equal(torch.cat(batches), torch.arange(64, device="cuda"))


@pytest.fixture
def gpu(torch, monkeypatch):
    """Stand-ins for CUDA, which note each copy and leave the tensor where it is."""
    gpu = SimpleNamespace(index=0, copies=queue.Queue(), pinned=[], recorded=[])
    local, empty_like = threading.local(), torch.empty_like

    @contextlib.contextmanager
    def on_stream(stream):
        local.stream = stream
        yield

    def pinned_like(tensor, pin_memory):
        gpu.pinned.append(empty_like(tensor))
        return gpu.pinned[-1]

    def copy(tensor, device, non_blocking):
        assert tensor is gpu.pinned[-1] and local.stream.device == device
        gpu.copies.put((tensor.tolist(), device.index, threading.current_thread()))
        return tensor

    for name, stand_in in {
        "is_available": lambda: True,
        "current_device": lambda: gpu.index,
        "current_stream": lambda device: "the model's",
        "Stream": lambda device: SimpleNamespace(device=device, synchronize=lambda: None),
        "stream": on_stream,
        "device": lambda device: contextlib.nullcontext(),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(torch, "empty_like", pinned_like)
    monkeypatch.setattr(torch.Tensor, "to", copy)
    monkeypatch.setattr(torch.Tensor, "record_stream", lambda _, used: gpu.recorded.append(used))
    return gpu


def test_a_loader_copies_ahead_to_the_gpu_that_is_current_when_it_is_read(gpu):
    rows = Dataset.range(6).batch(2)
    loader = Loader(rows, device="cuda")
    gpu.index = 3
    steps = iter(loader)
    assert next(steps).tolist() == gpu.copies.get(timeout=60)[0] == [0, 1]
    batch, index, thread = gpu.copies.get(timeout=60)
    assert (batch, index) == ([2, 3], 3) and thread is not threading.current_thread()
    rest = [batch.tolist() for batch in rows.open(state=loader.state_dict())]
    assert rest == [batch.tolist() for batch in steps] == [[2, 3], [4, 5]]
    assert gpu.recorded == ["the model's"] * 3


def test_what_is_pinned_has_neither_gaps_nor_overlaps(torch, gpu):
    images = torch.ones(2, 4, 4, 3).permute(0, 3, 1, 2)
    element = (torch.arange(3).expand(2, 3), np.arange(6)[::2], images)
    broadcast, strided, channels_last = moved(element, "cuda")
    assert broadcast.tolist() == [[0, 1, 2]] * 2 and strided.tolist() == [0, 2, 4]
    assert broadcast.is_contiguous() and strided.is_contiguous()
    assert channels_last.stride() == images.stride()


@pytest.mark.filterwarnings("ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork")
@pytest.mark.parametrize(
    ("workers", "context", "persistent"),
    [
        (0, None, False),
        (2, "fork", False),
        (2, "fork", True),
        pytest.param(2, "spawn", True, marks=pytest.mark.slow),
    ],
)
def test_a_loader_gives_each_element_once_in_a_new_order(torch, workers, context, persistent):
    # `take` puts the cut below the shuffle, so the workers have to agree on the order.
    dataset = as_iterable_dataset(Dataset.range(40).shuffle(40).take(40).map(lambda x: x + 1))
    loader = torch.utils.data.DataLoader(
        dataset,
        batch_size=None,
        num_workers=workers,
        multiprocessing_context=context,
        persistent_workers=persistent,
    )
    first, second = list(loader), list(loader)
    assert sorted(first) == sorted(second) == list(range(1, 41)) and first != second
    dataset.set_epoch(1)
    assert list(loader) == second


@pytest.mark.slow
def test_the_ddp_example(torch, tmp_path):
    example = Path(__file__).parents[2] / "examples" / "ddp.py"
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, example], env=environment, capture_output=True, text=True, timeout=100
    )
    assert done.returncode == 0, done.stderr
    assert "steps of each rank: [96, 96]" in done.stdout
    assert "resumed after step 40, in epoch 1" in done.stdout
    assert "the weights equal an unbroken run's" in done.stdout
    assert "evaluated 201 of 201 points" in done.stdout
    assert float(done.stdout.rpartition("mean squared error ")[2]) < 0.01


def test_to_device_does_not_drop_a_mask(torch):
    ds = ad.Dataset.from_iterable([np.ma.array([1, 2], mask=[0, 1])])
    with pytest.raises(ad.InvalidArgumentError, match="filled"):
        list(ds.apply(to_device("cpu")))
    [tensor] = ds.map(lambda x: x.filled(0)).apply(to_device("cpu"))
    assert tensor.tolist() == [1, 0]
