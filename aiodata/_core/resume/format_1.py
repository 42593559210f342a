"""Reading states of format 1. Its nodes are a closed set, so tables can describe them."""

import hashlib
import os
from typing import Any

import numpy as np

from aiodata._core.plan.chunk import State
from aiodata._core.plan.node import Junction, Node
from aiodata._core.resume.state import SourcePosition, to_json
from aiodata._io.urls import without_query
from aiodata.errors import StateError

_SETTINGS = {
    "range": "start stop step",
    "random": "seed",
    "indices": "numbers seed",
    "choices": "weights seed",
    "from_tensors": "count",
    **dict.fromkeys(["from_iterable", "from_tensor_slices"], "size"),
    **dict.fromkeys(["batch", "padded_batch", "sparse_batch"], "batch_size drop_remainder"),
    "flexible_batch": "batch_size drop_remainder max_weight",
    "group_by_window": "window_size",
    "bucket_by_sequence_length": "boundaries batch_sizes drop_remainder",
    "interleave": "cycle_length block_length sloppy",
    "map": "deterministic",
    "seeded": "seed shard",
    **dict.fromkeys(["choose_from_datasets", "sample_from_datasets"], "stop_on_empty_dataset"),
    **dict.fromkeys(["repeat", "take", "skip"], "count"),
    "rejection_resample": "target initial seed",
    "shuffle": "buffer_size seed",
    "shard": "num_shards index",
    "enumerate": "start",
    "window": "size shift stride drop_remainder",
    "distribute": "num_workers deterministic sharding",
}
_CODEC_SETTINGS = {
    "TFRecord": "on_corrupt",
    **dict.fromkeys(["TextLines", "JsonLines"], "encoding"),
    "FixedLength": "record_bytes header_bytes footer_bytes",
    "Parquet": "columns",
    **dict.fromkeys(["Lmdb", "Tar"], ""),
    "Csv": "schema ignore_errors",
    "Schema": "dialect width header columns",
    "Column": "name index type default inferred whole",
    "Dialect": "field_delim use_quote_delim na_value header comment encoding skip_rows decimal "
    "thousands trim_spaces",
}
# The keys of each dict that a position may hold, in alphabetical order and without "exact".
_SHAPES = {
    *("", "input", "count", "count input", "input lap", "input skip", "input offset"),
    *("input value", "count start", "fill index", "count first input", "first held input read"),
    *("input open taken turn", "input number slot", "offset record skip stamp"),
    *("workers", "turn workers", "files workers", "claims first input read"),
}


def fingerprint(plan: Node) -> list[str]:
    while hasattr(plan, "in_format_1"):
        plan = plan.in_format_1
    upstream = [line for node in plan.inputs for line in fingerprint(node)]
    return upstream if plan.optional else [*upstream, _line(plan)]


def upgrade(position: Any) -> State:
    """Format 1 told the engine's parts of a state by their keys. It had no checksum."""
    match position:
        case None:
            return None
        case int() if position >= 0:
            return position
        case list():
            return list(map(upgrade, position))
        case {"source": int() | None as source, "count": int(count), "value": value}:
            return SourcePosition(source, count, value)
        case {"claim": int(count)}:
            return SourcePosition("claims", count)
        case dict() if " ".join(sorted(position.keys() - {"exact"})) in _SHAPES:
            state = {k: part if k == "value" else upgrade(part) for k, part in position.items()}
            for worker in filter(None, state.get("workers", ())):
                worker["input"], _ = to_json(worker["input"])
            return state
    raise StateError(f"the state is damaged: its position holds {position!r:.80}")


def _line(node: Any) -> str:
    if node.kind == "list_files":
        names = (os.path.basename(without_query(path)) for path in node.elements)
        listing = [
            (name, size is not None and size) for name, size in zip(names, node.sizes, strict=True)
        ]
        digest = hashlib.blake2b(repr(listing).encode(), digest_size=8).hexdigest()
        return f"list_files({node.size} files, whose names and sizes hash to {digest})"
    if node.kind == "read":
        reads = f"num_parallel_reads={node.cycle_length}, sloppy={node.sloppy}"
        return f"read({_spelt(node.codec)}, {reads})"
    if node.kind == "shard" and node.remainder != "keep":
        return (
            f"shard(num_shards={node.num_shards}, index={node.index}, remainder={node.remainder})"
        )
    names = (name for name in _SETTINGS.get(node.kind, "").split() if hasattr(node, name))
    line = f"{node.kind}({', '.join(f'{name}={getattr(node, name)}' for name in names)})"
    if node.kind == "distribute" and node.settings()["whole"]:
        return f"{line} after a stage that lacks per_shard=True"
    return f"{line} of {len(node.branches)}" if isinstance(node, Junction) else line


def _spelt(value: Any) -> str:
    """A codec's `repr`, as it was."""
    kind = type(value).__name__
    if kind == "CsvPerFile":
        float_type = np.dtype(value.default_float_type)
        types = (
            value.column_names,
            value.column_defaults,
            float_type,
            value.num_rows_for_inference,
        )
        options = _spelt((value.dialect, value.columns, value.ignore_errors, types))
        return f"CsvPerFile(options={options!r})"
    if kind in _CODEC_SETTINGS:
        names = _CODEC_SETTINGS[kind].split()
        return f"{kind}({', '.join(f'{name}={_spelt(getattr(value, name))}' for name in names)})"
    if kind == "tuple":
        return f"({', '.join(map(_spelt, value))}{',' * (len(value) == 1)})"
    return repr(value)
