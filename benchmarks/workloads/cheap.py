"""The cost of a pipeline itself.

Everyone calls `square` once for each element. Squaring a whole batch at once is open to every
library alike, and would measure numpy.
"""

import numpy as np

from benchmarks import peers
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

BATCH = 256
PEERS = ["DataLoader", "streamable", "Grain", "aiostream", "tf.data", "SPDL"]
JOB = Job(
    size=3_840_000,
    step=BATCH,
    digest=lambda batch: (len(batch), int(batch.sum())),
    checksum=lambda n: (n - 1) * n * (2 * n - 1) // 6,
)

workload = Workload(
    "A range, squared one element at a time, in batches of 256.",
    [Target("aiodata", PEERS, at_least=2)],
    jobs=[JOB],
)


def square(x):
    return x * x


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    await trial.aconsume(ad.Dataset.range(trial.size).map(square).batch(BATCH))


@workload.contestant("DataLoader", "peer")
def dataloader(trial: Trial):
    from torch.utils.data import DataLoader, Dataset

    class Squares(Dataset):
        __getitem__ = staticmethod(square)

        def __len__(self):
            return trial.size

    trial.start()
    # np.array is twice as fast as the default collation, and workers only add a hop.
    trial.consume(DataLoader(Squares(), BATCH, collate_fn=np.array))


@workload.contestant("streamable", "peer")
def streamable(trial: Trial):
    from streamable import stream

    trial.start()
    # Sync iteration, which has no await for each element.
    trial.consume(stream(range(trial.size)).map(square).group(BATCH).map(np.array))


@workload.contestant("Grain", "peer", share=0.05)
def grain(trial: Trial):
    import grain

    trial.start()
    # Grain advises no threads for data in memory. Batching before the conversion is 3x as fast.
    batches = grain.MapDataset.range(trial.size).map(square).batch(BATCH, batch_fn=np.array)
    trial.consume(batches.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0)))


@workload.contestant("aiostream", "peer", share=0.02)
async def aiostream(trial: Trial):
    from aiostream import pipe, stream

    async def numbers():  # stream.range sleeps after each element, which halves the rate
        for number in range(trial.size):
            yield number

    trial.start()
    batches = stream.map(numbers(), square) | pipe.chunks(BATCH) | pipe.map(np.array)
    async with batches.stream() as streamer:
        await trial.aconsume(streamer)


@workload.contestant("tf.data", "peer", share=0.007)
def tf_data(trial: Trial):
    tf = peers.tensorflow()
    # By default the map is made parallel, and its hops between threads cost more than the work.
    options = tf.data.Options()
    options.experimental_optimization.map_parallelization = False
    options.experimental_optimization.map_and_batch_fusion = False
    options.threading.private_threadpool_size = 1

    trial.start()
    batches = tf.data.Dataset.range(trial.size).map(square).batch(BATCH).with_options(options)
    trial.consume(peers.without_autotune(batches).as_numpy_iterator())


@workload.contestant("SPDL", "peer", share=0.0004)
def spdl(trial: Trial):
    from spdl.pipeline import PipelineBuilder

    async def square_on_loop(x):  # a sync function would be sent to a thread
        return square(x)

    trial.start()
    squares = PipelineBuilder().add_source(range(trial.size)).pipe(square_on_loop, concurrency=16)
    trial.consume(peers.spdl_batches(squares.aggregate(BATCH).pipe(np.array), threads=1))


@workload.contestant("plain loop", "reference")
def plain_loop(trial: Trial):
    trial.start()
    for start in range(0, trial.size, BATCH):
        trial.add(np.array([square(x) for x in range(start, start + BATCH)]))
