"""Many small Examples, where parsing is nearly all of the work."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import chain, islice

import numpy as np

from benchmarks import peers
from benchmarks.fixtures import table, tfrecords
from benchmarks.fixtures.table import FLOATS, INTS
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH = 1_024
FILES = table.TFRECORD
DTYPES = dict.fromkeys(FLOATS, np.float32) | dict.fromkeys(INTS, np.int64)
JOB = Job(size=400_000, step=FILES.length, digest=table.digest, checksum=FILES.checksum)

workload = Workload(
    "Two passes over 200,000 Examples of 13 floats and 27 ints: read with checksums, batch 1,024, "
    "parse. The `tfrecord` package verifies no checksums.",
    [Target("aiodata", ["tf.data"], at_least=4)],
    jobs=[JOB],
    files=[FILES],
)


def parser(features: dict | None = None):
    import aiodata as ad

    features = features or {name: ad.FixedLenFeature((), dtype) for name, dtype in DTYPES.items()}
    return partial(ad.parse_example, features=features)


def parsed_batches(records, features: dict | None = None):
    import aiodata as ad

    return records.batch(BATCH).map(parser(features), num_parallel_calls=ad.AUTOTUNE).prefetch()


def tf_parsed_batches(tf, files: list[str], parse):
    # Fixed settings are twice as fast as AUTOTUNE here, and parallel reads are slower than one.
    records = tf.data.TFRecordDataset(files, buffer_size=4 << 20)
    batches = records.batch(BATCH).map(parse, CORES)
    return peers.without_autotune(batches.prefetch(2)).as_numpy_iterator()


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    await trial.aconsume(parsed_batches(ad.read_tfrecord(FILES.files(trial.size))))


@workload.contestant("aiodata distribute(2)", "aiodata")
async def distributed(trial: Trial):
    import aiodata as ad

    trial.start()
    batches = ad.read_tfrecord(FILES.files(trial.size)).batch(BATCH)
    await trial.aconsume(batches.map(parser()).distribute(2))


@workload.contestant("tf.data", "peer")
def tf_data(trial: Trial):
    tf = peers.tensorflow()
    features = {name: tf.io.FixedLenFeature((), dtype) for name, dtype in DTYPES.items()}

    def parse(batch):
        return tf.io.parse_example(batch, features)

    trial.start()
    trial.consume(tf_parsed_batches(tf, FILES.files(trial.size), parse))


@workload.contestant("tfrecord", "peer", share=0.025)
def tfrecord(trial: Trial):
    from tfrecord import example_loader

    trial.start()
    rows = (row for path in FILES.files(trial.size) for row in example_loader(path, None))
    while batch := list(islice(rows, BATCH)):
        trial.add({name: np.concatenate([row[name] for row in batch]) for name in DTYPES})


@workload.contestant("kernel alone", "reference")
def kernel_alone(trial: Trial):
    """No engine: a thread for each core reads, checks and parses whole files."""
    from aiodata._formats.format import Place
    from aiodata._formats.tfrecord import TFRecord
    from aiodata._io.file import File

    def read(path: str) -> list[dict]:
        blocks = TFRecord(as_views=True).read(File(path, None), Place())
        return [parse(r[i : i + BATCH]) for _, r, *_ in blocks for i in range(0, len(r), BATCH)]

    parse = parser()
    trial.start()
    with ThreadPoolExecutor(CORES) as pool:
        trial.consume(chain.from_iterable(pool.map(read, FILES.files(trial.size))))


@workload.contestant("protobuf", "reference", share=0.05)
def protobuf(trial: Trial):
    def parse(record: bytes) -> list:
        feature = tfrecords.Example.FromString(record).features.feature
        floats = [feature[name].float_list.value[0] for name in FLOATS]
        return floats + [feature[name].int64_list.value[0] for name in INTS]

    trial.start()
    rows = map(parse, tfrecords.read(FILES.files(trial.size)))
    while batch := list(islice(rows, BATCH)):
        columns = zip(DTYPES, zip(*batch, strict=True), strict=True)
        trial.add({name: np.array(column, DTYPES[name]) for name, column in columns})
