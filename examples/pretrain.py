"""Pretrain a tiny language model: stop on four ranks, resume on two, and get the same batches.

Two corpora are shuffled, mixed, tokenized and packed. The text is from the Python that runs this:
the help topics as prose, and some modules as code.

Needs torch and transformers. The ranks talk through gloo, on loopback. GPT-2's tokenizer comes
from the model hub, unless --tokenizer names another, or a folder.
"""

import argparse
import dataclasses
import inspect
import json
import os
import sys
import tempfile
import zlib
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np
import torch
import torch._dynamo  # each rank's optimizer would spend seconds on importing this
from torch import distributed, nn
from torch.multiprocessing.spawn import start_processes
from transformers import AutoTokenizer, PreTrainedTokenizerBase

import aiodata as ad

WEIGHTS = {"prose": 0.75, "code": 0.25}
PARTITIONS = 8  # fixed for the whole run: any number of ranks that divides it may resume
GLOBAL_BATCH, ROW_LENGTH, WIDTH = 8, 64, 32
STOP_AT_STEP, STEPS = 8, 16


def write_corpora(folder: Path) -> None:
    code = map(inspect.getsource, (argparse, dataclasses, inspect, tempfile))
    for corpus, texts in {"prose": topics.values(), "code": code}.items():
        with open(folder / f"{corpus}.jsonl", "w") as file:
            for paragraph in "\n\n".join(texts).split("\n\n"):
                print(json.dumps({"text": paragraph}), file=file)


def token_batches(folder: Path, tokenizer: PreTrainedTokenizerBase, world_size: int, rank: int):
    def documents(corpus: str):
        records = ad.IndexedFiles(folder / f"{corpus}.jsonl", index_dir=folder / "indexes")
        return ad.Dataset.from_indexable(records, shuffle=True, seed=0).repeat()

    def tokenize(document: dict[str, str]):
        tokens = tokenizer.encode(document["text"], add_special_tokens=False, verbose=False)
        return np.array([*tokens, tokenizer.eos_token_id])

    corpora = [documents(corpus) for corpus in WEIGHTS]
    return (
        ad.Dataset.sample_from_datasets(corpora, list(WEIGHTS.values()), seed=0)
        .filter(lambda document: len(document["text"]) > 20)
        .map(tokenize)
        .pack(ROW_LENGTH)
        .data_parallel(world_size, rank, num_partitions=PARTITIONS)
        .batch(GLOBAL_BATCH // world_size)
        .prefetch(on="thread")
    )


class Model(nn.Module):
    """One transformer layer. A token sees and predicts only tokens of its own document."""

    def __init__(self, vocabulary: int) -> None:
        super().__init__()
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(ROW_LENGTH, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, input_ids, segment_ids, positions):
        visible = (segment_ids[:, :, None] == segment_ids[:, None, :]).tril()
        hidden = self.layer(self.tokens(input_ids) + self.positions(positions), ~visible)
        goes_on = positions[:, 1:] > 0
        logits, targets = self.head(hidden[:, :-1][goes_on]), input_ids[:, 1:][goes_on]
        # A fixed divisor gives the same mean over all ranks, however many there are.
        return nn.functional.cross_entropy(logits, targets, reduction="sum") / goes_on.numel()


def gathered(value) -> list:
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values


def train(rank: int, world_size: int, folder: Path, tokenizer, last_step: int) -> None:
    """Go on from the checkpoint if there is one, and save one after `last_step`."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    rendezvous = (folder / f"rendezvous-{last_step}").as_uri()
    distributed.init_process_group("gloo", rendezvous, rank=rank, world_size=world_size)
    model = nn.parallel.DistributedDataParallel(Model(len(tokenizer)))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    checkpoint, checksums, state = folder / "checkpoint.pt", [], None
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        checksums, state = saved["checksums"], saved["data"]

    with token_batches(folder, tokenizer, world_size, rank).open(state=state) as stream:
        for step in range(len(checksums) + 1, last_step + 1):
            batch = next(stream)
            optimizer.zero_grad()
            loss = model(**{key: torch.from_numpy(rows) for key, rows in batch.items()})
            loss.backward()
            optimizer.step()
            checksums.append(checksum(gathered(batch)))
            mean_loss = np.mean(gathered(loss.item()))
            if rank == 0:
                print(f"step {step} on {world_size} ranks: loss {mean_loss:.3f}", flush=True)
        state = ad.merge_states(gathered(stream.state()))

    if rank == 0:
        weights = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        torch.save({**weights, "checksums": checksums, "data": state}, checkpoint)
    distributed.destroy_process_group()


def checksum(batches: list[dict]) -> int:
    """Of the global batch that the ranks' batches make up."""
    rows = [np.concatenate([batch[key] for batch in batches]) for key in batches[0]]
    return zlib.crc32(np.stack(rows).tobytes())


def main(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    write_corpora(folder)
    for world_size, last_step in ((4, STOP_AT_STEP), (2, STEPS)):
        # With a fork, no rank spends seconds on imports. No pipeline has run in this process yet.
        arguments = (world_size, folder, tokenizer, last_step)
        start_processes(train, arguments, world_size, start_method="fork")

    trained_on = torch.load(folder / "checkpoint.pt", weights_only=True)["checksums"]
    unbroken = token_batches(folder, tokenizer, world_size=1, rank=0).take(STEPS)
    assert trained_on == [checksum([batch]) for batch in unbroken]
    print(f"all {STEPS} global batches equal those of an unbroken run on one rank")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name or a folder")
    name = parser.parse_args().tokenizer
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), AutoTokenizer.from_pretrained(name))
