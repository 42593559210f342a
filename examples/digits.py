"""Train on handwritten digits from sharded TFRecords, with a stop and a restore on the way.

The digits are scikit-learn's copy of "Optical Recognition of Handwritten Digits" (E. Alpaydin and
C. Kaynak, UCI Machine Learning Repository). Needs scikit-learn.
"""

import asyncio
import hashlib
import json
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import aiodata as ad

SHARDS = 8
HELD_OUT = 360
EPOCHS = 30
BATCH_SIZE = 32
STOP_AT_STEP = 500
FEATURES = {
    "image": ad.FixedLenFeature([64], np.int64),
    "label": ad.FixedLenFeature([], np.int64),
}


async def write_digits(folder):
    digits: Any = load_digits()
    columns = {"image": digits.data.astype(np.int64), "label": digits.target}
    records = (
        ad.Dataset.from_tensor_slices(columns)
        .shuffle(len(digits.target), seed=0, reshuffle_each_iteration=False)
        .map(ad.encode_example)
    )
    await records.take(HELD_OUT).write_tfrecord(folder / "test.tfrecord")
    await records.skip(HELD_OUT).write_tfrecord(folder / "train.tfrecord", num_shards=SHARDS)
    return len(records) - HELD_OUT


def decode(record):
    example = ad.parse_single_example(record, FEATURES)
    return example["image"].astype(np.float32) / 16, example["label"]


def training_batches(folder):
    return (
        ad.Dataset.list_files(folder / f"train.tfrecord@{SHARDS}", seed=0)
        .interleave(ad.read_tfrecord, cycle_length=4, num_parallel_calls=ad.AUTOTUNE)
        .shuffle(512, seed=0)
        .repeat(EPOCHS)
        .map_and_batch(decode, BATCH_SIZE, num_parallel_calls=ad.AUTOTUNE)
        .prefetch()
    )


class Model:
    """One hidden layer, trained by gradient descent on the cross-entropy."""

    def __init__(self, hidden=64):
        rng = np.random.default_rng(0)
        self.w1, self.b1 = rng.normal(0, 0.2, (64, hidden)), np.zeros(hidden)
        self.w2, self.b2 = rng.normal(0, 0.2, (hidden, 10)), np.zeros(10)

    def forward(self, images):
        hidden = np.maximum(images @ self.w1 + self.b1, 0)
        return hidden, hidden @ self.w2 + self.b2

    def step(self, images, labels, rate=0.2):
        hidden, logits = self.forward(images)
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        error = (odds / odds.sum(axis=1, keepdims=True) - np.eye(10)[labels]) / len(labels)
        hidden_error = (error @ self.w2.T) * (hidden > 0)
        self.w2 -= rate * hidden.T @ error
        self.b2 -= rate * error.sum(axis=0)
        self.w1 -= rate * images.T @ hidden_error
        self.b1 -= rate * hidden_error.sum(axis=0)

    def accuracy(self, images, labels):
        return np.mean(self.forward(images)[1].argmax(axis=1) == labels)


def digest(images, labels):
    return hashlib.sha256(images.tobytes() + labels.tobytes()).digest()


async def train(model, batches, checkpoint, steps=None):
    """Go on from the checkpoint, if there is one, and save it. Return each batch's digest."""
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else None
    seen = []
    async with batches.open(state=state) as stream:
        async for images, labels in stream:
            await asyncio.to_thread(model.step, images, labels)
            seen.append(digest(images, labels))
            if len(seen) == steps:
                break
        checkpoint.write_text(json.dumps(stream.state()))
    return seen


async def main(folder):
    count = await write_digits(folder)
    print(f"wrote {count} training digits to {SHARDS} TFRecord shards, and held out {HELD_OUT}")

    model, checkpoint = Model(), folder / "state.json"
    started = time.perf_counter()
    before = await train(model, training_batches(folder), checkpoint, STOP_AT_STEP)
    epoch, offset = divmod(STOP_AT_STEP * BATCH_SIZE, count)
    print(f"stopped at step {len(before)}, {offset} digits into epoch {epoch + 1} of {EPOCHS}")
    after = await train(model, training_batches(folder), checkpoint)
    seconds = time.perf_counter() - started
    print(f"restored from {checkpoint.stat().st_size} bytes of JSON, for {len(after)} more steps")

    unbroken = await training_batches(folder).map(digest).to_list()
    if before + after != unbroken:
        sys.exit("the batches differ from an unbroken run's")
    print(f"all {len(unbroken)} batches equal an unbroken run's")

    held_out = ad.read_tfrecord(folder / "test.tfrecord").map(decode).batch(HELD_OUT)
    print(f"held-out accuracy: {model.accuracy(*await held_out.get_single_element()):.1%}")
    print(f"examples per second, training included: {EPOCHS * count / seconds:,.0f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
