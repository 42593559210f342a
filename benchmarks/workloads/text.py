"""The input of a language model, from files of text to packed batches."""

import os
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.fixtures import corpus
from benchmarks.fixtures.corpus import BATCH, LENGTH, tokenize
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

FILES = corpus.JSONL
PARTITIONS = 8
GROUP = 1_000  # documents for one call of the tokenizer, as the peers have
JOB = Job(size=16_000, step=FILES.length, digest=corpus.digest, checksum=FILES.checksum)

workload = Workload(
    "JSONL, GPT-2's tokenizer, rows of 2,048 with positions, and batches of 8. aiodata and Zephon "
    "run 8 partitions on one rank, so that they can resume on another number of ranks. All call "
    "the same tokenizer, which is loaded off the clock.",
    [
        Target("aiodata", ["Zephon", "Grain", "datasets"], at_least=1),
        Target("aiodata", ["aiodata unpartitioned"], at_least=0.85),
    ],
    jobs=[JOB],
    files=[FILES],
    unit="documents/s",
)


def tokenize_records(records: list[dict]) -> list[np.ndarray]:
    return tokenize([record["text"] for record in records])


def padded_rows(documents: list[np.ndarray]) -> dict[str, np.ndarray]:
    """The usual recipe where there is no packing, but padded where that drops tokens."""
    sizes = list(map(len, documents))
    padding = [np.zeros(-sum(sizes) % LENGTH, np.int32)]
    tokens = np.concatenate(documents + padding)
    positions = np.concatenate([*map(np.arange, sizes), *padding])
    return {"input_ids": tokens.reshape(-1, LENGTH), "positions": positions.reshape(-1, LENGTH)}


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, partitions: int = PARTITIONS):
    import aiodata as ad

    corpus.tokenizer()
    trial.start()
    groups = ad.read_jsonl(FILES.files(trial.size)).batch(GROUP, collate=list)
    rows = groups.map(tokenize_records, 1).unbatch().pack(LENGTH)
    if partitions:
        rows = rows.data_parallel(1, 0, num_partitions=partitions)
    await trial.aconsume(rows.batch(BATCH))


workload.contestant("aiodata unpartitioned", "aiodata")(partial(aiodata, partitions=0))


@workload.contestant("plain loop", "reference")
def plain_loop(trial: Trial):
    """No engine and no partitions: a thread tokenizes a file while the one before is packed."""
    from concurrent.futures import ThreadPoolExecutor

    import jiter

    def read(path: str) -> list[np.ndarray]:
        with open(path, "rb") as lines:
            return tokenize_records(list(map(jiter.from_json, lines)))

    corpus.tokenizer()
    trial.start()
    with ThreadPoolExecutor(1) as pool:
        for documents in pool.map(read, FILES.files(trial.size)):
            rows = padded_rows(documents)
            for start in range(0, len(rows["input_ids"]), BATCH):
                trial.add({key: column[start : start + BATCH] for key, column in rows.items()})


@workload.contestant("Zephon", "peer", share=0.5)
def zephon(trial: Trial):
    from tempfile import TemporaryDirectory

    from zephon import Pipeline
    from zephon.build_index import build_index
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    def tokenize_samples(samples: list) -> list:
        tokens = tokenize_records([sample.payload for sample in samples])
        for sample, ids in zip(samples, tokens, strict=True):
            sample.payload = {"input_ids": ids}
        return samples

    with TemporaryDirectory() as folder:  # it reads a whole folder, best with an index
        for number, path in enumerate(FILES.files(trial.size)):
            Path(folder, f"{number:04}.jsonl").symlink_to(path)
        build_index("jsonl", folder, progress=False)
        corpus.tokenizer()
        trial.start()
        source = StaticMixtureWorkSource(
            [Dataset.from_path("corpus", folder)],
            {"corpus": 1},
            chunk_size=FILES.length,
            shuffle_shards=False,
        )
        pipeline = (
            Pipeline(source)
            .fetch(parallelism=1, max_batch=FILES.length)
            .add_op(
                "tokenize",
                process_many=tokenize_samples,
                preserves_cursor_order=True,
                parallelism=1,
            )
            # With a cap on a row's documents, it pads the last row and does not drop it.
            .pack_flat(LENGTH, algorithm="wrap", max_sequences_per_bin=LENGTH, pad_token_id=0)
            .batch(BATCH, drop_last=False)
            .options(canonical_replicas=PARTITIONS, auto_validation="off")
            # Its threads hand over one sample at a time, so it is over twice as fast without them.
            .options(runner="inline", prefetch_batches=0, default_stage_prefetch=0)
        )
        for batch in pipeline:
            rows = [record.payload for record in batch.records]
            trial.add({key: np.stack([row[key] for row in rows]) for key in rows[0]})


@workload.contestant("Grain", "peer", share=0.5)
def grain(trial: Trial):
    import grain
    import orjson

    class Documents(grain.experimental.FlatMapTransform):
        max_fan_out = FILES.length

        def flat_map(self, tokens: list[np.ndarray]) -> list[dict]:
            return [{"input_ids": ids} for ids in tokens]

    def read(path: str) -> list[np.ndarray]:
        with open(path, "rb") as lines:
            return tokenize_records(list(map(orjson.loads, lines)))

    corpus.tokenizer()
    trial.start()
    # Grain has no JSONL source. Whole files at a time give the tokenizer its largest batches.
    files = grain.MapDataset.source(FILES.files(trial.size)).map(read)
    ahead = files.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=2))
    documents = grain.experimental.FlatMapIterDataset(ahead, Documents())
    lengths = {"input_ids": LENGTH}
    rows = grain.experimental.ConcatThenSplitIterDataset(documents, length_struct=lengths)
    trial.consume(rows.batch(BATCH))


@workload.contestant("datasets", "peer")
def datasets(trial: Trial):
    os.environ["HF_HUB_OFFLINE"] = "1"  # or it reports each use of its JSON reader
    import datasets

    def packed(group) -> dict[str, np.ndarray]:
        return padded_rows(tokenize(group["text"]))

    files = FILES.files(trial.size)
    load = partial(datasets.load_dataset, "json", data_files=files, split="train", streaming=True)
    load()  # which reads nothing, but imports over a hundred modules the first time
    corpus.tokenizer()
    trial.start()
    rows = load().map(packed, batched=True, batch_size=FILES.length, remove_columns="text")
    for batch in rows.iter(BATCH):
        trial.add({key: np.stack(column) for key, column in batch.items()})
