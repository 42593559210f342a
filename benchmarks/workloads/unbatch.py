"""The cost of batching and splitting again, with no consumer in the way."""

from benchmarks import peers
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

ELEMENT = "element"

workload = Workload(
    "One string repeated, batched, unbatched, and skipped up to the last.",
    [Target("aiodata", ["tf.data"], at_least=3)],
    jobs=[
        Job(
            size=500_000,
            digest=lambda element: (1, len(element)),
            checksum=lambda size: len(ELEMENT),
            case=f"batch {batch}",
            params={"batch": batch},
        )
        for batch in (1, 2, 5, 10, 20, 50)
    ],
)


def last_element(dataset_class, trial: Trial, batch: int):
    # Exactly one element is left only if all the others went by, so they count as delivered.
    skipped = trial.count = trial.size - 1
    strings = dataset_class.from_tensors(ELEMENT).repeat(trial.size)
    return strings.batch(batch).unbatch().skip(skipped)


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, batch: int):
    import aiodata as ad

    trial.start()
    await trial.aconsume(last_element(ad.Dataset, trial, batch))


@workload.contestant("tf.data", "peer")
def tf_data(trial: Trial, batch: int):
    tf = peers.tensorflow()

    trial.start()
    dataset = last_element(tf.data.Dataset, trial, batch)
    trial.consume(peers.without_autotune(dataset).as_numpy_iterator())
