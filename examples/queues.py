"""Input in the style of TensorFlow 1: readers fill queues, and a Coordinator owns their tasks.

Three readers feed a shuffling queue. A second producer turns it into batches for a training loop,
which fits a line to noisy points.
"""

import asyncio
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import aiodata as ad
from aiodata.queues import Coordinator, FIFOQueue, RandomShuffleQueue

FILES, POINTS_PER_FILE = 3, 500
EPOCHS, BATCH_SIZE, RATE = 3, 32, 0.2


def write_points(folder):
    """Points near y = 3x + 1, sorted by x, so that training on them needs a shuffle."""
    x = np.linspace(-1, 1, FILES * POINTS_PER_FILE)
    y = 3 * x + 1 + np.random.default_rng(0).normal(0, 0.1, len(x))
    paths = [folder / f"points-{index}.csv" for index in range(FILES)]
    for path, points in zip(paths, np.split(np.column_stack([x, y]), FILES), strict=True):
        np.savetxt(path, points, fmt="%.5f", delimiter=",")
    return paths


async def decoded_batches(lines):
    while True:  # until the queue is closed and empty, and raises OutOfRangeError
        yield ad.decode_csv(await lines.dequeue_up_to(BATCH_SIZE), [float, float])


async def train(paths):
    lines = RandomShuffleQueue[str](1000, min_after_dequeue=500, seed=0)
    batches = FIFOQueue[Any](4)
    slope = intercept = points = 0
    async with Coordinator() as coord:
        coord.feed(lines, *(ad.read_text_lines(path).repeat(EPOCHS) for path in paths))
        coord.feed(batches, decoded_batches(lines))
        while not coord.should_stop():
            x, y = await batches.dequeue()  # Its OutOfRangeError leaves the block quietly.
            error = slope * x + intercept - y
            slope -= RATE * (error * x).mean()
            intercept -= RATE * error.mean()
            points += len(x)
    print(f"fitted y = {slope:.1f}x + {intercept:.1f} to {points} points")


async def main(folder):
    paths = write_points(folder)
    await train(paths)

    with open(paths[0], "a") as file:
        print("0.5,oops", file=file)
    try:
        await train(paths)
    except ad.InvalidArgumentError as error:
        print(f"a producer's error stops everything, and is raised as itself: {error}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
