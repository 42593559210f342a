"""Rows of tokens in a global shuffle, where a row costs little more than its copy."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks import peers
from benchmarks.fixtures.shards import DATA, Shards
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

LENGTH, BATCH, ROWS = 2_048, 32, 65_536


def digest(batch) -> tuple[int, int]:
    """A sum of all tokens would take as long as loading them."""
    rows = np.asarray(batch)
    assert rows.shape[1] == LENGTH
    return len(rows), sum(rows[:, -1].tolist())


def write(path: Path, index: int) -> int:
    rows = np.random.default_rng(index).integers(50_257, size=(ROWS, LENGTH), dtype=np.uint16)
    np.save(path, rows.ravel())
    return digest(rows)[1]


FILES = Shards("tokens", "npy", count=1, length=ROWS, write=write)
JOB = Job(size=8 * ROWS, step=ROWS, digest=digest, checksum=FILES.checksum)
PEERS = ["DataLoader", "litdata"]

workload = Workload(
    "Shuffled rows of 2,048 tokens from 256 MiB in the page cache, in batches of 32. A training "
    "run reads a row once, so each pass opens the file anew. DataLoader indexes a memory map "
    "with a whole batch. litdata reads a copy in its own format, and shuffles only within chunks.",
    [Target("aiodata", [peer], at_least=1.2, probe="no engine") for peer in PEERS],
    jobs=[JOB],
    files=[FILES],
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    for seed, path in enumerate(FILES.files(trial.size)):
        tokens = ad.TokenFiles(path, LENGTH)
        rows = ad.Dataset.from_indexable(tokens, shuffle=True, seed=seed, num_parallel_calls=CORES)
        await trial.aconsume(rows.batch(BATCH))


@workload.contestant("no engine", "reference")
def no_engine(trial: Trial):
    """The reads of `TokenFiles`, a system call a row, from bare threads that refill one buffer."""
    import aiodata as ad

    def work(tokens, places: np.ndarray):
        buffer = np.empty(32 * BATCH * LENGTH * 2, np.uint8)
        for group in places.reshape(-1, 32 * BATCH):
            rows = tokens._stacked(group, buffer)
            with lock:
                trial.consume(rows.reshape(-1, BATCH, LENGTH))

    lock = threading.Lock()
    trial.start()
    with ThreadPoolExecutor(2) as pool:
        for seed, path in enumerate(FILES.files(trial.size)):
            halves = np.random.default_rng(seed).permutation(ROWS).reshape(2, -1)
            list(pool.map(work, [ad.TokenFiles(path, LENGTH)] * 2, halves))


class Rows:
    def __init__(self, path: str) -> None:
        # Indexing the `memmap` subclass itself is slower.
        self.rows = np.asarray(np.load(path, mmap_mode="r")).reshape(-1, LENGTH)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitems__(self, indices: list[int]) -> np.ndarray:
        return self.rows.take(indices, 0)


@workload.contestant("DataLoader", "peer")
def dataloader(trial: Trial):
    """Workers make it, and litdata, many times slower: a batch costs more to send than to load."""
    import torch
    from torch.utils.data import DataLoader

    trial.start()
    for path in FILES.files(trial.size):
        trial.consume(DataLoader(Rows(path), BATCH, True, collate_fn=torch.from_numpy))


@workload.contestant("litdata", "peer", share=0.125, isolated=True)
def litdata(trial: Trial):
    from litdata import StreamingDataLoader, StreamingDataset, TokensLoader

    paths = FILES.files(trial.size)
    documents = np.asarray(np.load(paths[0], mmap_mode="r")).reshape(64, -1)
    chunks = {"chunk_size": ROWS * LENGTH // 4, "item_loader": TokensLoader()}  # of 64 MiB
    folder = peers.litdata_copy(DATA / "tokens-litdata", documents, **chunks)
    trial.start()
    for seed in range(len(paths)):
        rows = StreamingDataset(folder, item_loader=TokensLoader(LENGTH), shuffle=True, seed=seed)
        trial.consume(StreamingDataLoader(rows, batch_size=BATCH, collate_fn=np.array))
