"""A Hugging Face dataset on disk, in a global shuffle."""

from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fixtures.shards import Shards
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH = 256
PER_FILE = 10_000


def digest(batch) -> tuple[int, int]:
    numbers = sum(int(np.asarray(batch[name]).sum()) for name in ("id", "label", "score"))
    return len(batch["id"]), numbers + sum(map(len, batch["text"]))


def write(path: Path, index: int) -> int:
    import pyarrow as pa

    rng = np.random.default_rng(index)
    columns = {
        "id": np.arange(PER_FILE) + index * PER_FILE,
        "label": rng.integers(10, size=PER_FILE),
        "score": rng.integers(100, size=PER_FILE).astype(np.float32),  # whose sums are exact
        "text": ["word " * count for count in rng.integers(5, 60, size=PER_FILE)],
    }
    table = pa.table(columns)
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=1_000)  # as `datasets` writes its files
    return digest(columns)[1]


FILES = Shards("reviews", "arrow", count=50, length=PER_FILE, write=write)
JOB = Job(size=500_000, step=PER_FILE, digest=digest, checksum=FILES.checksum)
PEERS = ["DataLoader", "DataLoader, workers", "DataLoader, workers and BatchSampler"]

workload = Workload(
    "A memory-mapped Hugging Face dataset of 500,000 rows with two integers, a float and a text, "
    "shuffled, in batches of 256.",
    [Target("aiodata", PEERS, at_least=2)],
    jobs=[JOB],
    files=[FILES],
    imports=["datasets"],
)


def load(trial: Trial):
    from datasets import Dataset, concatenate_datasets

    return concatenate_datasets(list(map(Dataset.from_file, FILES.files(trial.size))))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    dataset = load(trial)
    trial.start()
    await trial.aconsume(ad.Dataset.from_indexable(dataset, shuffle=True, seed=0).batch(BATCH))


def dataloader(trial: Trial, workers: int):
    from torch.utils.data import DataLoader

    dataset = load(trial)
    trial.start()
    # Python's own values are faster than the "torch" and "numpy" formats.
    trial.consume(DataLoader(dataset, BATCH, shuffle=True, num_workers=workers))


workload.contestant(PEERS[0], "peer", share=0.1)(partial(dataloader, workers=0))
workload.contestant(PEERS[1], "peer", share=0.2)(partial(dataloader, workers=CORES))


@workload.contestant(PEERS[2], "peer", share=0.4)
def whole_batches(trial: Trial):
    from torch.utils.data import BatchSampler, DataLoader, RandomSampler

    dataset = load(trial)
    trial.start()
    # The dataset gives each batch at once, as lists, and so builds no rows.
    sampler = BatchSampler(RandomSampler(dataset), BATCH, drop_last=False)
    trial.consume(DataLoader(dataset, None, sampler=sampler, num_workers=CORES, collate_fn=dict))
