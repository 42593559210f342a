"""Sending an exception from a worker process to its parent."""

import traceback
from typing import Any

from aiodata._core.processes.pickling import decode_reply, describe, encode_reply
from aiodata._core.processes.pipe import Message
from aiodata.errors import WorkerError


class RemoteTraceback(Exception):
    """The traceback that an exception had in a worker. It becomes that exception's cause."""


def portable(error: BaseException) -> BaseException:
    """Return a stand-in for `error` that always pickles, and unpickles as `error`.

    Notes and traceback come along. An exception that cannot be pickled arrives as a
    `WorkerError` that gives its type and message.
    """
    if isinstance(error, _StandIn):
        return error
    summary = describe(error)
    notes = [str(note) for note in getattr(error, "__notes__", ())]
    trace = "".join(traceback.format_exception(error)).rstrip()
    try:
        pickled = encode_reply(error, out_of_band=False).pickled
    except Exception as reason:
        pickled = encode_reply(_substitute(summary, "pickled", reason), out_of_band=False).pickled
    return _StandIn(summary, pickled, notes, trace)


class _StandIn(Exception):
    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, self.args


def _arrive(summary: str, pickled: bytes, notes: list[str], trace: str) -> BaseException:
    try:
        return _annotate(decode_reply(Message(pickled)), notes, trace)
    except Exception as reason:
        return _annotate(_substitute(summary, "unpickled", reason), notes, trace)


def _annotate(error: BaseException, notes: list[str], trace: str) -> BaseException:
    error.__cause__ = RemoteTraceback(f"in a worker process\n{trace}")
    if notes:
        error.__notes__ = notes
    return error


def _substitute(summary: str, step: str, reason: Exception) -> WorkerError:
    return WorkerError(
        f"a worker process raised {summary}, which cannot be {step} ({describe(reason)})"
    )
