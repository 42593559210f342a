"""Whether memory grows with the input."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import ModuleType

from benchmarks.targets import Target
from benchmarks.trial import Trial
from benchmarks.workload import Workload
from benchmarks.workloads import csv, images, ingest, records, shuffled

LOADS = {
    "records": (records, records.JOB),
    "csv": (csv, csv.JOB),
    "images": (images, images.JOB),
    "ingest": (ingest, replace(ingest.JOB, size=200_000)),
    "shuffled": (shuffled, replace(shuffled.JOB, size=100_000)),
}
INDEX_BYTES = 16  # what an index may add for each record

workload = Workload(
    "Peak resident memory of aiodata on these workloads, and on ten times their input. "
    "For ingest that is 200,000 events and two million. For shuffled it is 100,000 records "
    "and a million, less the 16 bytes a record that an index may take.",
    [Target(f"{name} x10", [name], at_most=1.1) for name in LOADS],
    files=[records.FILES, csv.FILES, images.FILES],
    unit="MiB",
    weighs_memory=True,
)


async def measure(load: ModuleType, trial: Trial):
    await load.aiodata(trial)
    # Not getrusage, whose peak starts from that of the parent process.
    peak = re.search(r"VmHWM:\s*(\d+) kB", Path("/proc/self/status").read_text())
    trial.figure = int(peak[1]) / 1024
    if load is shuffled:
        trial.figure -= INDEX_BYTES * trial.size / 2**20


for name, (load, job) in LOADS.items():
    tenfold = replace(job, size=10 * job.size)
    workload.contestant(name, "aiodata", job=job)(partial(measure, load))
    workload.contestant(f"{name} x10", "aiodata", job=tenfold)(partial(measure, load))
