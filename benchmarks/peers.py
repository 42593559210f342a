"""What the contestants of one peer have in common across workloads."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType


def tensorflow() -> ModuleType:
    """TensorFlow, with its runtime and the tracer that it loads on first use already started."""
    import tensorflow as tf

    list(tf.data.Dataset.range(1).map(lambda x: x))
    return tf


def without_autotune(dataset):
    """tf.data's tuner times every element, which costs small ones up to half their speed."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False
    return dataset.with_options(options)


def spdl_batches(builder, threads: int) -> Iterator:
    pipeline = builder.add_sink(4).build(num_threads=threads, use_thread_output_queue=True)
    with pipeline.auto_stop():
        yield from pipeline


def litdata_copy(folder: Path, items: Iterable, **options) -> str:
    """Convert items to litdata's own format, unless that was done. It writes its index last."""
    from litdata.streaming import Cache

    if not (folder / "index.json").exists():
        folder.mkdir(exist_ok=True)
        cache = Cache(str(folder), **options)
        for index, item in enumerate(items):
            cache[index] = item
        cache.done()
        cache.merge()
    return str(folder)
