"""The input pipeline of TensorFlow's image benchmarks: JPEGs in TFRecords, one batch per device.

The photographs come with scikit-learn, under CC BY 2.0: china.jpg by danielbuechele
(flickr.com/photos/danielbuechele/6061409035) and flower.jpg from
flickr.com/photos/vultilion/6056698931. Needs scikit-learn and Pillow.
"""

import argparse
import asyncio
import io
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image

import aiodata as ad
from aiodata.image import random_resized_crop

PHOTOS = ["china.jpg", "flower.jpg"]
RECORDS, SHARDS = 200, 10
STORED_SIZE, INPUT_SIZE = 256, 224
BATCH_SIZE, NUM_DEVICES, STEPS = 16, 2, 10
FEATURES = {
    "image/encoded": ad.FixedLenFeature([], bytes),
    "image/class/label": ad.FixedLenFeature([], np.int64),
}


def random_crop(pixels, size, rng):
    top, left = rng.integers(0, np.subtract(pixels.shape[:2], size) + 1)
    return pixels[top : top + size, left : left + size]


async def write_shards(path):
    """Store random parts of the photographs, each labelled with the one it is from."""
    photos = [load_sample_image(name) for name in PHOTOS]

    def encode(_, rng):
        label, jpeg = rng.integers(len(photos)), io.BytesIO()
        Image.fromarray(random_crop(photos[label], STORED_SIZE, rng)).save(jpeg, "JPEG")
        return ad.encode_example({"image/encoded": jpeg.getvalue(), "image/class/label": label})

    records = ad.Dataset.range(RECORDS).random_map(encode, seed=0, num_parallel_calls=ad.AUTOTUNE)
    await records.write_tfrecord(path, num_shards=SHARDS)


def preprocess(record, rng):
    """Only the blocks of the JPEG under the crop are decoded."""
    example = ad.parse_single_example(record, FEATURES)
    pixels = random_resized_crop(example["image/encoded"], rng, INPUT_SIZE, flip=True)
    return pixels, example["image/class/label"]


def input_pipeline(pattern, *, one_record=False, cache=False, sloppy=False):
    files = ad.Dataset.list_files(pattern, seed=0)
    records = files.parallel_interleave(ad.read_tfrecord, cycle_length=10, sloppy=sloppy)
    if one_record:
        records = records.take(1)
    if one_record or cache:
        records = records.cache()
    return (
        records.shuffle(10_000, seed=0)
        .repeat()
        .random_map(preprocess, seed=0, num_parallel_calls=ad.AUTOTUNE)
        .batch(BATCH_SIZE)  # still uint8: normalise on the device, and a quarter as much is copied
        .prefetch(NUM_DEVICES)
    )


async def main(folder, options):
    await write_shards(folder / "train")
    print(f"wrote {RECORDS} JPEGs to {SHARDS} shards")

    counts, colours = np.zeros(len(PHOTOS), int), np.zeros((len(PHOTOS), 3))
    async with input_pipeline(folder / "train-*", **options).open() as stream:
        given = ""
        for _ in range(STEPS):
            for images, labels in [await anext(stream) for _ in range(NUM_DEVICES)]:
                given = f"{images.dtype}{images.shape}"
                np.add.at(counts, labels, 1)
                np.add.at(colours, labels, images[:, ::8, ::8].mean(axis=(1, 2)))
        print(f"{STEPS} steps on {NUM_DEVICES} devices, each given {given}")
        for name, count, colour in zip(PHOTOS, counts, colours, strict=True):
            if count:
                print(f"{name}: {count} images, mean RGB {(colour / count).astype(int).tolist()}")
        print(stream.stats())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--one-record", action="store_true", help="repeat the first record")
    source.add_argument("--cache", action="store_true", help="read the files only once")
    parser.add_argument("--sloppy", action="store_true", help="let ready files go first")
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary), vars(parser.parse_args())))
