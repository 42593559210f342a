"""The columns of a sink's folder as a whole, of which its older files may lack some."""

import base64
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

from aiodata._elements.arrow import is_type, pyarrow
from aiodata._io.file import File
from aiodata._io.store import Store
from aiodata._io.urls import is_http

_SCHEMAS = "_aiodata/_schemas"  # whose names are a writer, the number of a step, and a hash
_SINKS_FILE = re.compile(r"part-(.+)-\d{8,}\.parquet")


def schemas_of(files: Sequence[File]) -> tuple[bytes, ...]:
    """The latest schemas of the writers that published these files. Each is fetched once."""
    found: dict[str, bytes] = {}  # by hash
    writers: dict[tuple[str, ...], set[str]] = defaultdict(set)  # by the path's parts
    for file in files:
        *folder, name = file.location.replace(os.sep, "/").split("/")
        if (match := _SINKS_FILE.fullmatch(name)) and not is_http(file.location):
            writers[tuple(folder)].add(match[1])
    listings: dict[tuple[str, ...], tuple[Store, dict[str, str]]] = {}
    for parts, names in writers.items():
        for root in _possible_roots(parts):
            if root not in listings:
                store = Store.at("/".join(root) or ".", files[0].storage_options)
                listings[root] = store, _latest(store)
            store, latest = listings[root]
            for name in sorted(latest[writer] for writer in names & latest.keys()):
                if (digest := name.rpartition(".")[2]) not in found:
                    found[digest] = store.read(f"{_SCHEMAS}/{name}") or b""
            if latest:
                break
    return tuple(filter(None, found.values()))


@lru_cache(8)
def columns_in(schemas: tuple[bytes, ...]) -> dict[str, Any]:
    """The type of each column of any of the schemas."""
    pa, columns = pyarrow(), dict[str, Any]()
    for schema in schemas:
        for field in pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))):
            if field.name not in columns or is_type(columns[field.name], "null"):
                columns[field.name] = field.type
    return columns


def _possible_roots(folder: tuple[str, ...]) -> list[tuple[str, ...]]:
    """The outermost first. A sink's own folder may be named like a partition."""
    depth = len(folder)
    while depth and "=" in folder[depth - 1]:
        depth -= 1
    return [folder[:end] for end in range(depth, len(folder) + 1)]


def _latest(store: Store) -> dict[str, str]:
    """By writer, the name of its latest schema."""
    with suppress(PermissionError):  # a reader may be allowed nothing but the files
        names = sorted(store.names(_SCHEMAS), key=lambda name: (len(name), name))
        return {name.rsplit(".", 2)[0]: name for name in names}
    return {}
