"""The usual ImageNet augmentation, where each loader may use its best recipe."""

import math
import random
from functools import partial

import numpy as np

from benchmarks import peers
from benchmarks.fixtures import photos, tfrecords
from benchmarks.fixtures.photos import CROP, collate
from benchmarks.targets import Target
from benchmarks.trial import CORES, Job, Trial
from benchmarks.workload import Workload
from benchmarks.workloads.images import BATCH, on_threads, record_batches

FILES = photos.TFRECORD
SCALE, RATIO = (0.08, 1), (3 / 4, 4 / 3)
JOB = Job(size=3_200, step=FILES.length, digest=photos.digest, checksum=FILES.checksum)
PEERS = ["torchdata", "tf.data", "DataLoader", "SPDL"]

workload = Workload(
    "The JPEGs of `images`: parse, random resized crop to 224, flip, batch 64, with no "
    "antialiasing. `aiodata` makes one call for each image, and `no engine` calls its function "
    "from a bare pool of threads. tf.data decodes only the crop, and the other peers use OpenCV.",
    [Target("aiodata", PEERS, at_least=1.3, probe="no engine")],
    jobs=[JOB],
    files=[FILES],
)
# The checksum is the brightness of central crops, and random ones are about 6% darker.
contestant = partial(workload.contestant, tolerance=0.1)


def with_aiodata():
    import aiodata as ad
    from aiodata.image import random_resized_crop

    wanted = {"image": ad.FixedLenFeature([], bytes), "label": ad.FixedLenFeature([], np.int64)}

    def augment(record: bytes, rng: np.random.Generator):
        example = ad.parse_single_example(record, wanted)
        pixels = random_resized_crop(example["image"], rng, CROP, flip=True, antialias=False)
        return pixels, example["label"]

    return augment


@contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    augment = with_aiodata()
    trial.start()
    images = ad.read_tfrecord(FILES.files(trial.size)).random_map(augment, 0, ad.AUTOTUNE)
    await trial.aconsume(images.batch(BATCH).prefetch())


@contestant("no engine", "reference")
def no_engine(trial: Trial):
    on_threads(trial, partial(with_aiodata(), rng=np.random.default_rng(0)))


def random_box(height: int, width: int) -> tuple[slice, slice]:
    for _ in range(10):
        area = height * width * random.uniform(*SCALE)
        aspect = math.exp(random.uniform(*map(math.log, RATIO)))
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if rows <= height and columns <= width:
            top, left = random.randint(0, height - rows), random.randint(0, width - columns)
            return slice(top, top + rows), slice(left, left + columns)
    return slice(None), slice(None)


def with_opencv():
    import cv2

    cv2.setNumThreads(0)  # the loader already uses every core

    def augment(record: bytes) -> tuple[np.ndarray, int]:
        feature = tfrecords.Example.FromString(record).features.feature
        jpeg = np.frombuffer(feature["image"].bytes_list.value[0], np.uint8)
        whole = cv2.imdecode(jpeg, cv2.IMREAD_COLOR_RGB)
        pixels = cv2.resize(whole[random_box(*whole.shape[:2])], (CROP, CROP))
        pixels = cv2.flip(pixels, 1) if random.random() < 0.5 else pixels
        return pixels, feature["label"].int64_list.value[0]

    return augment


def batches_with_opencv():
    augment = with_opencv()
    return lambda records: collate([augment(record) for record in records])


@contestant("torchdata", "peer")
def torchdata(trial: Trial):
    from torchdata import nodes

    augment = batches_with_opencv()
    trial.start()
    source = nodes.IterableWrapper(record_batches(FILES.files(trial.size)))
    trial.consume(nodes.Loader(nodes.ParallelMapper(source, augment, CORES, in_order=False)))


@contestant("SPDL", "peer")
def spdl(trial: Trial):
    from spdl.pipeline import PipelineBuilder

    augment = batches_with_opencv()
    trial.start()
    source = PipelineBuilder().add_source(record_batches(FILES.files(trial.size)))
    trial.consume(peers.spdl_batches(source.pipe(augment, concurrency=CORES), threads=CORES))


@contestant("DataLoader", "peer")
def dataloader(trial: Trial):
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    augment = with_opencv()

    class Photos(IterableDataset):
        def __iter__(self):
            files = FILES.files(trial.size)[get_worker_info().id :: CORES]
            return map(augment, tfrecords.read(files))

    trial.start()
    trial.consume(DataLoader(Photos(), BATCH, num_workers=CORES, multiprocessing_context="fork"))


@contestant("tf.data", "peer", share=0.5)
def tf_data(trial: Trial):
    tf = peers.tensorflow()
    features = {
        "image": tf.io.FixedLenFeature([], tf.string),
        "label": tf.io.FixedLenFeature([], tf.int64),
    }

    def augment(record):
        example = tf.io.parse_single_example(record, features)
        corner, size, _ = tf.image.sample_distorted_bounding_box(
            tf.io.extract_jpeg_shape(example["image"]),
            tf.zeros([0, 0, 4]),
            min_object_covered=0,
            aspect_ratio_range=RATIO,
            area_range=SCALE,
            max_attempts=10,
            use_image_if_no_bounding_boxes=True,
        )
        window = tf.concat([corner[:2], size[:2]], 0)
        pixels = tf.image.resize(
            tf.io.decode_and_crop_jpeg(example["image"], window, 3), [CROP] * 2
        )
        return tf.image.random_flip_left_right(tf.cast(pixels, tf.uint8)), example["label"]

    trial.start()
    images = tf.data.TFRecordDataset(FILES.files(trial.size)).map(augment, CORES)
    trial.consume(images.batch(BATCH).prefetch(2).as_numpy_iterator())
