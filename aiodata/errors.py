"""The errors that aiodata raises."""

__all__ = [
    "AiodataError",
    "DataLossError",
    "InvalidArgumentError",
    "OutOfRangeError",
    "QueueClosedError",
    "StateError",
    "WorkerError",
]


class OutOfRangeError(StopAsyncIteration):
    """The input has run out. A function that raises this ends its stage."""


class AiodataError(Exception):
    """The base of every error of this library but `OutOfRangeError`."""


class InvalidArgumentError(AiodataError, ValueError):
    """An argument, or an element, does not fit the operation."""


class DataLossError(AiodataError):
    """Stored data is damaged.

    Args:
        message: What is wrong.
        path: The file, if the data came from one. It is kept as an attribute.
        offset: Where in the file, if that is known. It is kept as an attribute.
    """

    def __init__(self, message: str, path: str | None = None, offset: int | None = None) -> None:
        where = path if offset is None else f"{path}, offset {offset}"
        super().__init__(message if path is None else f"{where}: {message}")
        self.path = path
        self.offset = offset


class StateError(AiodataError):
    """A state cannot be taken from this pipeline, or does not belong to it."""


class WorkerError(AiodataError):
    """A worker process died, or could not send back what it made."""


class QueueClosedError(AiodataError):
    """An element was offered to a closed queue."""


class FencedError(AiodataError):
    """Another writer has claimed a part of the checkpoint since this one did."""


class AbortedError(AiodataError):
    """A sink's transaction is lost, so the run must go on from the last checkpoint."""
