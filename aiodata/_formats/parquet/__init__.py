"""Parquet files, as columns."""

from aiodata._formats.parquet.codec import Parquet

__all__ = ["Parquet"]
