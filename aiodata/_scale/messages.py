"""What a worker and its parent say to each other.

Whatever is the user's travels in a `Packet`. So a transport needs no more than `pickle`, and
lambdas, exceptions and the classes of a script cross the same way on all of them.
"""

from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from aiodata._core.plan.chunk import Origins, State
from aiodata._core.plan.node import Node
from aiodata._core.plan.seeds import Seed
from aiodata._core.processes import Message, decode_reply, describe, encode_plan
from aiodata._core.resume.state import Stretch
from aiodata._core.runtime.resources import Scope
from aiodata._core.runtime.run import RunOptions
from aiodata._elements.columns import Items
from aiodata._scale.figures import Figures
from aiodata.errors import InvalidArgumentError, WorkerError


class Packet(NamedTuple):
    """A `Message` in a form that can be pickled, with its buffers still out of band."""

    pickled: bytes
    buffers: list[NDArray[np.uint8]]

    @classmethod
    def of(cls, message: Message) -> Self:
        return cls(message.pickled, [np.frombuffer(view, np.uint8) for view in message.buffers])

    @property
    def nbytes(self) -> int:
        return len(self.pickled) + sum(map(len, self.buffers))

    def message(self) -> Message:
        """Its buffers are copied if the transport gave them read-only, as Ray does."""
        owned = (np.require(buffer, requirements="W") for buffer in self.buffers)
        return Message(self.pickled, [buffer.data for buffer in owned])


class Assignment(NamedTuple):
    """A worker's plan for each of its partitions, and all that it inherits from the parent."""

    plans: list[Node]
    scope: Scope
    seeds: dict[Seed, int]
    options: RunOptions


class Bookmark(NamedTuple):
    """A partition goes on from `position`, without the first `skip` elements from there."""

    position: State  # as JSON values
    skip: int
    places: int  # how many it has given, which decides whose turn it is
    # What a stage downstream of the workers is reading again, or `None` if there is no such stage.
    expected: list[Stretch] | None = None


class Start(NamedTuple):
    """Run each partition from its bookmark."""

    assignment: Packet
    bookmarks: list[Bookmark]


class Fetch(NamedTuple):
    """Asks for news. If the worker wanted a file, `claim` has a list of one, or none at the end."""

    claim: Packet | None = None


class Close(NamedTuple):
    """Stop, and reply once the cleanup is done."""


class Parcel(NamedTuple):
    """A chunk, with the state after it in place of its lazy position."""

    partition: int  # among those of its worker
    items: Items
    after: Any  # as JSON values, which the parent's commits do not look into
    exact: bool
    repeatable: bool
    diverged: bool
    failure: Any = None
    stretch: Stretch | None = None  # from the end of the parcel before, where that is needed
    origins: Origins = None
    ended: bool = False  # it only says that its partition has ended, before others have


class Reply(NamedTuple):
    parcels: list[Packet]
    figures: Figures
    wanted: int | None = None  # the number of the claim that the worker waits for
    ended: bool = False
    error: Packet | None = None


def encode_work(work: object, is_local: bool = False) -> Packet:
    try:
        return Packet.of(encode_plan(work, is_local))
    except Exception as error:
        raise InvalidArgumentError(
            f"the pipeline cannot be pickled for its workers ({describe(error)}). "
            "Create locks, connections and open files inside the functions that use them"
        ) from error


def decode_result(packet: Packet) -> Any:
    try:
        return decode_reply(packet.message())
    except Exception as error:
        message = f"an element from a worker cannot be unpickled ({describe(error)})"
        raise WorkerError(message) from error
