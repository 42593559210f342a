"""What `from_indexable` and `from_iterable` ask of an object besides its elements."""

import pytest

import aiodata as ad

SOURCES = [ad.Dataset.from_iterable, ad.Dataset.from_indexable]


class Epochal:
    """Each element is the epoch, as it is when the element is made."""

    def __init__(self, length=2):
        self.length, self.epoch = length, None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return self.length

    def __getitem__(self, index):
        return self.epoch

    def __iter__(self):
        return iter([self.epoch] * self.length)


@pytest.mark.parametrize("source", SOURCES)
def test_each_pass_and_each_lap_is_an_epoch(source):
    ds = source(Epochal())
    assert [list(ds), list(ds), list(ds.open(epoch=7))] == [[0, 0], [1, 1], [7, 7]]
    twice = source(Epochal(1)).repeat(2)
    assert [list(twice), list(twice)] == [[0, 1], [2, 3]]
    assert list(source(Epochal(1)).repeat().take(3)) == [0, 1, 2]


@pytest.mark.parametrize("source", SOURCES)
def test_a_restore_sets_the_epoch_of_the_state(source):
    with source(Epochal()).repeat(2).open(epoch=3) as stream:
        assert [next(stream) for _ in range(3)] == [6, 6, 7]
        state = stream.state()
    assert list(source(Epochal()).repeat(2).open(state=state)) == [7]


def test_workers_get_the_epoch():
    ds = ad.Dataset.from_indexable(Epochal(), num_parallel_calls=1, executor="process")
    assert [list(ds), list(ds)] == [[0, 0], [1, 1]]
    assert list(ad.Dataset.from_iterable(Epochal()).distribute(2).open(epoch=4)) == [4, 4]


def test_passes_that_overlap_keep_their_epochs():
    ds = ad.Dataset.from_indexable(Epochal(50_000))
    with ds.open(epoch=5) as training:
        assert next(training) == 5
        assert list(ds.take(1).open(epoch=0)) == [0]
        assert set(training) == {5}


def test_an_epoch_of_another_length_is_refused():
    class Growing(Epochal):
        def set_epoch(self, epoch):
            self.length += epoch

    with pytest.raises(ad.InvalidArgumentError, match="length from 2 to 3"):
        list(ad.Dataset.from_indexable(Growing()).open(epoch=1))


def test_an_order_that_follows_the_epoch_is_not_split_by_index():
    with pytest.raises(ad.InvalidArgumentError, match="another order"):
        ad.Dataset.from_iterable(Epochal()).split([0.5, 0.5])


@pytest.mark.parametrize("has_stub", [False, True])
def test_an_object_that_loads_only_groups(has_stub):
    class Stub:  # as PyTorch's base class
        def __getitem__(self, index):
            raise NotImplementedError

    class Groups(Stub if has_stub else object):
        def __len__(self):
            return 9

        def __getitems__(self, indices):
            return [12 // (4 - index) for index in indices]

    ds = ad.Dataset.from_indexable(Groups())
    assert list(ds.ignore_errors()) == [3, 4, 6, 12, -12, -6, -4, -3]
    with pytest.raises(ZeroDivisionError):
        list(ds)
