"""A decoder that releases the GIL, where what is left to win is copies, hops and idle cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice

import numpy as np

from benchmarks import peers
from benchmarks.fixtures import photos, tfrecords
from benchmarks.fixtures.photos import CROP, collate, decode
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload

BATCH = 64
FILES = photos.TFRECORD
FIXED = f"aiodata calls={CORES}"
JOB = Job(size=3_200, step=FILES.length, digest=photos.digest, checksum=FILES.checksum)

workload = Workload(
    "3,200 JPEGs of about 480x370 in 8 TFRecord files: parse, decode, crop to 224, batch 64. "
    "`aiodata` uses `AUTOTUNE`. tf.data has a decoder of its own, and the peers call the "
    "same Pillow function as `aiodata`. `aiodata.image` and the partial decode skip what lies "
    "outside the crop, so they do less work than the rest.",
    [
        Target("aiodata", ["torchdata", "DataLoader", "SPDL"], at_least=1, probe="no engine"),
        Target("aiodata.image", ["tf.data partial decode"], at_least=1),
        Target("aiodata", ["one core"], times=CORES, at_least=0.9),
        Target("aiodata", [FIXED], at_least=0.9),
        Target("aiodata with state()", ["aiodata"], at_least=0.95),
    ],
    jobs=[JOB],
    files=[FILES],
)


def pipeline(size: int, calls: int | None = None):
    import aiodata as ad

    records = ad.read_tfrecord(FILES.files(size), num_parallel_reads=2)
    return records.map(decode, num_parallel_calls=calls or ad.AUTOTUNE).batch(BATCH).prefetch()


def decode_batch(records: list[bytes]):
    return collate([decode(record) for record in records])


def record_batches(files: list[str]) -> Iterator[list[bytes]]:
    records = tfrecords.read(files)
    while batch := list(islice(records, BATCH)):
        yield batch


def on_threads(trial: Trial, load: Callable) -> None:
    """The least that a loader could do: each thread fills the arrays of a whole batch."""

    def fill(records: list[bytes]):
        images = np.empty((len(records), CROP, CROP, 3), np.uint8)
        labels = np.empty(len(records), np.int64)
        for index, record in enumerate(records):
            images[index], labels[index] = load(record)
        return images, labels

    trial.start()
    with ThreadPoolExecutor(CORES) as pool:
        trial.consume(pool.map(fill, record_batches(FILES.files(trial.size))))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, calls: int | None = None):
    import aiodata  # noqa: F401

    trial.start()
    await trial.aconsume(pipeline(trial.size, calls))


@workload.contestant("aiodata with state()", "aiodata")
async def aiodata_with_state(trial: Trial):
    import aiodata  # noqa: F401

    trial.start()
    async with pipeline(trial.size).open() as stream:
        async for batch in stream:
            stream.state()
            trial.add(batch)


workload.contestant(FIXED, "aiodata")(partial(aiodata, calls=CORES))


@workload.contestant("aiodata.image", "aiodata", tolerance=0.01)  # it rounds the corner otherwise
async def aiodata_image(trial: Trial):
    import aiodata as ad
    from aiodata.image import center_crop

    def crop(record: bytes):
        feature = tfrecords.Example.FromString(record).features.feature
        pixels = center_crop(feature["image"].bytes_list.value[0], CROP)
        return pixels, feature["label"].int64_list.value[0]

    trial.start()
    records = ad.read_tfrecord(FILES.files(trial.size), num_parallel_reads=2)
    await trial.aconsume(records.map(crop, ad.AUTOTUNE).batch(BATCH).prefetch())


@workload.contestant("torchdata", "peer")
def torchdata(trial: Trial):
    from torchdata import nodes

    trial.start()
    # Handing each thread a whole batch beats mapping single records, with or without `prebatch`.
    source = nodes.IterableWrapper(record_batches(FILES.files(trial.size)))
    trial.consume(nodes.Loader(nodes.ParallelMapper(source, decode_batch, CORES, in_order=False)))


# TensorFlow's default IDCT is a faster one than Pillow's, and gives slightly darker pixels.
@workload.contestant("tf.data", "reference", tolerance=0.01)
def tf_data(trial: Trial, partial_decode: bool = False):
    tf = peers.tensorflow()
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def decode(record):
        example = tf.io.parse_single_example(record, features)
        if partial_decode:
            corner = (tf.io.extract_jpeg_shape(example["image"]) - CROP) // 2
            window = [corner[0], corner[1], CROP, CROP]
            return tf.io.decode_and_crop_jpeg(example["image"], window, 3), example["label"]
        image = tf.io.decode_jpeg(example["image"], 3)
        corner = (tf.shape(image) - CROP) // 2
        return tf.slice(image, [corner[0], corner[1], 0], [CROP, CROP, 3]), example["label"]

    trial.start()
    # One call for each core is a little faster than AUTOTUNE; parallel reads add nothing.
    images = tf.data.TFRecordDataset(FILES.files(trial.size)).map(decode, CORES)
    trial.consume(images.batch(BATCH).prefetch(2).as_numpy_iterator())


@workload.contestant("DataLoader", "peer")
def dataloader(trial: Trial):
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Photos(IterableDataset):
        def __iter__(self):
            files = FILES.files(trial.size)[get_worker_info().id :: CORES]
            return map(decode, tfrecords.read(files))

    trial.start()
    # The default collation writes into shared memory, where numpy batches would be pickled.
    trial.consume(DataLoader(Photos(), BATCH, num_workers=CORES, multiprocessing_context="fork"))


@workload.contestant("SPDL", "peer")
def spdl(trial: Trial):
    from spdl.pipeline import PipelineBuilder

    trial.start()
    # A task for each batch is 1.4x as fast as one for each record. SPDL's own decoder needs FFmpeg.
    source = PipelineBuilder().add_source(record_batches(FILES.files(trial.size)))
    trial.consume(peers.spdl_batches(source.pipe(decode_batch, concurrency=CORES), threads=CORES))


workload.contestant("no engine", "reference")(partial(on_threads, load=decode))


@workload.contestant("one core", "reference", share=0.5)
def one_core(trial: Trial):
    trial.start()
    trial.consume(map(decode_batch, record_batches(FILES.files(trial.size))))


@workload.contestant("tf.data partial decode", "reference", tolerance=0.01)
def tf_data_partial_decode(trial: Trial):
    tf_data(trial, partial_decode=True)
