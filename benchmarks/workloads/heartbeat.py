"""How well the caller's loop keeps time while a pipeline runs flat out on it."""

import asyncio
import time
from functools import partial
from types import ModuleType

import numpy as np

from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads import cheap, csv, images, records

PERIOD = 0.001
LOADS = {"cheap": cheap, "images": images, "records": records, "csv": csv}

workload = Workload(
    "How late a 1 ms sleep on the caller's loop wakes, at the 99th percentile, while aiodata runs "
    "each of these workloads.",
    [Target(name, at_most=10) for name in LOADS],
    files=[images.FILES, records.FILES, csv.FILES],
    unit="ms",
)


async def measure(load: ModuleType, trial: Trial):
    running = asyncio.create_task(load.aiodata(trial))
    wakes = []
    while not running.done():
        await asyncio.sleep(PERIOD)
        wakes.append(time.perf_counter())
    await running
    # The first beat counts from the trial's start, which leaves out the imports before it.
    beats = np.diff(wakes, prepend=trial.started)
    trial.figure = 1e3 * (np.percentile(beats, 99) - PERIOD)


for name, load in LOADS.items():
    workload.contestant(name, "aiodata", job=load.JOB, share=0.5)(partial(measure, load))
