"""Classify every image of a Parquet table, in a job that may be killed at any moment.

    python examples/batch_inference.py job/

Kill it and run it again: it goes on after its last file, and `job/predictions` ends up with each
image exactly once. Once it has finished, it only reports, and an edited `predict` is refused.

The first run also makes the table and the model, from scikit-learn's copy of "Optical Recognition
of Handwritten Digits" (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository). Needs
scikit-learn and pyarrow.
"""

import argparse
import asyncio
import os
from functools import partial
from pathlib import Path

import numpy as np

import aiodata as ad

WORKERS = 2
BATCH_SIZE = 256


def prepare(folder, count):
    """Save the mean image of each digit as the model, and `count` noisy images to classify."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    from sklearn.datasets import load_digits

    images, labels = map(np.asarray, load_digits(return_X_y=True))
    rng = np.random.default_rng(0)
    chosen = rng.integers(len(labels), size=count)
    noisy = (images[chosen] + rng.normal(size=(count, 64))).astype(np.float32)
    pixels = pa.FixedSizeListArray.from_arrays(noisy.ravel(), 64)
    table = pa.table({"id": np.arange(count), "pixels": pixels, "label": labels[chosen]})
    folder.mkdir(parents=True, exist_ok=True)
    np.save(folder / "model.npy", [images[labels == digit].mean(axis=0) for digit in range(10)])
    pq.write_table(table, folder / "images.tmp", row_group_size=10_000)
    os.replace(folder / "images.tmp", folder / "images.parquet")


def load_model(path, worker):
    print(f"worker {worker} loads the model\n", end="", flush=True)
    return np.load(path)


def predict(means, batch):
    distances = np.linalg.norm(batch["pixels"][:, None] - means, axis=2)
    return {"id": batch["id"], "label": batch["label"], "predicted": distances.argmin(axis=1)}


async def main(folder, count):
    if not (folder / "images.parquet").exists():
        prepare(folder, count)
    predictions = (
        ad.read_parquet(folder / "images.parquet")
        .batch(BATCH_SIZE)
        .map(predict, WORKERS, executor="process", setup=partial(load_model, folder / "model.npy"))
        .unbatch()
    )
    sink = ad.FileSink(folder / "predictions", "parquet", rows_per_file=10_000)
    paths = await predictions.write(sink)

    rows = right = 0
    async for batch in ad.read_parquet(paths).batch(10_000):
        rows += len(batch["id"])
        right += int((batch["predicted"] == batch["label"]).sum())
    print(f"{rows:,} predictions in {len(paths)} files, {right / rows:.1%} of them right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, default=500_000, help="how many the first run makes")
    options = parser.parse_args()
    asyncio.run(main(options.folder, options.images))
