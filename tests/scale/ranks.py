"""Several ranks of one job, in one process."""

import asyncio
import itertools
from contextlib import asynccontextmanager

from tests.kit import plain, through_json


class ThreadWorkers:
    """Workers that start at once. Their plans and elements are still pickled."""

    @asynccontextmanager
    async def start(self, job, index):
        yield lambda message: asyncio.to_thread(job, message)


def run_ranks(build, world_size, steps=None, state=None, **options):
    """What each rank gives in so many steps, which may be a list by rank, and each one's state."""
    outputs, states = [], []
    for rank in range(world_size):
        count = steps[rank] if isinstance(steps, list) else steps
        with build(world_size, rank).open(state=state, **{"epoch": 0, **options}) as stream:
            outputs.append([plain(element) for element in itertools.islice(stream, count)])
            states.append(through_json(stream.state()))
    return outputs, states


def global_batches(outputs):
    return [list(itertools.chain(*step)) for step in zip(*outputs, strict=True)]
