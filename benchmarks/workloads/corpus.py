"""A shuffled pass over a remote corpus that is not yet on the local disk."""

import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from urllib.request import urlopen

from benchmarks import peers
from benchmarks.fixtures import documents, store
from benchmarks.fixtures.shards import DATA
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH, BUFFER = 256, 10_000
FILES = documents.PARQUET
SIZE = FILES.count * FILES.length
JOB = Job(size=SIZE, step=FILES.length, digest=documents.digest, checksum=FILES.checksum)

workload = Workload(
    "256,000 documents of about 1.8 kB in 16 Parquet files, from a server on loopback that waits "
    "20 ms: shuffle with a buffer of 10,000, batch 256. litdata reads a copy in its own format "
    "with its S3 client, and shuffles only within chunks.",
    [
        Target("aiodata", ["datasets"], at_least=1.5),
        Target("aiodata", ["litdata", "litdata with workers"], at_least=1.5, probe="no engine"),
        Target("aiodata, traced", ["aiodata"], at_least=0.9),
    ],
    jobs=[JOB],
    files=[FILES],
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, trace: bool = False):
    import fsspec.implementations.http  # noqa: F401

    import aiodata as ad

    await ad.read_parquet(FILES.files(trial.size)).take(1).to_list()  # for pyarrow's imports
    with store.running() as url:
        trial.start()
        rows = ad.read_parquet(store.urls(url, FILES.files(trial.size)), shuffle=True, seed=0)
        async with rows.shuffle(BUFFER, seed=0).batch(BATCH).open(trace=trace) as batches:
            await trial.aconsume(batches)


workload.contestant("aiodata, traced", "aiodata")(partial(aiodata, trace=True))


@workload.contestant("no engine", "reference")
def no_engine(trial: Trial):
    """Bare threads fetch whole files and decode them. Nothing is shuffled."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    def read(source) -> None:
        for batch in pq.ParquetFile(source).iter_batches(BATCH, use_threads=False):
            columns = {name: batch[name].to_numpy(False) for name in batch.column_names}
            with lock:
                trial.add(columns)

    def fetch_and_read(url: str) -> None:
        with urlopen(url) as response:
            read(pa.BufferReader(response.read()))

    lock = threading.Lock()
    pa.array([""]).to_numpy(False)  # for pyarrow's imports
    with store.running() as url, ThreadPoolExecutor(2 * CORES) as pool:
        trial.start()
        list(pool.map(fetch_and_read, store.urls(url, FILES.files(trial.size))))


@workload.contestant("datasets", "peer", share=0.5)
def datasets(trial: Trial):
    import datasets
    from torch.utils.data import DataLoader

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False  # or it reports each use of its reader
    load = partial(datasets.load_dataset, "parquet", split="train", streaming=True)
    paths = FILES.files(trial.size)
    load(data_files=paths)  # which imports over a hundred modules the first time
    with store.running() as url:
        trial.start()
        rows = load(data_files=store.urls(url, paths))
        batches = rows.shuffle(seed=0, buffer_size=BUFFER // CORES).batch(BATCH)
        trial.consume(DataLoader(batches, None, num_workers=CORES, collate_fn=dict))


def columns(rows: list[dict]) -> dict[str, list]:
    return {name: [row[name] for row in rows] for name in rows[0]}


@workload.contestant("litdata", "peer", isolated=True)
def litdata(trial: Trial, **options):
    """Compression would only cost time on loopback."""
    import pyarrow.parquet as pq
    from litdata import StreamingDataLoader, StreamingDataset
    from litdata.streaming import downloader

    rows = (row for path in FILES.files(trial.size) for row in pq.read_table(path).to_pylist())
    name = f"documents-litdata-{trial.size}"
    peers.litdata_copy(DATA / name, rows, chunk_bytes="64MB")
    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # its quick client insists on TLS
    with store.running() as url, tempfile.TemporaryDirectory() as cache:
        s3 = {"endpoint_url": url, "aws_access_key_id": "any", "aws_secret_access_key": "any"}
        trial.start()
        rows = StreamingDataset(
            f"s3://data/{name}", cache, shuffle=True, storage_options=s3, max_pre_download=8
        )
        loader = StreamingDataLoader(rows, batch_size=BATCH, collate_fn=columns, **options)
        trial.consume(loader)


@workload.contestant("litdata with workers", "peer", isolated=True)
def litdata_with_workers(trial: Trial):
    litdata(trial, num_workers=CORES)
