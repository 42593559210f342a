"""What an exception from a user's code means: the end of the data, or an error to annotate."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiodata._core.plan.node import Node

_NOTE = "raised in aiodata "

Ending = BaseException | type[StopAsyncIteration]


class StageFailure(BaseException):
    """Carries an error of the whole stage past the handlers that would retry or skip it."""

    def __init__(self, error: Exception) -> None:
        self.error = error


def is_end(error: BaseException) -> bool:
    return stop_in(error) is not None


def as_error(error: BaseException) -> BaseException:
    """A stray `StopIteration` becomes a `RuntimeError`, as it does when it leaves a generator.

    It would otherwise pass for the end of whichever loop it reached.
    """
    if not isinstance(error, StopIteration):
        return error
    failure = RuntimeError("a function raised StopIteration: OutOfRangeError ends the data")
    failure.__cause__ = error
    return failure


def annotate(error: BaseException, node: Node, index: int) -> None:
    """Name the stage where an error began. The stages downstream of it add nothing."""
    if not any(note.startswith(_NOTE) for note in getattr(error, "__notes__", ())):
        notes = vars(error).setdefault("__notes__", [])  # `add_note` fails on a frozen dataclass
        notes.append(f"{_NOTE}{node.label()}, at element {index}")


def unless_cancelled(error: BaseException) -> BaseException:
    """Raise the running task's own cancellation, and return anything else as an error.

    User code that awaits something cancelled gets a `CancelledError` too. That is a failure.
    """
    if isinstance(error, GeneratorExit):
        raise error
    if not isinstance(error, asyncio.CancelledError):
        return as_error(error)
    task = asyncio.current_task()
    if task is None or task.cancelling():
        raise error
    failure = RuntimeError("something that the dataset awaited was cancelled")
    failure.__cause__ = error
    return failure


def ending_of(error: BaseException) -> Ending:
    """What to raise later, for an input that raised `error`.

    A plain end is not kept: its traceback would hold the last chunk in a reference cycle.
    """
    return StopAsyncIteration if type(error) is StopAsyncIteration else unless_cancelled(error)


def stop_in(error: BaseException) -> BaseException | None:
    # Python wraps it when it leaves an async generator.
    if type(error) is RuntimeError and " raised Stop" in str(error) and error.__cause__:
        error = error.__cause__
    return error if isinstance(error, StopAsyncIteration) else None


@asynccontextmanager
async def time_limit(seconds: float | None) -> AsyncIterator[asyncio.Timeout]:
    """`asyncio.timeout`, with a message on its error."""
    try:
        async with asyncio.timeout(seconds) as limit:
            yield limit
    except TimeoutError as error:
        if limit.expired():
            error.args = (f"the call took longer than timeout={seconds} seconds",)
        raise
