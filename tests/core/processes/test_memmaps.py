import errno
import os
import pickle
import sys

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import aiodata as ad
from aiodata._core.processes import decode_request, encode_plan, pack
from aiodata._core.processes.pickling import encode_request
from aiodata._core.processes.pipe import Message

DATA = np.arange(1 << 19, dtype=np.int32).reshape(512, -1)


@pytest.fixture
def path(tmp_path):
    np.save(tmp_path / "a.npy", DATA)
    return tmp_path / "a.npy"


def size(message):
    return len(message.pickled) + sum(map(len, message.buffers))


def sent(value):
    """The size of a function's message, and the value as a worker gets it."""
    message = Message(pack(value))
    return size(message), decode_request(message)


@pytest.mark.parametrize("mode", ["r", "r+"])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        np.asarray,
        lambda a: a[300:, ::-3].T,
        lambda a: a[7].view([("low", "u2"), ("high", "u2")]),
        lambda a: sliding_window_view(a[9], 100),
    ],
)
def test_any_view_goes_as_a_reference(path, view, mode):
    array = view(np.load(path, mmap_mode=mode))
    count, received = sent(array)
    assert count < 1000
    assert type(received) is type(array)
    np.testing.assert_array_equal(received, view(DATA), strict=True)


def test_views_share_one_mapping_with_its_offset(path):
    tail = np.memmap(path, np.int32, "r", offset=os.path.getsize(path) - 4000)
    _, (first, second) = sent([tail[:5], tail[5:]])
    assert first.base is second.base
    assert [*first, *second] == DATA.ravel()[-1000:].tolist()


def test_what_a_worker_writes_stays_out_of_the_file(path):
    _, received = sent(np.load(path, mmap_mode="r+"))
    received[:] = 0
    np.testing.assert_array_equal(np.load(path), DATA)


def test_a_file_larger_than_memory_is_mapped_read_only(path, monkeypatch):
    array, mapped = np.load(path, mmap_mode="r"), np.memmap.__new__

    def refuse_copies(cls, file, dtype, mode, *rest):
        if mode == "c":
            raise OSError(errno.ENOMEM, "Cannot allocate memory")
        return mapped(cls, file, dtype, mode, *rest)

    monkeypatch.setattr(np.memmap, "__new__", refuse_copies)
    np.testing.assert_array_equal(sent(array)[1], DATA)


def replace(path):
    np.save(path.with_name("b.npy"), -DATA)
    path.with_name("b.npy").replace(path)


def move_aside(path):
    path.rename(path.with_name("old.npy"))
    np.save(path, -DATA)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which file is mapped")
@pytest.mark.parametrize("change", [os.remove, replace, move_aside])
def test_an_array_whose_file_has_gone_is_copied(path, change):
    array = np.load(path, mmap_mode="r")
    change(path)
    np.testing.assert_array_equal(sent(array)[1], DATA)


def test_changes_that_the_file_lacks_are_copied(path):
    array = np.load(path, mmap_mode="c")
    array[0, 0] = -1
    assert sent(array)[1][0, 0] == -1


def test_a_file_replaced_on_the_way_is_an_error(path):
    array = np.load(path, mmap_mode="r")
    payload = pack(array)
    replace(path)
    with pytest.raises(OSError, match="replaced"):
        pickle.loads(payload)


def test_only_large_elements_and_local_plans_are_references(path):
    array = np.load(path, mmap_mode="r")
    assert size(encode_request(array)) < 1000 < size(encode_request(array[0]))
    assert size(encode_plan(array, True)) < 1000 < DATA.nbytes < size(encode_plan(array, False))
    for is_local in (True, False):
        assert not decode_request(encode_plan(array, is_local)).flags.writeable


def test_workers_read_the_file_itself(path):
    def describe(row):
        while isinstance(row.base, np.ndarray):
            row = row.base
        return os.fspath(row.filename)

    array, name = np.load(path, mmap_mode="r"), os.path.realpath(path)
    assert set(ad.Dataset.from_tensor_slices(array).map(describe).distribute(1)) == {name}
    in_function = ad.Dataset.range(2).map(lambda n: describe(array[n]), 1, executor="process")
    assert set(in_function) == {name}
    rows = ad.Dataset.from_indexable(array, num_parallel_calls=1, executor="process")
    np.testing.assert_array_equal(list(rows), DATA)
