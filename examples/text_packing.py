"""Batches for a language model: mix sources by weight, and pack their tokens into full rows.

The text is from the Python that runs this: the help topics as prose, and some modules as code.
"""

import argparse
import asyncio
import dataclasses
import gzip
import inspect
import json
import tempfile
from collections import Counter
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import aiodata as ad

WEIGHTS = {"prose": 0.75, "code": 0.25}
STARTS = {"prose": 256, "code": 257}  # each byte is a token, and one of these starts a document
ROW_LENGTH, BATCH_SIZE, STEPS = 512, 8, 200


def write_corpus(folder):
    code = map(inspect.getsource, (argparse, dataclasses, gzip, inspect, tempfile))
    for source, texts in {"prose": topics.values(), "code": code}.items():
        with gzip.open(folder / f"{source}.jsonl.gz", "wt", encoding="utf-8") as file:
            for paragraph in filter(str.strip, "\n\n".join(texts).split("\n\n")):
                print(json.dumps({"source": source, "text": paragraph}), file=file)


def tokenize(document):
    return np.array([STARTS[document["source"]], *document["text"].encode()], np.int32)


def pack(left_over, tokens):
    """Give the rows that are now full, and carry the rest over. A state saves that rest."""
    tokens = np.concatenate([left_over, tokens])
    full = len(tokens) // ROW_LENGTH * ROW_LENGTH
    return tokens[full:], tokens[:full].reshape(-1, ROW_LENGTH)


def token_batches(folder):
    sources = [
        ad.read_jsonl(folder / f"{source}.jsonl.gz").shuffle(1000, seed=0).repeat()
        for source in WEIGHTS
    ]
    return (
        ad.Dataset.sample_from_datasets(sources, list(WEIGHTS.values()), seed=0)
        .map(tokenize)
        .scan(np.empty(0, np.int32), pack)
        .unbatch()
        .batch(BATCH_SIZE, drop_remainder=True)
        .prefetch()
    )


async def main(folder):
    write_corpus(folder)
    documents = Counter()
    async with token_batches(folder).open() as stream:
        for _ in range(STEPS):
            batch = await anext(stream)
            documents.update({name: int((batch == start).sum()) for name, start in STARTS.items()})
        state = json.dumps(stream.state())
        following = await anext(stream)

    print(f"{STEPS} batches of shape {batch.shape}, with no padding")
    for source, weight in WEIGHTS.items():
        share = documents[source] / documents.total()
        print(f"{source}: {share:.1%} of the documents, for a weight of {weight:.0%}")

    async with token_batches(folder).open(state=json.loads(state)) as stream:
        same = np.array_equal(await anext(stream), following)
    print(f"a restore goes on with {'the same' if same else 'another'} batch")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
