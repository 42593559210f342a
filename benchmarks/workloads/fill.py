"""How little padding is left when no document is cut."""

from dataclasses import replace

import numpy as np

from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads import pack

workload = Workload(
    "The share of the rows that is not padding, when the documents of `pack` are placed whole by "
    "best fit over 64 open rows.",
    [Target("aiodata", at_least=98)],
    jobs=[replace(pack.JOB, size=20_000)],
    unit="%",
    once=True,
)


def measure_fill(trial: Trial) -> None:
    add, filled, places = trial.add, 0, 0

    def counting(batch) -> None:
        nonlocal filled, places
        add(batch)
        filled += np.count_nonzero(batch["input_ids"])
        places += batch["input_ids"].size
        trial.figure = 100 * filled / places

    trial.add = counting


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    measure_fill(trial)
    await pack.aiodata_whole(trial)


@workload.contestant("Grain", "peer")
def grain(trial: Trial):
    measure_fill(trial)
    pack.grain_whole(trial)
