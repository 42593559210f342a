"""Checking a source of your own."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from aiodata import Dataset
from aiodata.testing._sink import MemorySink


async def check_source(
    make_source: Callable[[], Any],
    expected: Sequence[Any],
    *,
    key: Callable[[Any], Any] | None = None,
    exactly_once: bool = True,
    timeout: float = 10,
) -> None:
    """Read a source into a sink through a crash at each step, and check that nothing is lost.

    It uses the messages up. A failed check raises `AssertionError`.

    Args:
        make_source: Makes the source for one run, as a restarted service would.
        expected: The keys of the messages that wait in it, in any order. Give a few dozen.
        key: What to compare of an element, if not all of it.
        exactly_once: Whether the source can seek, so that no message may be stored twice.
        timeout: The seconds that a run may wait for the messages.

    Examples:
        >>> import asyncio
        >>> topic = MemoryTopic()
        >>> topic.send(range(30))
        >>> asyncio.run(check_source(topic.source, range(30)))
    """
    sink = MemorySink[Any]()

    def missing() -> list[Any]:
        return [wanted for wanted in expected if wanted not in sink.rows]

    async def run(stop_at: int) -> None:
        """Until the sink fails, or has that many rows. The pace spreads them over commits."""
        rows = Dataset.from_source(make_source()).throttle(len(expected) * 10)
        async with (rows.map(key) if key else rows).open() as stream:
            writing = asyncio.create_task(stream.write(sink))
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    while not writing.done() and len(expected) - len(missing()) < stop_at:
                        await asyncio.wait([writing], timeout=0.005)
            stream.drain(timeout)
            await writing
            assert not stream.drain_timed_out, "a drain did not end the source's read"

    crash = ConnectionError("check_source has ended this run")
    for step in ("write", "commit", "reply"):
        sink.fail(step, crash)
        try:
            await run(len(expected))
        except ConnectionError as error:
            if error is not crash:
                raise
    await run(len(expected) // 2)
    await run(len(expected))

    assert not missing(), f"after crashes and a drain, these messages never came: {missing()}"
    strays = [row for row in sink.rows if row not in expected]
    assert not strays, f"the source gave messages that were not expected: {strays}"
    repeats = len(sink.rows) - len(expected)
    assert not (exactly_once and repeats), f"{repeats} messages came again after they were stored"
