"""The pipeline of `records`, on features that are not single numbers."""

from collections import namedtuple

import numpy as np

from benchmarks import peers
from benchmarks.fixtures import searches
from benchmarks.fixtures.searches import FLOAT_LISTS, INT_LISTS, LISTS, STRINGS, TEXTS
from benchmarks.targets import Target
from benchmarks.trial import Job, Trial
from benchmarks.workload import Workload
from benchmarks.workloads import records

LIST_DTYPES = dict.fromkeys(INT_LISTS, np.int64) | dict.fromkeys(FLOAT_LISTS, np.float32)
Sparse = namedtuple("Sparse", ["indices", "values", "dense_shape"])

workload = Workload(
    "Examples read with checksums, in batches of 1,024, and parsed to numpy. `variable length` has "
    "4 lists with about 100 numbers in all, as sparse tensors. `bytes` has 7 strings of about 470 "
    "bytes in all.",
    [Target("aiodata", ["tf.data"], at_least=1)],
    jobs=[
        Job(200_000, digest, files.checksum, files.length, case, {"lists": files is LISTS})
        for case, files, digest in [
            ("variable length", LISTS, searches.digest_lists),
            ("bytes", TEXTS, searches.digest_strings),
        ]
    ],
    files=[LISTS, TEXTS],
)


def inputs(trial: Trial, lists: bool, library, string_type) -> tuple[list[str], dict]:
    if lists:
        features = {name: library.VarLenFeature(dtype) for name, dtype in LIST_DTYPES.items()}
        return LISTS.files(trial.size), features
    return TEXTS.files(trial.size), dict.fromkeys(STRINGS, library.FixedLenFeature((), string_type))


@workload.contestant("aiodata", "aiodata")
async def aiodata(trial: Trial, lists: bool):
    import aiodata as ad

    files, features = inputs(trial, lists, ad, bytes)
    trial.start()
    await trial.aconsume(records.parsed_batches(ad.read_tfrecord(files), features))


@workload.contestant("tf.data", "peer")
def tf_data(trial: Trial, lists: bool):
    tf = peers.tensorflow()
    files, features = inputs(trial, lists, tf.io, tf.string)

    def parse(batch):
        parsed = tf.io.parse_example(batch, features)
        if not lists:
            return parsed
        # `as_numpy_iterator` would make a sparse tensor dense, one value at a time.
        return {name: Sparse(t.indices, t.values, t.dense_shape) for name, t in parsed.items()}

    trial.start()
    trial.consume(records.tf_parsed_batches(tf, files, parse))
