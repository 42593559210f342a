"""A map whose workers write straight into the batch, against a map and then a batch."""

from itertools import product

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

INNER = 16
SIZES = {8: 150_000, 128: 20_000}  # by the side of the product

workload = Workload(
    "`np.matmul` and a batch, by the number of parallel calls, the side of the square float32 "
    "product, and the batch size.",
    [Target("fused", ["chained"], at_least=1)],
    jobs=[
        Job(
            size=SIZES[side],
            digest=lambda batch: (len(batch), int(batch[:, -1, -1].sum())),
            checksum=lambda size: size * INNER,
            case=f"calls {calls}, side {side}, batch {batch}",
            params={"calls": calls, "side": side, "batch": batch},
        )
        for calls, side, batch in product((1, 2), SIZES, (8, 128))
    ],
)


@workload.contestant("fused", "aiodata")
async def fused(trial: Trial, calls: int, side: int, batch: int, chain: bool = False):
    import aiodata as ad

    threadpool_limits(1)  # so that `calls` is the only parallelism
    factors = np.ones((side, INNER), np.float32), np.ones((INNER, side), np.float32)

    trial.start()
    products = ad.Dataset.from_tensors(factors).repeat(trial.size).map(np.matmul, calls)
    if chain:
        products = products.skip(0)  # only a batch straight after a map is fused
    await trial.aconsume(products.batch(batch))


@workload.contestant("chained", "reference")
async def chained(trial: Trial, **params: int):
    await fused(trial, chain=True, **params)
