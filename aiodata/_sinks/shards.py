"""A fixed number of TFRecord files, which take the records in turn."""

from contextlib import ExitStack

from aiodata._formats.tfrecord import TFRecord
from aiodata._io.file import File
from aiodata._sinks.feed import Feed
from aiodata._sinks.records import encoded


def write_shards(files: list[File], feed: Feed) -> None:
    """The files appear, and the sources are acknowledged, when all records are written."""
    written = 0
    with ExitStack() as stack:
        streams = [stack.enter_context(file.create()) for file in files]
        for chunk in feed:
            for data in encoded(TFRecord().encoder(), chunk.items, written):
                streams[written % len(streams)].write(data)
                written += 1
        for stream in streams:
            stream.flush()  # so that a full disk shows before the first file appears
    feed.commit(chunk.end)
