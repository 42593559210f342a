"""A global shuffle of small records, where each is read by its index."""

import os
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.fixtures import table, tfrecords
from benchmarks.fixtures.shards import DATA, Shards
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH = 1_024
FILES = table.TFRECORD
HEADER, FRAMING = 12, 16


def write_array_record(path: Path, index: int) -> int:
    from array_record.python.array_record_module import ArrayRecordWriter

    records = list(tfrecords.read([FILES.files(FILES.count * FILES.length)[index]]))
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed")  # best for random access
    for record in records:
        writer.write(record)
    writer.close()
    return sum(map(len, records))


CONVERTED = Shards("table-array", "array_record", FILES.count, FILES.length, write_array_record)
JOB = Job(
    size=200_000,
    step=FILES.length,
    digest=lambda records: (len(records), sum(map(len, records))),
    checksum=lambda size: sum(map(os.path.getsize, FILES.files(size))) - FRAMING * size,
)

workload = Workload(
    "The files of `records` in a global shuffle, unparsed, in batches of 1,024. Indexes are ready "
    "and the files are in the page cache. DataLoader makes one `pread` a record and verifies no "
    "checksums. Grain reads a copy in ArrayRecord.",
    [Target("aiodata", ["DataLoader", "DataLoader with workers"], at_least=1.5)],
    jobs=[JOB],
    files=[FILES, CONVERTED],
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    paths, indexes = FILES.files(trial.size), DATA / "indexes"
    ad.IndexedFiles(paths, index_dir=indexes)
    trial.start()
    files = ad.IndexedFiles(paths, index_dir=indexes)
    records = ad.Dataset.from_indexable(files, shuffle=True, seed=0, num_parallel_calls=CORES)
    await trial.aconsume(records.batch(BATCH, collate=list))


@workload.contestant("kernel alone", "reference")
def kernel_alone(trial: Trial):
    """No engine: a thread for each core reads and checks batches, a few ahead of the consumer."""
    from aiodata import IndexedFiles

    paths, indexes = FILES.files(trial.size), DATA / "indexes"
    IndexedFiles(paths, index_dir=indexes)
    trial.start()
    files, ahead = IndexedFiles(paths, index_dir=indexes), deque()
    order = np.random.default_rng(0).permutation(len(files))
    with ThreadPoolExecutor(CORES) as pool:
        for start in range(0, len(order), BATCH):
            ahead.append(pool.submit(files.__getitems__, order[start : start + BATCH]))
            if len(ahead) > 2 * CORES:
                trial.add(ahead.popleft().result())
        trial.consume(job.result() for job in ahead)


class Records:
    """What a PyTorch user would write: a table of the file, size and offset of each record."""

    def __init__(self, paths: list[str]) -> None:
        tables = {}
        for path in set(paths):
            sizes = np.fromiter(map(len, tfrecords.read([path])), int)
            offsets = (sizes + FRAMING).cumsum() - sizes - FRAMING + HEADER
            descriptors = np.full_like(sizes, os.open(path, os.O_RDONLY))
            tables[path] = np.stack([descriptors, sizes, offsets])
        self.table = np.hstack([tables[path] for path in paths])

    def __len__(self) -> int:
        return self.table.shape[1]

    def __getitems__(self, indices: list[int]) -> list[bytes]:
        return list(map(os.pread, *self.table[:, indices].tolist()))


@workload.contestant("DataLoader", "peer")
def dataloader(trial: Trial, **options):
    from torch.utils.data import DataLoader

    records = Records(FILES.files(trial.size))
    trial.start()
    trial.consume(DataLoader(records, BATCH, shuffle=True, collate_fn=list, **options))


@workload.contestant("DataLoader with workers", "peer")
def dataloader_with_workers(trial: Trial):
    dataloader(trial, num_workers=CORES, multiprocessing_context="fork")


@workload.contestant("Grain", "peer", share=0.1)
def grain(trial: Trial):
    import grain

    options = {"index_storage_option": "in_memory"}
    source = grain.sources.ArrayRecordDataSource(CONVERTED.files(trial.size), options)
    trial.start()
    # One read for each batch of indices is 1.5x as fast as `MapDataset.source`.
    indices = grain.MapDataset.range(len(source)).shuffle(0).batch(BATCH, batch_fn=list)
    trial.consume(indices.map(source.__getitems__).to_iter_dataset(grain.ReadOptions(0, 0)))
