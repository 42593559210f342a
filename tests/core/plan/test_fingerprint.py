"""A state of another pipeline is refused."""

import os

import numpy as np
import pytest

import aiodata as ad
from aiodata import Dataset, StateError
from tests.kit import read, read_with_states

TEN = Dataset.range(10)
RAGGED = TEN.map(lambda x: [x] * (x % 3 + 1))

CHANGES = {
    "dtype": (lambda x: Dataset.range(9, output_type=x), np.int8, np.int16),
    "list": (Dataset.from_iterable, ["a", "b", "c"], ["b", "a", "c"]),
    "arrays": (Dataset.from_tensor_slices, {"x": np.arange(9)}, {"x": np.arange(9)[::-1]}),
    "indexable": (Dataset.from_indexable, ("a", "b"), ("b", "a")),
    "constant": (Dataset.from_tensors, 1, 2),
    "generator's args": (lambda x: Dataset.from_generator(range, args=(x,)), 5, 6),
    "zip's structure": (lambda x: Dataset.zip({x: TEN}), "a", "b"),
    "scan's start": (lambda x: TEN.scan(x, lambda s, _: (s, s)), 0, 1),
    "remainder": (lambda x: TEN.shard(3, 0, remainder=x), "drop", "pad"),
    "lists": (lambda x: TEN.batch(2, collate=x), None, list),
    "key": (lambda x: TEN.batch(2, max_wait=9, key=x), None, bool),
    "rebatch's sizes": (lambda x: TEN.batch(5).rebatch(x), [1, 3], [3, 1]),
    "rebatch's remainder": (lambda x: TEN.batch(5).rebatch([1, 3], x), False, True),
    "padding": (lambda x: RAGGED.padded_batch(2, padding_values=x), 0, -1),
    "padded shape": (lambda x: RAGGED.padded_batch(2, x), [3], [4]),
    "row shape": (lambda x: RAGGED.sparse_batch(2, x), [3], [4]),
    "bucket padding": (lambda x: RAGGED.bucket_by_sequence_length(len, [9], [2, 2], None, x), 0, 1),
    "inner shard": (lambda x: Dataset.range(1).flat_map(lambda _: TEN).auto_shard(4, x), 0, 1),
    "keys": (lambda x: ad.read_text_lines(__file__, with_keys=x), False, True),
}


@pytest.mark.parametrize("name", CHANGES)
def test_an_argument_that_changes_the_output(name):
    build, saved, other = CHANGES[name]
    state = build(saved).open().state()
    build(saved).open(state=state)
    with pytest.raises(StateError, match="another pipeline"):
        build(other).open(state=state)


async def test_elements_that_a_function_changes_in_place_still_resume():
    def build():
        rows = Dataset.from_iterable([{"x": x} for x in range(4)])
        return rows.map(lambda row: row.update(x=-row["x"]) or row["x"])

    _, states = await read_with_states(build())
    assert await read(build(), states[2]) == [-2, -3]


def days(folder, *numbers):
    for number in numbers:
        (folder / f"day={number}").mkdir(parents=True, exist_ok=True)
        (folder / f"day={number}" / "part.txt").write_text(f"{number}\n")
    return ad.read_text_lines([folder / f"day={number}" / "part.txt" for number in numbers])


@pytest.mark.parametrize(("saved", "other"), [([0, 1], [1, 0]), ([0, 1], [2, 1]), ([0], [1])])
def test_files_may_move_but_their_partitions_count(tmp_path, saved, other):
    state = days(tmp_path / "old", *saved).open().state()
    days(tmp_path / "new", *saved).open(state=state)
    with pytest.raises(StateError, match="files have changed"):
        days(tmp_path / "old", *other).open(state=state)


def test_taking_a_state_touches_no_file(tmp_path, monkeypatch):
    stream = days(tmp_path, 0, 1).open()
    with monkeypatch.context() as patch:
        patch.delattr(os, "stat")
        state = stream.state()
    assert "2 files" in state["plan"][0]["of"]
