"""The size of a state and the time of a restore, with 1,024 partitions of `data_parallel`.

Run it as `python -m benchmarks.partitions`. One process plays the ranks, one after another.
"""

import json
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import aiodata as ad

PARTITIONS = 1024
DOCUMENTS = 20_000  # in each of two corpora


def batches(folder, world_size, rank):
    corpora = [
        ad.read_jsonl(path).shuffle(16, seed=0).repeat() for path in sorted(folder.iterdir())
    ]
    rows = ad.Dataset.sample_from_datasets(corpora, [0.7, 0.3], seed=0).pack(256)
    rows = rows.data_parallel(world_size, rank, num_partitions=PARTITIONS)
    return rows.batch(PARTITIONS // world_size)


@contextmanager
def timed(label):
    wall, cpu = time.perf_counter(), time.process_time()
    yield
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    print(f"{label}: {wall * 1e3:.0f} ms, {cpu * 1e3:.0f} ms of CPU")


def main(folder):
    for name in "web", "code":
        lines = (json.dumps([n % 1000] * (20 + n % 90)) for n in range(DOCUMENTS))
        (folder / f"{name}.jsonl").write_text("\n".join(lines))
    states = []
    for rank in range(16):
        with batches(folder, 16, rank).open(epoch=0) as stream:
            next(stream), next(stream)
            states.append(stream.state())
    with timed("merging the states of 16 ranks"):
        merged = ad.merge_states(states)
    print(f"the merged state: {len(json.dumps(merged)) / 1e3:.0f} kB")
    for world_size in 128, 8:
        with timed(f"to the first batch on one rank of {world_size}"):
            next(stream := batches(folder, world_size, 0).open(state=merged))
        stream.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
