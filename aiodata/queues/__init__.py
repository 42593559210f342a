"""TensorFlow's queues and coordinator, for the tasks of one asyncio loop. Not thread-safe."""

from aiodata.queues._coordinator import Coordinator
from aiodata.queues._queues import FIFOQueue, QueueBase, RandomShuffleQueue
from aiodata.queues._staging import StagingArea

__all__ = ["Coordinator", "FIFOQueue", "QueueBase", "RandomShuffleQueue", "StagingArea"]
