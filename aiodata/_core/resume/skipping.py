"""Leaving out the first elements of a restored input, which were delivered before."""

from collections import deque
from collections.abc import AsyncIterable

from aiodata._core.plan.chunk import Chunk, Chunks
from aiodata._core.plan.node import Node
from aiodata._core.resume.replay import Replay
from aiodata._core.resume.state import past_the_end


async def skipping(chunks: AsyncIterable[Chunk], replay: Replay, skip: int, node: Node) -> Chunks:
    """The saved stretch may reach past `skip`. Nothing is given until all of it is checked."""
    unchecked: deque[Chunk] = deque()
    async for chunk in chunks:
        skip = replay.to_skip(skip)
        if not skip or skip < chunk.length:
            unchecked.append(chunk.slice(skip, chunk.size))
        skip = max(0, skip - chunk.length)
        while unchecked and not replay.is_catching_up:
            yield unchecked.popleft()
    if replay.to_skip(skip) and not replay.drained:
        raise past_the_end(node)
