"""Packing alone: the documents are tokens in memory."""

from functools import cache

import numpy as np

from benchmarks.fixtures.corpus import BATCH, END_OF_TEXT, LENGTH, digest
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

BINS = 64


@cache
def documents(count: int) -> list[np.ndarray]:
    """Log-normal lengths with a median of 400, and none longer than a row."""
    rng = np.random.default_rng(0)
    ends = rng.lognormal(6, 1, count).astype(int).clip(1, LENGTH).cumsum()
    tokens = rng.integers(1, END_OF_TEXT, ends[-1], np.int32)
    tokens[ends - 1] = END_OF_TEXT
    return np.split(tokens, ends[:-1])


def rows(count: int) -> list[dict[str, np.ndarray]]:
    return [{"input_ids": tokens} for tokens in documents(count)]


JOB = Job(
    size=60_000,
    digest=digest,
    checksum=lambda size: int(np.concatenate(documents(size)).sum(dtype=np.int64)),
)

workload = Workload(
    "A list of dicts with tokens of log-normal length, read by index, into rows of 2,048 with "
    "segment ids and positions, in batches of 8. Documents are joined and cut, or placed whole "
    "over 64 open rows.",
    [Target("aiodata", ["Grain"], at_least=8)],
    jobs=[JOB],
    unit="documents/s",
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, keep_whole: bool = False):
    import aiodata as ad

    source = rows(trial.size)
    trial.start()
    packed = ad.Dataset.from_indexable(source).pack(LENGTH, keep_whole=keep_whole, num_bins=BINS)
    await trial.aconsume(packed.batch(BATCH))


@workload.contestant("aiodata whole", "aiodata")
async def aiodata_whole(trial: Trial):
    await aiodata(trial, keep_whole=True)


@workload.contestant("Grain", "peer", share=0.1)
def grain(trial: Trial, packer: str = "ConcatThenSplit", **options):
    import grain

    pack = getattr(grain.experimental, f"{packer}IterDataset")
    source = rows(trial.size)
    trial.start()
    # Grain advises no threads for data in memory.
    each = grain.MapDataset.source(source).to_iter_dataset(grain.ReadOptions(0, 0))
    trial.consume(pack(each, length_struct={"input_ids": LENGTH}, **options).batch(BATCH))


@workload.contestant("Grain whole", "peer", share=0.1)
def grain_whole(trial: Trial):
    grain(trial, "BestFitPack", num_packing_bins=BINS, shuffle_bins=False)


@workload.contestant("numpy loop", "reference")
def numpy_loop(trial: Trial):
    source, counting = rows(trial.size), np.arange(LENGTH, dtype=np.int32)

    def empty() -> dict[str, np.ndarray]:
        keys = ("input_ids", "segment_ids", "positions")
        return {key: np.zeros((BATCH, LENGTH), np.int32) for key in keys}

    trial.start()
    batch, row, at, segment = empty(), 0, 0, 1
    for document in source:
        tokens = document["input_ids"]
        while size := min(len(tokens), LENGTH - at):
            batch["input_ids"][row, at : at + size] = tokens[:size]
            batch["segment_ids"][row, at : at + size] = segment
            batch["positions"][row, at : at + size] = counting[:size]
            tokens, at, segment = tokens[size:], at + size, segment + 1
            if at == LENGTH:
                row, at, segment = row + 1, 0, 1
            if row == BATCH:
                trial.add(batch)
                batch, row = empty(), 0
    trial.add(batch)
