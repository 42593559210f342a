"""The table of `records` as text, shuffled."""

from functools import partial

from benchmarks import peers
from benchmarks.fixtures import table
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload

BATCH = 1_024
FILES = table.CSV
JOB = Job(size=600_000, step=FILES.length, digest=table.digest, checksum=FILES.checksum)

workload = Workload(
    "Three passes over 200,000 rows of 13 floats and 27 ints through `make_csv_dataset`, shuffled, "
    "in batches of 1,024. Bare pyarrow does not shuffle.",
    [
        Target("aiodata", ["pyarrow streaming"], at_least=0.7),
        Target("aiodata", ["pyarrow whole files"], at_least=0.5),
    ],
    jobs=[JOB],
    files=[FILES],
)


def import_pyarrow() -> None:
    """All that would otherwise be imported on first use, and so on the clock."""
    import pyarrow.compute
    import pyarrow.csv

    pyarrow.array([0])  # which imports pandas, if that is installed


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial):
    from aiodata.recipes import make_csv_dataset

    import_pyarrow()
    trial.start()
    files = FILES.files(trial.size)
    await trial.aconsume(make_csv_dataset(files, BATCH, num_epochs=1, shuffle_seed=0))


@workload.contestant("tf.data", "peer", share=0.03)
def tf_data(trial: Trial):
    make_csv_dataset = peers.tensorflow().data.experimental.make_csv_dataset

    trial.start()
    # Parallel reads are slower than one, even with `sloppy`.
    batches = make_csv_dataset(FILES.files(trial.size), BATCH, num_epochs=1, shuffle_seed=0)
    trial.consume(peers.without_autotune(batches).as_numpy_iterator())


def bare_pyarrow(trial: Trial, whole_files: bool):
    from pyarrow import csv

    types = dict.fromkeys(table.FLOATS, "float32") | dict.fromkeys(table.INTS, "int64")
    options = {"convert_options": csv.ConvertOptions(column_types=types)}

    import_pyarrow()
    trial.start()
    for path in FILES.files(trial.size):
        # Reading a whole file uses every core, and holds all of it in memory.
        parts = [csv.read_csv(path, **options)] if whole_files else csv.open_csv(path, **options)
        for rows in parts:
            columns = {name: rows[name].to_numpy() for name in types}
            for start in range(0, len(rows), BATCH):
                trial.add({name: column[start : start + BATCH] for name, column in columns.items()})


workload.contestant("pyarrow streaming", "reference")(partial(bare_pyarrow, whole_files=False))
workload.contestant("pyarrow whole files", "reference")(partial(bare_pyarrow, whole_files=True))
