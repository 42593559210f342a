import pytest

from aiodata.testing import MemoryTopic, check_source
from tests.operators.sources.test_messages import Jobs
from tests.virtual_clock import on_virtual_clock


class Log:
    def __init__(self):
        self.committed = 0

    async def read(self, position):
        for index in range(self.start(position), 30):
            yield index, index + 1

    def start(self, position):
        return self.committed if position is None else position

    async def commit(self, position):
        self.committed = position


class NeverSeeks(Log):
    def start(self, position):
        return 0


class SeeksTooFar(Log):
    def start(self, position):
        return 0 if position is None else position + 1


class AcksEarly(Jobs):
    async def read(self, position):
        async for message, token in super().read(position):
            self.acked.append(token)
            yield message, token


@on_virtual_clock
async def test_sound_sources_pass():
    topic, log, jobs = MemoryTopic(3), Log(), Jobs(range(30))
    for x in range(30):
        topic.send([x], x % 3)
    await check_source(topic.source, range(30))
    await check_source(lambda: log, range(30))
    await check_source(lambda: jobs, range(30), exactly_once=False)


@pytest.mark.parametrize(
    ("source", "complaint"),
    [(NeverSeeks(), "came again"), (SeeksTooFar(), "never came"), (AcksEarly(range(30)), "never")],
)
@on_virtual_clock
async def test_a_source_that_loses_or_repeats_is_caught(source, complaint):
    with pytest.raises(AssertionError, match=complaint):
        await check_source(lambda: source, range(30), timeout=1)
