import errno
import io
import subprocess
import sys
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest

from aiodata import DataLossError, Dataset, InvalidArgumentError, SparseTensor, StateError
from tests.kit import Broken, failing_at, plain, read, read_with_states

Pair = namedtuple("Pair", "left right")


@dataclass
class Box:
    content: object


@pytest.fixture(params=["memory", "file"])
def filename(request, tmp_path):
    return "" if request.param == "memory" else tmp_path / "cache"


def counting(calls, size=6):
    return Dataset.range(size).map(lambda x: calls.append(x) or x)


async def test_only_a_whole_pass_is_kept(filename, tmp_path):
    calls = []
    ds = counting(calls).cache(filename)
    await ds.take(2).to_list()
    async with ds.open() as stream:
        await anext(stream)
        stream.drain()
        assert len([x async for x in stream]) < 5
    assert await read(ds, stream.state()) != []
    assert list(tmp_path.iterdir()) == []
    calls.clear()
    assert await read(ds.repeat(3)) == list(range(6)) * 3
    assert calls == list(range(6))


async def test_a_failed_pass_is_not_kept(filename, tmp_path):
    ds = Dataset.range(6).map(failing_at(3)).cache(filename)
    assert await read(ds.ignore_errors()) == [0, 1, 2, 4, 5]
    with pytest.raises(Broken):
        await read(ds)
    assert list(tmp_path.iterdir()) == []


async def test_changing_an_element_does_not_change_the_cache(filename):
    ds = Dataset.range(2).map(lambda x: {"row": np.full(2, x), "tags": [x]}).cache(filename)
    for _ in range(3):
        elements = await ds.to_list()
        assert plain(elements) == [{"row": [x, x], "tags": [x]} for x in range(2)]
        elements[0].pop("tags").append(9)
        with pytest.raises(ValueError, match="read-only"):
            elements[0]["row"] += 1


@pytest.mark.parametrize("keeps_file", [True, False])
async def test_resume_in_a_new_program(tmp_path, keeps_file):
    def build():
        return Dataset.range(9000).shuffle(50).cache(tmp_path / "cache").repeat(2).batch(2500)

    elements, states = await read_with_states(build())
    for k, state in enumerate(states[:-1]):
        if not keeps_file:
            (tmp_path / "cache").unlink(missing_ok=True)
        assert await read(build(), state) == elements[k:]


async def test_a_file_keeps_types(tmp_path):
    values = [
        None,
        True,
        2**70,
        1.0,
        float("inf"),
        "é",
        b"\xff",
        [1, (2,)],
        {3: {4}},
        np.float16(2),
        np.arange(6, dtype=">u2").reshape(2, 3).T,
        np.array([b"a", None], object),
        np.datetime64(3, "D"),
        Pair(1, Box([2])),
        SparseTensor([[1]], [2.5], [3]),
    ]
    await Dataset.from_iterable(values).cache(tmp_path / "cache").to_list()
    read_back = await Dataset.range(0).cache(tmp_path / "cache", trust=True).to_list()
    assert repr(read_back) == repr(values)


async def test_what_a_file_cannot_hold_is_named(tmp_path):
    with pytest.raises(InvalidArgumentError, match="a range cannot be stored"):
        await Dataset.from_iterable([range(2)]).cache(tmp_path / "cache").to_list()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    "other",
    [
        Dataset.range(5).shard(2, 0).map(lambda x: x + 1),
        Dataset.range(4).shard(2, 1).map(lambda x: x + 1),
        Dataset.range(4).shard(2, 0).map(lambda x: x + 2),
    ],
)
async def test_a_file_that_something_else_filled_is_read_only_on_trust(tmp_path, other):
    path = tmp_path / "cache"
    await Dataset.range(4).shard(2, 0).map(lambda x: x + 1).cache(path).to_list()
    with pytest.raises(StateError, match="trust=True"):
        await other.cache(path).to_list()
    assert await other.cache(path, trust=True).to_list() == [1, 3]
    path.unlink()
    assert await other.cache(path).to_list() == await other.to_list()


async def test_workers_know_their_files_again(tmp_path):
    def build(step):
        return Dataset.range(4).map(lambda x: x + step).cache(tmp_path / "cache").distribute(2)

    assert await build(1).to_list() == await build(1).to_list() == [1, 2, 3, 4]
    with pytest.raises(StateError, match="other functions"):
        await build(2).to_list()


async def test_a_state_of_another_filling_starts_again_only_if_allowed(tmp_path):
    ds = Dataset.range(9).map(int, deterministic=False).cache(tmp_path / "cache")
    await ds.to_list()
    _, states = await read_with_states(ds)
    (tmp_path / "cache").unlink()
    with pytest.raises(StateError, match="another filling"):
        await read(ds, states[4])
    assert sorted(ds.open(state=states[4], allow=["repeats"])) == list(range(9))


async def test_a_damaged_file_is_never_taken_for_a_whole_one(tmp_path):
    path = tmp_path / "cache"
    ds = Dataset.range(3).cache(path)
    await ds.to_list()
    whole = path.read_bytes()
    flipped = [
        whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :] for at in range(0, len(whole), 7)
    ]
    for damaged in [*(whole[:size] for size in range(len(whole))), *flipped]:
        path.write_bytes(damaged)
        with pytest.raises(DataLossError, match=str(path)):
            await ds.to_list()


async def test_two_processes_fill_one_file(tmp_path):
    path = str(tmp_path / "cache")
    script = (
        "import sys, aiodata\n"
        f"stream = aiodata.Dataset.range(50_000).cache({path!r}).open()\n"
        "print([next(stream) for _ in range(20_000)][-1], flush=True)\n"
        "sys.stdin.read()\n"
        "assert len(list(stream)) == 30_000"
    )
    command, pipe = [sys.executable, "-c", script], subprocess.PIPE
    fillers = [subprocess.Popen(command, stdin=pipe, stdout=pipe) for _ in range(3)]
    assert [filler.stdout.readline() for filler in fillers] == [b"19999\n"] * 3
    fillers[0].kill()
    assert not (tmp_path / "cache").exists()
    for filler in fillers:
        filler.communicate()
    assert [filler.returncode for filler in fillers[1:]] == [0, 0]
    assert await Dataset.range(50_000).cache(path).to_list() == list(range(50_000))


@pytest.mark.parametrize("room", [0, 100, 100_000])
async def test_a_full_disk_leaves_no_file(tmp_path, monkeypatch, room):
    class Full(io.FileIO):
        def write(self, data):
            if self.tell() + len(data) > room:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    def open_on_full_disk(path, mode):
        return io.BufferedWriter(Full(path, mode))

    monkeypatch.setattr("aiodata._io.file.open", open_on_full_disk, raising=False)
    ds = Dataset.range(room + 1).map(lambda x: b"%d" % x)
    for work in (
        ds.cache(tmp_path / "a").to_list(),
        ds.write_tfrecord(tmp_path / "b", num_shards=2),
    ):
        with pytest.raises(OSError, match="No space"):
            await work
    assert list(tmp_path.iterdir()) == []
