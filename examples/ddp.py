"""Two ranks of PyTorch's DistributedDataParallel on the CPU, with a resume in mid-epoch.

Needs torch. The ranks talk through gloo, on loopback.
"""

import os
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

# The optimizer would import this later, and its default arguments would then keep the process group
# alive after `destroy_process_group`. A thread of gloo's that runs on into the exit can abort it.
import torch.distributed.nn
from torch import distributed
from torch.multiprocessing.spawn import spawn
from torch.nn.parallel import DistributedDataParallel

import aiodata as ad
from aiodata.connectors.torch import to_device

RANKS = 2
EPOCHS = 3
BATCH_SIZE = 16
TRAINING_POINTS = 1025  # a plain shard would give rank 0 one more step, and it would hang there
TEST_POINTS = 201
STOP_AT_STEP = 40


def points(count, seed):
    x = np.random.default_rng(seed).normal(size=(count, 3)).astype(np.float32)
    return ad.Dataset.from_tensor_slices((x, x @ np.array([[1], [-2], [3]], np.float32) + 0.5))


def training_batches(rank):
    return (
        points(TRAINING_POINTS, seed=0)
        .shuffle(TRAINING_POINTS, seed=0)  # the same order on every rank
        .shard(RANKS, rank, remainder="drop")  # the same count on every rank
        .batch(BATCH_SIZE)
        .apply(to_device("cpu"))
    )


def train(rank, checkpoint, stop_at=None):
    """Go on from the checkpoint if there is one. Return the model and the number of steps."""
    torch.manual_seed(0)
    model = DistributedDataParallel(torch.nn.Linear(3, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    step, first_epoch, state = 0, 0, None
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        step, first_epoch, state = saved["step"], saved["data"]["epoch"], saved["data"]
        report(f"resumed after step {step}, in epoch {first_epoch}")

    batches = training_batches(rank)
    for epoch in range(first_epoch, EPOCHS):
        with batches.open(epoch=epoch, state=state) as stream:
            for x, y in stream:
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(model(x), y).backward()
                optimizer.step()
                step += 1
                if step == stop_at:
                    saved = {"model": model.state_dict(), "step": step, "data": stream.state()}
                    torch.save(saved, checkpoint)
                    return model.module, step
        state = None
    return model.module, step


@torch.no_grad()
def evaluate(rank, model):
    """Every point counts once, so the shards may differ in size: reduce only at the end."""
    totals = torch.zeros(2)
    batches = points(TEST_POINTS, seed=1).shard(RANKS, rank).batch(BATCH_SIZE)
    for x, y in batches.apply(to_device("cpu")):
        totals += torch.tensor([len(x), (model(x) - y).square().sum()])
    distributed.all_reduce(totals)
    count, error = totals.tolist()
    report(f"evaluated {count:.0f} of {TEST_POINTS} points: mean squared error {error / count:.6f}")


def report(message):
    if distributed.get_rank() == 0:
        print(message)


def run_rank(rank, folder):
    rendezvous = (folder / "rendezvous").as_uri()
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=RANKS)
    checkpoint = folder / f"rank-{rank}.pt"  # each rank has a position of its own

    unbroken, _ = train(rank, checkpoint)
    train(rank, checkpoint, STOP_AT_STEP)
    model, steps = train(rank, checkpoint)

    counts = [None] * RANKS
    distributed.all_gather_object(counts, steps)
    report(f"steps of each rank: {counts}")
    assert all(map(torch.equal, model.parameters(), unbroken.parameters()))
    report("the weights equal an unbroken run's")
    evaluate(rank, model)
    distributed.destroy_process_group()


if __name__ == "__main__":
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (Path(folder),), nprocs=RANKS)
