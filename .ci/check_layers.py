"""Fail if an import points up the layers of docs/architecture.md, or if imports form a cycle."""

import ast
import graphlib
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    ["recipes", "connectors"],
    ["testing"],
    [""],
    ["readers", "image"],
    ["dataset", "stream", "queues"],
    ["sinks", "_logics"],
    ["abc", "checks"],
    ["_operators", "_scale", "_typing"],
    ["_operators.stages"],
    ["_operators.sources"],
    ["_operators.parallel"],
    ["_core", "_core.runtime"],
    ["_core.calls", "_core.resume"],
    ["_core.monitor"],
    ["_core.plan", "_core.protocols"],
    ["_core.concurrency", "_core.processes", "_formats"],
    ["_io"],
    ["_elements"],
    ["_checks", "_kernel", "errors"],
]
DEPTH = {part: depth for depth, parts in enumerate(LAYERS) for part in parts}


def part_of(module):
    names = module.split(".")[1:3]
    return ".".join(names) if ".".join(names) in DEPTH else names[0]


def imports(path, modules, for_types=True):
    """What a module imports from the package anywhere, by default even for types alone."""
    tree = ast.parse(path.read_text())
    if not for_types:
        tree.body = [s for s in tree.body if not ast.unparse(s).startswith("if TYPE_CHECKING")]
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            for alias in node.names:
                member = f"{node.module}.{alias.name}"
                yield member if member in modules else node.module


def may_import(importer, imported):
    above, below = part_of(importer), part_of(imported)
    if above in ("sinks", "_logics") and DEPTH[below] < DEPTH[above]:
        return False
    if DEPTH[above] == 0 or above in ("sinks", "_logics"):
        # these are built on the public names
        return below == above or not any(p[0] == "_" for p in imported.split("."))
    return DEPTH[above] <= DEPTH[below]


def main():
    modules = {
        ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
        for path in ROOT.glob("aiodata/**/*.py")
    }
    graph = {module: set(imports(path, modules)) for module, path in modules.items()}
    at_run_time = {module: set(imports(path, modules, False)) for module, path in modules.items()}
    for edges in (graph, at_run_time):
        edges["aiodata.dataset._running"].remove("aiodata.connectors.sqlite")  # lazily, for `store`
    graphlib.TopologicalSorter(at_run_time).prepare()
    wrong = [f"{a} imports {b}" for a in graph for b in graph[a] if not may_import(a, b)]
    return "\n".join(sorted(wrong)) or None


sys.exit(main())
