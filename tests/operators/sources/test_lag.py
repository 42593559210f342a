import asyncio

import aiodata as ad
from tests.virtual_clock import on_virtual_clock


class Reconnecting(ad.MessageSource):
    """Its client answers once, and then keeps trying."""

    def __init__(self):
        self.answers = [0]

    async def read(self, position):
        yield await asyncio.Future()

    async def ack(self, tokens):
        pass

    async def lag(self):
        return self.answers.pop() if self.answers else await asyncio.Future()


@on_virtual_clock
async def test_a_lag_that_gets_no_answer_becomes_unknown():
    stream, lags = ad.Dataset.from_source(Reconnecting()).open(), []
    reading = asyncio.create_task(stream.for_each(print))
    for seconds in (1, 3):
        await asyncio.sleep(seconds)
        lags += [source.lag for source in stream.stats().sources]
    stream.drain()
    await reading
    assert lags == [0, None]
