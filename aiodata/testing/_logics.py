"""The check of a logic."""

import asyncio
import copy
import json
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import aiodata as ad
from aiodata.abc import Logic
from aiodata.testing._sink import MemorySink
from aiodata.testing._topic import MemoryTopic

_POLL_SECONDS = 0.001


async def check_logic(
    make_logic: Callable[[Any], Logic[Any, Any]],
    elements: Iterable[Any],
    expected: Iterable[Any] | None = None,
    **options: Any,
) -> None:
    """Check that a logic gives the same outputs wherever it is saved and restored.

    It resumes from `Stream.state` after every output, and runs as a service that is restarted
    after every element. That finds what `snapshot` or `restore` has left out.

    Args:
        make_logic: As for `Dataset.stateful`.
        elements: A few dozen. Pass a `time` too if the logic has timers, which then do not depend
            on the clock.
        expected: The outputs, if they are to be checked too.
        **options: For `Dataset.stateful`, such as `key` and `time`.

    Raises:
        AssertionError: It names the way of running that gave other outputs.

    Examples:
        >>> import asyncio
        >>> class Forgetful(ad.abc.Logic):
        ...     count = 0
        ...
        ...     def on_element(self, element, time, watermark):
        ...         self.count += 1
        ...         return [self.count]
        ...
        ...     def snapshot(self):
        ...         return self.count
        ...
        ...     def restore(self, snapshot): ...
        >>> asyncio.run(check_logic(lambda key: Forgetful(), "abc"))
        Traceback (most recent call last):
        AssertionError: a restore after 1 outputs gave [1, 1, 2], and not [1, 2, 3]
    """
    elements = list(elements)

    def run_on(source: ad.Dataset[Any]) -> ad.Dataset[Any]:
        return source.map(lambda x: copy.deepcopy(x)).stateful(make_logic, **options)

    dataset = run_on(ad.Dataset.from_iterable(elements))
    async with dataset.open() as stream:
        pairs = [(output, stream.state()) async for output in stream]
    whole = [output for output, _ in pairs]
    if expected is not None:
        _compare("a plain run", whole, list(expected))
    for count, (_, state) in enumerate(pairs, 1):
        if state["exact"]:
            async with dataset.open(state=json.loads(json.dumps(state))) as stream:
                rest = [output async for output in stream]
            _compare(f"a restore after {count} outputs", whole[:count] + rest, whole)

    topic, sink = MemoryTopic[Any](), MemorySink[Any]()
    service = run_on(ad.Dataset.from_source(topic.source(group=False)))
    for element in elements:
        topic.send([element])
        writing = asyncio.create_task((stream := service.open()).write(sink))
        while not (writing.done() or any(source.read for source in stream.stats().sources)):
            await asyncio.sleep(_POLL_SECONDS)
        stream.drain()
        await writing
    topic.close()
    _compare("a restart after each element", await service.write(sink), whole)


def _compare(how: str, outputs: list[Any], expected: list[Any]) -> None:
    try:
        np.testing.assert_equal(outputs, expected)
    except AssertionError:
        raise AssertionError(f"{how} gave {outputs!r:.400}, and not {expected!r:.400}") from None
