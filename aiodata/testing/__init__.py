"""Routines that check your own implementations of the protocols in `aiodata.abc`."""

from aiodata.testing._formats import check_format

__all__ = ["check_format"]
