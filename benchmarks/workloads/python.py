"""A function that holds the GIL, so that only processes can speed it up."""

from dataclasses import replace
from functools import cache, partial

import numpy as np

from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH = 256
ROUNDS = 2_000
MODULUS = 1_000_003
FIXED = f"aiodata calls={CORES}"


def scramble(x):
    """About 0.15 ms of pure Python. It also takes an array, which makes the checksum cheap."""
    for _ in range(ROUNDS):
        x = (x * 31 + 7) % MODULUS
    return x


JOB = Job(
    size=20_480,
    step=BATCH,
    digest=lambda batch: (len(batch), int(batch.sum())),
    checksum=lambda size: int(scramble(np.arange(size)).sum()),
)
JOBS = [replace(JOB, case="first epoch"), replace(JOB, case="next epoch")]

workload = Workload(
    "A pure-Python function of about 0.15 ms on processes, in batches of 256. The first epoch "
    "includes the workers' start. `aiodata` uses `AUTOTUNE`.",
    [
        Target("aiodata", ["DataLoader"], at_least=1.1),
        Target("aiodata", [FIXED], at_least=0.9),
    ],
    jobs=JOBS,
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, calls: int | None = None):
    import aiodata as ad

    trial.start()
    numbers = ad.Dataset.range(trial.size)
    scrambled = numbers.map(scramble, num_parallel_calls=calls or ad.AUTOTUNE, executor="process")
    await trial.aconsume(scrambled.batch(BATCH))


workload.contestant(FIXED, "aiodata")(partial(aiodata, calls=CORES))


@cache
def loader(size: int):
    from torch.utils.data import DataLoader, Dataset

    class Scrambled(Dataset):
        __getitem__ = staticmethod(scramble)

        def __len__(self):
            return size

    # Forked workers import nothing, and a small array is quicker to pickle than a tensor to share.
    return DataLoader(
        Scrambled(),
        BATCH,
        num_workers=CORES,
        collate_fn=np.array,
        multiprocessing_context="fork",
        persistent_workers=True,
    )


@workload.contestant("DataLoader", "peer")
def dataloader(trial: Trial):
    batches = loader(trial.size)  # its workers start with the first epoch
    trial.start()
    trial.consume(batches)


@workload.contestant("one core", "reference", share=0.5)
def one_core(trial: Trial):
    trial.start()
    for start in range(0, trial.size, BATCH):
        trial.add(np.array([scramble(x) for x in range(start, start + BATCH)]))
