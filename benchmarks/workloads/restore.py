"""Whether a restore costs more late in an epoch. Replaying from the start would make it 3x."""

import json
import time

from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads import records

workload = Workload(
    "From opening a saved state to the first batch, on the records workload behind a shuffle of "
    "10,000: 30% and 90% of the way through the epoch.",
    [Target("late", ["early"], at_most=1.5)],
    jobs=[records.JOB],
    files=[records.FILES],
    unit="ms",
)


async def restore(trial: Trial, progress: float):
    """Both parts of the epoch go to the trial, whose checksum then shows an exact resume."""
    import aiodata as ad

    shuffled = ad.read_tfrecord(records.FILES.files(trial.size)).shuffle(10_000, seed=0)
    dataset = records.parsed_batches(shuffled)
    async with dataset.open() as stream:
        while trial.count + records.BATCH < progress * trial.size:
            trial.add(await anext(stream))
        saved = json.dumps(stream.state())

    trial.start()
    async with dataset.open(state=json.loads(saved)) as stream:
        trial.add(await anext(stream))
        trial.figure = 1e3 * (time.perf_counter() - trial.started)
        await trial.aconsume(stream)


# A shuffle is rebuilt from about ten buffers back, so its cost is flat only from there on.
@workload.contestant("early", "aiodata")
async def early(trial: Trial):
    await restore(trial, 0.3)


@workload.contestant("late", "aiodata")
async def late(trial: Trial):
    await restore(trial, 0.9)
