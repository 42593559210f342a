"""How well a reader's `shuffle` and a buffer mix a corpus that is sorted by label.

Run it as `python -m benchmarks.mixing`. It prints how many labels a batch has, and how far their
shares are from the corpus's (the total variation distance), as means over one epoch.
"""

import tempfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import aiodata as ad

ROWS, LABELS, FILES, ROW_GROUP = 1_000_000, 100, 10, 1000
BATCH = 256
BUFFERS = 10_000, 100_000


def report(name, batches):
    counts = np.array([np.bincount(batch, minlength=LABELS) for batch in batches])
    distance = np.abs(counts / BATCH - 1 / LABELS).sum(axis=1).mean() / 2
    print(f"{name:45} {(counts > 0).sum(axis=1).mean():5.1f} labels, distance {distance:.2f}")


def batches(rows):
    return (batch["label"] for batch in rows.batch(BATCH, drop_remainder=True))


def main():
    rng, labels = np.random.default_rng(0), np.arange(ROWS) * LABELS // ROWS
    report("a true global shuffle", rng.permutation(labels)[ROWS % BATCH :].reshape(-1, BATCH))
    with tempfile.TemporaryDirectory() as folder:
        for number, part in enumerate(np.split(labels, FILES)):
            table = pa.table({"label": part, "x": rng.random(len(part))})
            pq.write_table(table, f"{folder}/{number}.parquet", row_group_size=ROW_GROUP)
        by_file = ad.read_parquet(ad.Dataset.list_files(folder, seed=0))
        by_block = ad.read_parquet(folder, shuffle=True, seed=0)
        report("shuffle=True alone", batches(by_block))
        for size in BUFFERS:
            for name, rows in ("shuffled files", by_file), ("shuffle=True", by_block):
                report(f"{name}, and a buffer of {size:,}", batches(rows.shuffle(size, seed=0)))


if __name__ == "__main__":
    main()
