"""Where records may stay `RecordViews`: from one file at a time, through `batch`, to a parser.

Any other stage or function gets `bytes`, so a shuffle buffer keeps no block alive.
"""

from functools import partial
from typing import Any

from aiodata._core.runtime.context import Context
from aiodata._elements.columns import Items
from aiodata._elements.record_views import RecordViews
from aiodata._formats.example.parse import parse_example, parse_sequence_example


def records_reach_parser(ctx: Context) -> bool:
    """Whether the output of this stage is only passed on, batched and parsed."""
    if ctx.consumer is None:
        return False
    node = ctx.consumer.node
    kind = getattr(node, "kind", None)  # the root has none
    if kind == "batch":
        return _is_parsed(ctx.consumer)
    passes_on = kind in ("prefetch", "repeat", "take", "skip")
    passes_on |= getattr(node, "cycle_length", None) == 1
    return passes_on and records_reach_parser(ctx.consumer)


def batches_for_parser(ctx: Context, pieces: list[Items], size: int) -> list[RecordViews] | None:
    """The pieces in batches, uncopied. `None` unless they are views that only a parser will see."""
    views = [piece for piece in pieces if type(piece) is RecordViews]
    if len(views) < len(pieces) or not _is_parsed(ctx):
        return None
    records = RecordViews([run for piece in views for run in piece.runs])
    return [records[start : start + size] for start in range(0, len(records), size)]


def _is_parsed(batch: Context) -> bool:
    node: Any = batch.consumer and batch.consumer.node
    if batch.node.kind != "batch" or getattr(node, "kind", None) != "map":
        return False
    if node.on_error or node.key or node.setup:  # these functions would see the batch
        return False
    fn = node.function.fn
    fn = fn.func if type(fn) is partial and not fn.args else fn
    return fn is parse_example or fn is parse_sequence_example
