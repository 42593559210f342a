"""Real processes, which talk through gloo on loopback.

They are forked from one that has imported torch, since that takes seconds.
"""

import itertools
import json
import multiprocessing
import os
import random
import signal
import sys

import pytest

import aiodata as ad
from aiodata import Dataset
from aiodata.connectors.torch import Loader
from tests.scale.ranks import global_batches

pytestmark = pytest.mark.slow

STEPS = 20
PRELOADED = [
    "torch",
    "lightning",
    "transformers.trainer",
    "transformers.models.llama.modeling_llama",
    __name__,
]


def run_rank(function, world_size, rank, folder, *arguments):
    from torch import distributed

    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    rendezvous = (folder / f"{function.__name__}-{world_size}").as_uri()
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=world_size)
    function(world_size, rank, folder, *arguments)
    distributed.barrier()


def exit_codes(function, world_size, folder, *arguments):
    pytest.importorskip("torch")
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    processes = [
        context.Process(target=run_rank, args=(function, world_size, rank, folder, *arguments))
        for rank in range(world_size)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(100)
        return {process.exitcode for process in processes}
    finally:
        for process in processes:
            process.kill()


def packed(folder, world_size, rank):
    files = Dataset.list_files(folder / "*.jsonl", seed=0)
    web = ad.read_jsonl(files).filter(lambda tokens: tokens[0] % 7).shuffle(5, seed=0).repeat()
    code = Dataset.from_indexable([[-n] * (1 + n % 4) for n in range(50)], shuffle=True, seed=0)
    rows = Dataset.sample_from_datasets([web, code.repeat()], [0.7, 0.3], seed=0).pack(16)
    rows = rows.map(lambda row: row["input_ids"]).data_parallel(world_size, rank, num_partitions=8)
    return rows.batch(8 // world_size).take(STEPS)


def train_until_killed(world_size, rank, folder, save_at, kill_at):
    from torch import distributed

    loader, checkpoint = Loader(packed(folder, world_size, rank), timeout=60), folder / "saved"
    if checkpoint.exists():
        loader.load_state_dict(json.loads(checkpoint.read_text()))
    for step, batch in enumerate(loader, 1):
        with (folder / f"{world_size}-{rank}.log").open("a") as log:
            print(batch.tolist(), file=log)
        if step == save_at and (state := loader.state_dict()) and rank == 0:
            checkpoint.write_text(json.dumps(state))
        if step == kill_at:
            distributed.barrier()
            os.kill(os.getpid(), signal.SIGKILL)


def test_a_run_that_is_killed_on_4_ranks_and_on_2_ends_on_8_as_on_one(tmp_path):
    rng, batches = random.Random(0), []
    for name, documents in enumerate([range(1, 100), range(100, 110), range(110, 150)]):
        lines = [json.dumps([n] * rng.randint(1, 9)) for n in documents]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))
    for world_size in 4, 2, 8:
        save_at = rng.randint(2, 7) if world_size < 8 else None
        kill_at = save_at and save_at + rng.randint(1, 3)
        codes = exit_codes(train_until_killed, world_size, tmp_path, save_at, kill_at)
        assert codes == {0} if kill_at is None else -signal.SIGKILL in codes
        logs = [(tmp_path / f"{world_size}-{r}.log").read_text() for r in range(world_size)]
        batches += global_batches([map(json.loads, log.splitlines()) for log in logs])[:save_at]
    assert batches == [batch.tolist() for batch in packed(tmp_path, 1, 0)]


def check_uneven_ranks(world_size, rank, folder):
    for overlap, filters in itertools.product([False, True], repeat=2):
        rows = Dataset.range(3 + 6 * rank)
        rows = rows.filter(lambda _: True) if filters else rows
        stopping = Loader(rows, uneven="stop", overlap_epochs=overlap, timeout=60)
        padding = Loader(rows, uneven="pad", overlap_epochs=overlap, timeout=60)
        if rank == 0 and not filters:
            assert (len(stopping), len(padding)) == (3, 9)
        assert list(stopping) == list(stopping) == [0, 1, 2]
        assert list(padding) == (list(range(9)) if rank else [0, 1, 2, *[None] * 6])
        with pytest.raises(ad.InvalidArgumentError, match="uneven='pad'"):
            list(Loader(rows, overlap_epochs=overlap, timeout=60))

    shard = Dataset.range(10).shard(world_size, rank)
    loader, restored = Loader(shard, timeout=60), Loader(shard, timeout=60)
    next(iter(loader))
    restored.load_state_dict(state := loader.state_dict())
    assert list(restored) == list(range(2 + rank, 10, 2))
    (folder / f"{rank}.json").write_text(json.dumps(state))

    if rank == 0:
        with pytest.raises(RuntimeError, match=r"(?i)timed out"):
            list(Loader(shard, timeout=2))
    else:
        Loader(shard, timeout=2)


def test_uneven_ranks_stop_or_pad_and_share_one_state(tmp_path):
    assert exit_codes(check_uneven_ranks, 2, tmp_path) == {0}
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second
    with pytest.raises(ad.StateError, match="saved on 2 ranks"):
        Loader(Dataset.range(10).shard(2, 0)).load_state_dict(first)


def check_groups(world_size, rank, folder):
    from torch import distributed

    numbers = Dataset.range(40)
    for whole in (
        numbers,
        numbers.shuffle(40),
        numbers.data_parallel(1, 0, num_partitions=2),
        numbers.shard(2, rank // 2),
        Dataset.from_iterable(iter(range(40))),
    ):
        with pytest.raises(ad.InvalidArgumentError, match="same batches"):
            list(Loader(whole.batch(2), timeout=60))
    by_function = numbers.filter(lambda n: n % world_size == rank).shuffle(40)
    assert sorted(Loader(by_function, timeout=60)) == list(range(rank, 40, world_size))

    taken = next(iter(of_all := Loader(by_function, timeout=60)))
    (alone := Loader(by_function, group="alone")).load_state_dict(of_all.state_dict())
    assert sorted([taken, *alone]) == list(range(rank, 40, world_size))

    # Ranks 0 and 1 are one model, as in tensor parallelism, and so are 2 and 3.
    group, _ = distributed.new_subgroups_by_enumeration([[0, 2], [1, 3]])
    part = Dataset.range(8).data_parallel(2, rank // 2, num_partitions=2)
    steps = iter(loader := Loader(part, group=group))
    assert next(steps) == rank // 2
    (folder / f"{rank}.json").write_text(json.dumps(loader.state_dict()))
    assert list(steps) == list(range(2 + rank // 2, 8, 2))
    if rank == 0:
        assert list(Loader(numbers, group="alone")) == list(range(40))


def test_ranks_have_the_same_batches_only_in_different_groups(tmp_path):
    assert exit_codes(check_groups, 4, tmp_path) == {0}
    [state] = {(tmp_path / f"{rank}.json").read_text() for rank in range(4)}
    loader = Loader(Dataset.range(8).data_parallel(1, 0, num_partitions=2))
    loader.load_state_dict(json.loads(state))
    assert list(loader) == list(range(2, 8))


def lightning_batches(world_size, rank, sized):
    rows = Dataset.range(16).shuffle(16, seed=0)
    rows = rows if sized else rows.filter(lambda x: x % 3)
    return rows.data_parallel(world_size, rank, num_partitions=2).batch(4 // world_size, True)


def check_lightning(world_size, rank, folder):
    from tests.connectors.test_lightning import Model, fit

    os.environ |= {"LOCAL_RANK": str(rank), "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
    options = {"strategy": "ddp", "devices": world_size, "max_epochs": 4}
    for sized in True, False:

        def loader(_, sized=sized):
            return Loader(lightning_batches(world_size, rank, sized), timeout=60)

        expected, uneven = [], False
        for epoch in range(4):
            each = [list(lightning_batches(2, r, sized).open(epoch=epoch)) for r in range(2)]
            expected += [step[rank].tolist() for step in zip(*each, strict=False)]
            uneven |= len(each[0]) != len(each[1])
        assert uneven != sized
        hooks = ["on_train_batch_end", "on_train_epoch_end"]
        first = fit(Model(loader, folder / str(sized), hooks, after=range(5)), **options)
        assert first.batches == expected
        for path in first.checkpoints:
            steps = int(path.stem.rpartition("-")[2])
            assert fit(Model(loader), path, **options).steps == first.steps[steps:], path

    held_out = Dataset.range(5).shard(world_size, rank).batch(1)
    options["max_epochs"] = 1
    with pytest.raises(ad.InvalidArgumentError, match="uneven='pad'"):
        fit(Model(loader), validation=Loader(held_out, timeout=60), **options)
    model = fit(Model(loader), validation=Loader(held_out, uneven="pad", timeout=60), **options)
    assert model.validated == list(range(rank, 5, world_size))


def test_lightning_resumes_on_two_ranks_and_on_one(tmp_path):
    pytest.importorskip("lightning")
    assert exit_codes(check_lightning, 2, tmp_path) == {0}
    assert exit_codes(check_lightning_alone, 1, tmp_path) == {0}


def check_lightning_alone(world_size, rank, folder):
    from tests.connectors.test_lightning import Model, fit

    ds, path = lightning_batches(1, 0, sized=True), folder / "True" / "on_train_batch_end-1.ckpt"
    expected = [sorted(batch.tolist()) for epoch in range(3) for batch in ds.open(epoch=epoch)]
    assert list(map(sorted, fit(Model(lambda _: Loader(ds)), path).batches)) == expected[1:]


def check_trainer(world_size, rank, folder):
    import torch

    from tests.connectors.test_trainer import llama, make, plain, train

    place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": world_size, "MASTER_PORT": 0}
    os.environ |= {"MASTER_ADDR": "127.0.0.1", **{k: str(v) for k, v in place.items()}}
    size = 2 // world_size
    options = {"max_steps": 9, "per_device_train_batch_size": size, "extras": {"num_partitions": 2}}
    trainer = train(folder, plain(), 7 if world_size == 1 else None, **options)
    (folder / f"{world_size}-{rank}.json").write_text(json.dumps(trainer.seen))
    if world_size == 1:
        return

    with pytest.raises(ad.InvalidArgumentError, match="no shard"):
        train(folder, plain().shard(world_size, rank), max_steps=1)

    trainer = make(folder / "shared", plain(), max_steps=1, per_device_eval_batch_size=1)
    rows = Dataset.from_iterable([[n, n + 1] for n in range(10)]).pack(4)
    model, pairs = llama(), [torch.tensor([[n, n + 1]]) for n in range(10)]
    loss = sum(model(ids, labels=ids).loss.item() for ids in pairs) / 10
    assert trainer.evaluate(rows)["eval_loss"] == pytest.approx(loss, rel=1e-5)
    trainer.get_tp_size = lambda: 2
    assert sum(len(batch["input_ids"]) for batch in trainer.get_train_dataloader()) == 10


def test_a_trainer_stops_on_two_ranks_and_goes_on_with_one(tmp_path):
    pytest.importorskip("transformers")
    assert exit_codes(check_trainer, 2, tmp_path) == exit_codes(check_trainer, 1, tmp_path) == {0}
    first, second, alone = (
        json.loads((tmp_path / f"{name}.json").read_text()) for name in ("2-0", "2-1", "1-0")
    )
    steps = [[step, a + b] for (step, a), (_, b) in zip(first, second, strict=True)]
    assert sorted(row[0] for _, rows in steps[:5] for row in rows) == list(range(10))
    assert alone == steps[7:]
