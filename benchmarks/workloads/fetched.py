"""How many bytes a shuffled reader fetches, with and without a disk cache."""

import os
import tempfile

from benchmarks.fixtures import store
from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads.corpus import BATCH, FILES, JOB

workload = Workload(
    "The bytes that the server of `corpus` sends for one shuffled epoch, over those of the files. "
    "The disk cache has room for half of them, and a first epoch has filled it.",
    [Target("no cache", at_most=1.2), Target("second epoch with a cache", at_most=0.6)],
    jobs=[JOB],
    files=[FILES],
    unit="x the files' size",
    once=True,
)


@workload.contestant("no cache", "aiodata", share=0.5)
def no_cache(trial: Trial, folder: str | None = None):
    import aiodata as ad

    paths = FILES.files(trial.size)
    size = sum(map(os.path.getsize, paths))
    cache = ad.DiskCache(folder, max_bytes=size // 2) if folder else None
    with store.running() as url:
        rows = ad.read_parquet(store.urls(url, paths), shuffle=True, seed=0, disk_cache=cache)
        batches = rows.batch(BATCH)
        for _ in batches if cache else ():
            pass
        before = store.sent(url)
        trial.start()
        trial.consume(batches)
        trial.figure = (store.sent(url) - before) / size


@workload.contestant("second epoch with a cache", "aiodata", share=0.5)
def with_cache(trial: Trial):
    with tempfile.TemporaryDirectory() as folder:
        no_cache(trial, folder)
