"""`Loader` and `as_iterable_dataset` in one process: epochs, lengths and states."""

import itertools
import threading

import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.connectors.torch import Loader, as_iterable_dataset
from tests.kit import through_json

torch = pytest.importorskip("torch")

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create", "ignore:.*multi-threaded.*fork", "ignore:.*set_vital"
)


def batches(seed=0):
    return Dataset.range(14).shuffle(14, seed).batch(2)


def lists(loader, count=None):
    return [batch.tolist() for batch in itertools.islice(loader, count)]


def epochs(*numbers):
    return [batch for epoch in numbers for batch in lists(batches().open(epoch=epoch))]


@pytest.mark.parametrize("overlap", [False, True])
def test_each_pass_is_the_next_epoch_or_the_one_that_was_set(overlap):
    loader = Loader(batches(), overlap_epochs=overlap)
    assert lists(loader) + lists(loader) == epochs(0, 1)
    loader.sampler.set_epoch(5)
    assert lists(loader) + lists(loader) == epochs(5, 6)
    assert len(loader) == 7 and isinstance(next(iter(loader)), torch.Tensor)
    assert next(iter(Loader(batches(), device="meta"))).is_meta
    with pytest.raises(TypeError):
        len(Loader(batches().repeat()))


@pytest.mark.parametrize("overlap", [False, True])
@pytest.mark.parametrize("steps", [0, 1, 6, 7])
def test_a_new_loader_goes_on_from_a_state_with_its_drawn_seed(steps, overlap):
    loader = Loader(batches(None), overlap_epochs=overlap)
    loader.set_epoch(2)
    first = iter(loader)
    lists(first, steps)
    restored = Loader(batches(None), overlap_epochs=overlap)
    restored.load_state_dict(state := through_json(loader.state_dict()))
    assert restored.state_dict() == state
    rest = lists(first)
    assert lists(restored) == rest == lists(batches(None).open(state=state))
    assert lists(restored) == lists(loader)


@pytest.mark.parametrize(("epoch", "expected"), [(None, [1]), (0, []), (1, [1])])
def test_a_state_after_a_pass_goes_on_with_the_next_epoch(epoch, expected):
    loader, restored = Loader(batches()), Loader(batches())
    lists(loader)
    restored.load_state_dict(loader.state_dict())
    if epoch is not None:
        restored.set_epoch(epoch)
    assert lists(restored) == epochs(*expected)


@pytest.mark.parametrize("first_epoch", [0, 3, 4])
def test_set_epoch_neither_drops_nor_repeats_what_a_state_has(first_epoch):
    loader, restored = Loader(batches()), Loader(batches())
    loader.set_epoch(3)
    seen = lists(loader, 2)
    restored.load_state_dict(loader.state_dict())
    for epoch in range(first_epoch, first_epoch + 2):
        restored.set_epoch(epoch)
        seen += lists(restored)
    assert seen == epochs(3, 4)


def test_a_lookahead_is_left_out_of_the_state():
    loader, restored = Loader(batches(), lookahead=2), Loader(batches())
    lists(loader, 5)
    restored.load_state_dict(loader.state_dict())
    assert lists(restored) == epochs(0)[3:]


def test_the_next_epoch_is_loaded_during_the_last_steps():
    calls, begun = itertools.count(1), threading.Event()
    ds = Dataset.range(20).map(lambda x: (next(calls) > 20 and begun.set()) or x)
    loader = Loader(ds, overlap_epochs=True)
    steps = iter(loader)
    assert list(itertools.islice(steps, 18)) == list(range(18))
    assert begun.wait(60)
    assert list(steps) + list(loader) == [18, 19, *range(20)]
    loader.close()


@pytest.mark.parametrize("options", [{"lookahead": 2}, {"overlap_epochs": True}])
def test_a_loader_that_is_read_ahead_commits_only_what_was_used(options, monkeypatch):
    monkeypatch.setattr("aiodata.connectors.torch._epoch._COMMIT_EVERY", 0)
    commits = []

    class Log:
        async def read(self, position):
            for number in itertools.count(position or 0):
                yield number, number + 1

        async def commit(self, position):
            commits.append(position)

    loader = Loader(Dataset.from_source(Log()), **options)
    assert list(itertools.islice(loader, 8)) == list(range(8))
    loader.close()
    assert max(commits) == 7 - options.get("lookahead", 0)


def test_an_error_that_was_read_ahead_comes_in_its_turn():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(Loader(Dataset.range(9).map(lambda x: 6 // (3 - x)), overlap_epochs=True))
    assert seen == [2, 3, 6]


def test_what_cannot_resume_is_refused():
    with pytest.raises(ad.StateError, match="another pipeline"):
        Loader(batches(1)).load_state_dict(Loader(batches()).state_dict())
    with pytest.raises(ad.StateError, match="damaged"):
        Loader(batches()).load_state_dict({**Loader(batches()).state_dict(), "position": "["})
    loader = Loader(Dataset.from_iterable(iter([1, 2])), lookahead=1)
    assert list(loader) == [1, 2]
    with pytest.raises(ad.StateError, match="cannot be read again"):
        loader.state_dict()


def test_an_old_pass_does_not_end_in_silence():
    loader = Loader(batches())
    next(old := iter(loader)), next(iter(loader))
    with pytest.raises(ad.InvalidArgumentError, match="another pass"):
        next(old)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is")
def test_torch_distributed_checkpoint_restores_it(tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    rows = Dataset.range(40).shuffle(5, seed=0).data_parallel(1, 0, num_partitions=4).batch(4)
    loader, restored = Loader(rows), Loader(rows)
    lists(steps := iter(loader), 3)
    checkpoint.save({"loader": loader}, checkpoint_id=tmp_path)
    checkpoint.load({"loader": restored}, checkpoint_id=tmp_path)
    assert lists(restored) == lists(steps)


def test_an_iterable_dataset_has_a_length_where_that_is_known():
    assert len(as_iterable_dataset(batches())) == 7
    assert len(as_iterable_dataset(batches(), num_workers=2)) == 8
    assert not hasattr(as_iterable_dataset(batches().filter(len)), "__len__")


def test_a_length_that_workers_would_pass_is_refused():
    loader = torch.utils.data.DataLoader(as_iterable_dataset(batches()), None, num_workers=2)
    assert len(loader) == 7
    with pytest.raises(ad.InvalidArgumentError, match="pass num_workers=2"):
        lists(loader)


def test_an_iterable_dataset_ignores_the_default_device():
    with torch.device("meta"):
        dataset = as_iterable_dataset(Dataset.range(3))
    assert list(dataset) == [0, 1, 2]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("workers", [0, 2])
def test_torch_distributed_checkpoint_restores_a_stateful_dataloader(workers, tmp_path):
    checkpoint = pytest.importorskip("torch.distributed.checkpoint")
    stateful = pytest.importorskip("torchdata.stateful_dataloader")
    loader, restored = (
        stateful.StatefulDataLoader(as_iterable_dataset(batches()), None, num_workers=workers)
        for _ in range(2)
    )
    lists(steps := iter(loader), 3)
    checkpoint.save({"loader": loader}, checkpoint_id=tmp_path)
    checkpoint.load({"loader": restored}, checkpoint_id=tmp_path)
    assert lists(restored) == lists(steps)


def test_the_state_of_a_plain_loaders_workers_is_not_made_up():
    dataset = as_iterable_dataset(batches())
    lists(torch.utils.data.DataLoader(dataset, None, num_workers=1), 1)
    with pytest.raises(ad.StateError, match="StatefulDataLoader"):
        dataset.state_dict()


@pytest.mark.slow
@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (2, False), (2, True)])
def test_a_stateful_dataloader_resumes_exactly(workers, persistent):
    stateful = pytest.importorskip("torchdata.stateful_dataloader")

    def build():
        dataset = as_iterable_dataset(Dataset.range(14).filter(lambda x: x % 4).shuffle(5, 0))
        options = {"num_workers": workers, "persistent_workers": persistent}
        return stateful.StatefulDataLoader(dataset, batch_size=3, **options)

    loader, states = build(), []
    lists(loader)
    epoch = [(batch.tolist(), states.append(loader.state_dict()))[0] for batch in loader]
    ended, following = loader.state_dict(), lists(loader)
    for steps, state in enumerate(states, 1):
        (restored := build()).load_state_dict(state)
        assert (lists(restored), lists(restored)) == (epoch[steps:], following)
    (restored := build()).load_state_dict(ended)
    assert lists(restored) == following != epoch


@pytest.mark.parametrize("options", [{}, {"overlap_epochs": True}])
def test_the_records_of_a_batch_are_found_and_stay_out_in_later_epochs(options):
    loader, steps = Loader(batches(), trace=True, **options), []
    for batch in loader:
        assert [record["place"] for record in loader.records()] == batch.tolist()
        steps.append((loader.records(), through_json(loader.state_dict())))
    bad = {record["place"] for record in steps[3][0]}

    resumed = Loader(batches(), exclude=steps[3][0], **options)
    resumed.load_state_dict(steps[1][1])
    assert lists(resumed) == [batch for batch in epochs(0)[2:] if bad.isdisjoint(batch)]
    later = Loader(batches(), **options)
    later.load_state_dict(through_json(resumed.state_dict()))
    for each in (resumed, later):
        assert sorted(itertools.chain(*lists(each))) == sorted(set(range(14)) - bad)
    with pytest.raises(ad.InvalidArgumentError, match="trace=True"):
        later.records()
