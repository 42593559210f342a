"""`check_sink` passes a right sink, and names what a wrong one breaks."""

import pytest

from aiodata import FencedError
from aiodata.testing import MemorySink, check_sink
from tests.virtual_clock import on_virtual_clock


def shows_rows_early(sink, session):
    async def write(rows):
        sink.rows += rows

    session.write = write


def does_not_fence(sink, session):
    async def claim(parts):
        pass

    session.claim = claim


def keeps_deleted_keys(sink, session):
    commit = session.commit
    session.commit = lambda changes, finished: commit(
        {part: {k: v for k, v in new.items() if v is not None} for part, new in changes.items()},
        finished,
    )


def cuts_long_text(sink, session):
    commit = session.commit
    session.commit = lambda changes, finished: commit(
        {part: {k: v and v[:65_535] for k, v in new.items()} for part, new in changes.items()},
        finished,
    )


def needs_rows(sink, session):
    commit = session.commit
    session.commit = lambda changes, finished: commit(changes if session._rows else {}, finished)


def stores_rows_when_fenced(sink, session):
    commit = session.commit

    async def careless(changes, finished):
        try:
            await commit(changes, finished)
        except FencedError:
            await commit({}, finished)
            raise

    session.commit = careless


def commits_at_close(sink, session):
    session.aclose = lambda: session.commit({}, False)


@pytest.mark.parametrize(
    ("spoil", "promise"),
    [
        (shows_rows_early, "before its commit"),
        (does_not_fence, "must be fenced"),
        (keeps_deleted_keys, "delete a key"),
        (cuts_long_text, "long text"),
        (needs_rows, "no rows"),
        (stores_rows_when_fenced, "fenced must store no row"),
        (commits_at_close, "discarded"),
    ],
)
@on_virtual_clock
async def test_a_broken_promise_is_named(spoil, promise):
    class Spoilt(MemorySink):
        def open(self, context):
            spoil(self, session := super().open(context))
            return session

    sink = Spoilt()
    with pytest.raises(AssertionError, match=promise):
        await check_sink(sink, lambda: sink.rows, int)
