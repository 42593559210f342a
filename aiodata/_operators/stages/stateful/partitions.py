"""Which partition an element is from, and the check that a key has only one."""

from collections.abc import Hashable, Iterable
from typing import Any

from aiodata._core.calls.failures import StageFailure
from aiodata._core.plan.chunk import Origin
from aiodata._core.resume.state import messages_in
from aiodata._operators.stages.stateful.keys import KeyGroup
from aiodata.errors import InvalidArgumentError

WHOLE = ""  # the partition of elements that came from no message


def message_of(origin: Origin | None) -> Any:
    """For an origin that is no single message: one that stands for them all, or `None` for none."""
    messages = list(messages_in([origin or []]))
    if origin is None or len({message[2] for message in messages}) > 1:
        raise StageFailure(
            InvalidArgumentError(
                "this stage needs each element's partition, and a stage before it has joined the "
                "messages of several: move that batch or zip after it, or use a parallel map"
            )
        )
    same_route = len({message[3:] for message in messages}) == 1
    return messages[0][: 4 if same_route else 3] if messages else None


def check_one_partition(key: Hashable, label: Any, groups: Iterable[KeyGroup]) -> None:
    """For a key that is new to its partition."""
    for group in groups:
        if key in group.logics:
            raise spread(label, f"has come in {group.part} and in another partition")


def check_route(group: KeyGroup, key: Hashable, label: Any, route: Any) -> None:
    """Another consumer may have the rest of a key. Only the keys of its messages can show that."""
    if key is None:
        raise spread(
            label, "is that of all elements that have none, and those may be in any partition"
        )
    if route is None:
        raise spread(label, "came in a message with no key, which may go to any partition")
    if (known := group.routes.get(key, route)) != route:
        raise spread(label, f"came in messages with the keys {known!r:.40} and {route!r:.40}")


def spread(label: Any, how: str) -> StageFailure:
    return StageFailure(
        InvalidArgumentError(
            f"the key {label!r:.80} {how}, so each consumer of the group would have a part of its "
            "state: repartition through a topic whose messages have this key, or read all "
            "partitions in one process with no group. If it is a stray, filter it out before"
        )
    )
