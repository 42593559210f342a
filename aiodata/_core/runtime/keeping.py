"""Keeping a stage's state in checkpoints, so that the stage needs no code for that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from aiodata._core.plan.chunk import Chunk, Chunks, State
from aiodata._core.plan.node import Node, seeds_to_draw
from aiodata._core.resume.checkpointer import Changed, Checkpointer
from aiodata._core.resume.state import Carried, Inexact, Kept, from_json, to_json
from aiodata._elements.encoding import decode, encode

if TYPE_CHECKING:
    from aiodata._core.runtime.context import Context


def is_involved(checkpointer: Checkpointer, ctx: Context, state: State) -> bool:
    """Whether this opening of a node needs `run_kept`."""
    return isinstance(state, Carried) or _keeps(checkpointer, ctx)


async def run_kept(checkpointer: Checkpointer, ctx: Context, state: State) -> Chunks:
    """`node.run`, from the state in the checkpoint, with positions that say what to keep."""
    node, keep = ctx.node, None
    if isinstance(state, Carried):
        yield Chunk(state.rows, lambda _: Inexact(None))
        state = None
    if _keeps(checkpointer, ctx):
        saved = checkpointer.saved(node)
        state = _restored(saved) if saved else state
        keep = partial(_changes, checkpointer, node, _draws(ctx, saved))
    async for chunk in ctx.own(node.run(ctx, state)):
        yield chunk.restate(_marked, keep) if keep else chunk


def _keeps(checkpointer: Checkpointer, ctx: Context) -> bool:
    assert ctx.consumer is not None
    joins_messages = ctx.consumer.node.has_messages and ctx.node in ctx.consumer.node.inputs
    return ctx.node in checkpointer.keepers and (ctx.node.has_messages or joins_messages)


def _marked(keep: Callable[[State], Changed], state: State, _: int) -> State:
    return None if state is None else Kept(state, partial(keep, state))


def _draws(ctx: Context, saved: Any) -> dict[str, Any]:
    """All that decides the node's random draws, which stays as it was in the first run."""
    node, values = ctx.node, ctx.resources.seeds
    seeds = [s for s in seeds_to_draw(node) if s is node.own_seed or not node.has_messages]
    if saved:
        ctx.scope = ctx.scope._replace(epoch=saved["epoch"], began_in=saved["began_in"])
        values.update(zip(seeds, saved["seeds"], strict=True))
    scope = ctx.scope
    return {"epoch": scope.epoch, "began_in": scope.began_in, "seeds": [values[s] for s in seeds]}


def _changes(checkpointer: Checkpointer, node: Node, draws: Any, state: State) -> Changed:
    """A stage keeps its own state, and the rows that it carries in place of its input's state.

    An input with no messages keeps the whole of its state.
    """
    if not node.has_messages:
        return checkpointer.keep(node, {**draws, "position": to_json(state)[0]})
    kept = draws if node.traits.stateless else {**draws, "own": {**state, "input": None}}
    if type(upstream := state if node.traits.stateless else state["input"]) is Carried:
        kept = {**kept, "rows": encode(upstream.rows)}
    return checkpointer.keep(node, kept)


def _restored(saved: dict[str, Any]) -> State:
    if "position" in saved:
        return from_json(saved["position"])
    carried = Carried(None, decode(saved["rows"])) if "rows" in saved else None
    return {**saved["own"], "input": carried} if "own" in saved else carried
