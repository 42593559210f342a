"""An acknowledged source to test with, and ways to watch a pipeline on the virtual clock."""

import asyncio


class Broker:
    """Serves `messages`, then ends, or if `endless` waits in a long poll. Positions are counts."""

    def __init__(self, messages, *, endless=False):
        self.messages = list(messages)
        self.endless = endless
        self.opened_at = []
        self.served = 0
        self.commits = []
        self.polling = asyncio.Event()
        self.poll_cancelled = False

    @property
    def committed(self):
        return self.commits[-1] if self.commits else 0

    async def read(self, position):
        self.opened_at.append(position)
        for index in range(position or 0, len(self.messages)):
            await self.before(index)
            self.served += 1
            yield self.messages[index], index + 1
        if self.endless:
            self.polling.set()
            try:
                await asyncio.Future()
            finally:
                self.poll_cancelled = True

    async def before(self, index):
        """For a subclass to delay a message or to fail."""

    async def commit(self, position):
        self.commits.append(position)


class Gate:
    """A function that returns its argument. For those in `stuck` it first waits for `open`."""

    def __init__(self, *stuck):
        self.stuck = stuck
        self.passed = []
        self._opened = asyncio.Event()

    def open(self):
        self._opened.set()

    async def __call__(self, element):
        if element in self.stuck:
            await self._opened.wait()
        self.passed.append(element)
        return element


def now():
    return asyncio.get_running_loop().time()


async def settle():
    """On the virtual clock: let everything happen that can happen without the test."""
    await asyncio.sleep(3600)


async def arriving(*schedule):
    """Yield each element of `(time, element)` pairs at its time."""
    for time, element in schedule:
        await asyncio.sleep(time - now())
        yield element


async def timeline(dataset):
    return [(round(now(), 6), element) async for element in dataset]


def ignore(*_):
    pass
