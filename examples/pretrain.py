"""Pretrain a tiny language model: stop on four ranks, resume on two, and get the same batches.

Two corpora are tokenized once into token files, whose rows are then shuffled and mixed. The text
is from the Python that runs this: the help topics as prose, and some modules as code.

Needs torch and transformers. The ranks talk through gloo, on loopback. GPT-2's tokenizer comes
from the model hub, unless --tokenizer names another, or a folder.
"""

import argparse
import asyncio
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


async def tokenize_once(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    """After a kill it goes on from the last file, and once it has finished it does nothing."""

    def tokenize(texts: list[str]) -> list[np.ndarray]:
        encoded = tokenizer(texts, add_special_tokens=False, verbose=False)["input_ids"]
        return [np.array([*tokens, tokenizer.eos_token_id], np.int32) for tokens in encoded]

    for corpus in WEIGHTS:
        texts = ad.read_jsonl(folder / f"{corpus}.jsonl").map(lambda document: document["text"])
        groups = texts.filter(lambda text: len(text) > 20).batch(1000, collate=list)
        await groups.map(tokenize, 1).unbatch().write(ad.FileSink(folder / corpus, "npy"))


def token_batches(folder: Path, world_size: int, rank: int):
    def rows(corpus: str):
        tokens = ad.TokenFiles(folder / corpus, ROW_LENGTH)
        return ad.Dataset.from_indexable(tokens, shuffle=True, seed=0).repeat()

    return (
        ad.Dataset.sample_from_datasets({name: rows(name) for name in WEIGHTS}, WEIGHTS, seed=0)
        .data_parallel(world_size, rank, num_partitions=PARTITIONS)
        .batch(GLOBAL_BATCH // world_size)
        .prefetch(on="thread")
    )


class Model(nn.Module):
    """One transformer layer. A token sees and predicts only tokens of its own document."""

    def __init__(self, vocabulary: int, end_of_text: int) -> None:
        super().__init__()
        self.end_of_text = end_of_text
        self.tokens = nn.Embedding(vocabulary, WIDTH)
        self.positions = nn.Embedding(ROW_LENGTH - 1, WIDTH)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 1, 4 * WIDTH, dropout=0, batch_first=True)
        self.head = nn.Linear(WIDTH, vocabulary)

    def forward(self, input_ids):
        inputs, targets = input_ids[:, :-1], input_ids[:, 1:]
        goes_on = inputs != self.end_of_text
        documents = (~goes_on).cumsum(1) - (~goes_on).long()
        visible = (documents[:, :, None] == documents[:, None, :]).tril()
        hidden = self.layer(self.tokens(inputs) + self.positions.weight, ~visible)
        logits = self.head(hidden[goes_on])
        loss = nn.functional.cross_entropy(logits, targets[goes_on], reduction="sum")
        # A fixed divisor gives the same mean over all ranks, however many there are.
        return loss / goes_on.numel()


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
    model = nn.parallel.DistributedDataParallel(Model(len(tokenizer), tokenizer.eos_token_id))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.02)
    checkpoint, checksums, state = folder / "checkpoint.pt", [], None
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        checksums, state = saved["checksums"], saved["data"]

    with token_batches(folder, world_size, rank).open(state=state) as stream:
        for step in range(len(checksums) + 1, last_step + 1):
            batch = next(stream)
            optimizer.zero_grad()
            loss = model(torch.from_numpy(batch).long())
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


def checksum(batches: list[np.ndarray]) -> int:
    """Of the global batch that the ranks' batches make up."""
    return zlib.crc32(np.concatenate(batches).tobytes())


def main(folder: Path, tokenizer: PreTrainedTokenizerBase) -> None:
    write_corpora(folder)
    asyncio.run(tokenize_once(folder, tokenizer))
    for world_size, last_step in ((4, STOP_AT_STEP), (2, STEPS)):
        # With a fork, no rank spends seconds on imports. No pipeline is running in this process.
        arguments = (world_size, folder, tokenizer, last_step)
        start_processes(train, arguments, world_size, start_method="fork")

    trained_on = torch.load(folder / "checkpoint.pt", weights_only=True)["checksums"]
    unbroken = token_batches(folder, world_size=1, rank=0).take(STEPS)
    assert trained_on == [checksum([batch]) for batch in unbroken]
    print(f"all {STEPS} global batches equal those of an unbroken run on one rank")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokenizer", default="openai-community/gpt2", help="a name or a folder")
    name = parser.parse_args().tokenizer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # its threads would not survive the fork
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), AutoTokenizer.from_pretrained(name))
