"""A cache or a state gives a value back with its own type, or refuses it with advice."""

import enum
from collections import Counter, OrderedDict, defaultdict
from dataclasses import dataclass

import numpy as np
import pytest

from aiodata import Dataset, InvalidArgumentError, StateError, TensorSpec
from tests.kit import through_json


class Level(enum.IntEnum):
    LOW = 1


class Attributes(dict):
    def __init__(self, **parts):
        super().__init__(parts)
        self.__dict__ = self


class Tagged(np.ndarray):
    pass


@dataclass
class Box:
    side: int
    area = 0

    def __post_init__(self):
        self.area = self.side**2

    def __repr__(self):
        return f"Box({self.side}, {self.area})"


STORED = [
    np.ma.array([None, [1]], object, mask=[1, 0], fill_value=0),
    OrderedDict(b=1, a=2),
    Counter("aab"),
    defaultdict(list, a=[1]),
    defaultdict(None, a=1),
    Level.LOW,
    Box(3),
    np.str_("a"),
    np.bytes_(b""),
    np.ma.array([1.0, 2.0], mask=[0, 1], fill_value=-1),
    np.ma.array([1, 2]),
    np.ma.masked,
]
REFUSED = [
    (Attributes(a=1), r"dict\(\)"),
    (defaultdict(lambda: 1), "default_factory"),
    (np.eye(2).view(np.matrix), "np.asarray"),
    (np.ones(2).view(Tagged), "np.asarray"),
    (np.rec.fromrecords([(1, 2.0)], names="a,b"), "dict of its fields"),
    (type("Row", (list,), {})([1]), "use plain"),
]


def look(value):
    return type(value), repr(value)


def holding(value):
    return Dataset.range(2).scan(value, lambda kept, _: (kept, kept))


@pytest.mark.parametrize("value", STORED + [value for value, _ in REFUSED])
def test_a_memory_cache_keeps_every_type(value):
    ds = Dataset.from_iterable([value]).cache()
    assert [look(x) for x in ds.repeat(2)] == [look(value)] * 2


@pytest.mark.parametrize("value", STORED)
def test_a_cache_file_keeps_the_type(value, tmp_path):
    ds = Dataset.from_iterable([value]).cache(tmp_path / "cache")
    assert [look(x) for x in ds.repeat(2)] == [look(value)] * 2


@pytest.mark.parametrize("value", STORED)
def test_a_state_keeps_the_type(value):
    with holding(value).open() as stream:
        next(stream)
        state = through_json(stream.state())
    with holding(value).open(state=state) as stream:
        assert [look(x) for x in stream] == [look(value)]


@pytest.mark.parametrize(("value", "advice"), REFUSED)
def test_other_subclasses_are_refused_with_advice(value, advice, tmp_path):
    with pytest.raises(InvalidArgumentError, match=advice):
        list(Dataset.from_iterable([value]).cache(tmp_path / "cache"))
    with holding(value).open() as stream, pytest.raises(StateError, match=advice):
        next(stream)
        stream.state()


def test_rows_of_a_memmap_are_stored_as_arrays(tmp_path):
    np.save(tmp_path / "rows.npy", np.eye(2))
    ds = Dataset.from_indexable(np.load(tmp_path / "rows.npy", "r")).cache(tmp_path / "cache")
    assert [row.tolist() for row in ds.repeat(2)] == [[1, 0], [0, 1]] * 2


def test_a_cached_mask_cannot_be_changed():
    for row in Dataset.from_iterable([np.ma.array([1, 2], mask=[0, 1])]).cache().repeat(3):
        assert row.tolist() == [1, None]
        row.mask[0] = True


def test_masks_last_through_padding_and_a_signature():
    rows = [np.ma.array([1, 2], mask=[0, 1]), np.ma.array([3])]
    ds = Dataset.from_generator(lambda: rows, output_signature=TensorSpec([None], np.int8))
    assert [batch.tolist() for batch in ds.padded_batch(2)] == [[[1, None], [3, 0]]]
    with pytest.raises(InvalidArgumentError, match="filled"):
        list(ds.sparse_batch(2, [None]))


def test_the_attributes_of_a_dict_follow_its_keys():
    [batch] = Dataset.range(2).map(lambda x: Attributes(a=x)).batch(2)
    assert batch.a.tolist() == [0, 1]
