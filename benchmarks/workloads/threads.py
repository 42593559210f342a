"""The function of `python` on threads, which only a free-threaded Python runs in parallel."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from benchmarks.targets import Target
from benchmarks.trial import CORES, Trial
from benchmarks.workload import Workload
from benchmarks.workloads import python
from benchmarks.workloads.python import BATCH, scramble

workload = Workload(
    "The function of `python` on the threads of a free-threaded Python, with `AUTOTUNE`. "
    "`ThreadPoolExecutor` is given whole batches.",
    [Target("aiodata", ["one core"], times=CORES, at_least=0.9)],
    jobs=[python.JOB],
    free_threaded=True,
)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    import aiodata as ad

    trial.start()
    await trial.aconsume(ad.Dataset.range(trial.size).map(scramble, ad.AUTOTUNE).batch(BATCH))


@workload.contestant("ThreadPoolExecutor", "reference")
def thread_pool(trial: Trial):
    def batch(start: int) -> np.ndarray:
        return np.array([scramble(x) for x in range(start, start + BATCH)])

    trial.start()
    with ThreadPoolExecutor(CORES) as pool:
        trial.consume(pool.map(batch, range(0, trial.size, BATCH)))


workload.contestant("aiodata on processes", "aiodata")(python.aiodata)
workload.contestant("one core", "reference", share=0.5)(python.one_core)
