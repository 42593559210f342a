"""The protocol through which `distribute` gets its workers."""

from typing import Protocol


class Workers(Protocol):
    """Starts jobs elsewhere."""
