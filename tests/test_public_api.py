"""Public names and signatures stay. `public_api.txt` may gain lines, and arguments with defaults.

`python -m tests.test_public_api` prints the present list.
"""

import importlib
import inspect
import subprocess
import sys
from pathlib import Path

import pytest

MODULES = [
    "",
    ".abc",
    ".checks",
    ".testing",
    ".sinks",
    ".queues",
    ".recipes",
    ".image",
    ".connectors.kafka",
    ".connectors.postgres",
    ".connectors.prometheus",
    ".connectors.ray",
    ".connectors.redis",
    ".connectors.sqlite",
    ".connectors.torch",
    ".connectors.transformers",
]
EXTRAS = {
    "PIL",
    "aiohttp",
    "asyncpg",
    "confluent_kafka",
    "lmdb",
    "pyarrow",
    "ray",
    "redis",
    "torch",
    "transformers",
    "backports.zstd",
}


def public_objects():
    for suffix in MODULES:
        module = importlib.import_module(f"aiodata{suffix}")
        for name in module.__all__:
            value = getattr(module, name)
            yield f"aiodata{suffix}.{name}", value
            owners = [
                c for c in getattr(value, "__mro__", ()) if c.__module__.startswith("aiodata")
            ]
            for member in sorted({n for owner in owners for n in vars(owner) if n[0] != "_"}):
                yield f"aiodata{suffix}.{name}.{member}", getattr(value, member)


def signature(value):
    function = value.__init__ if inspect.isclass(value) else value
    if not inspect.isfunction(function) or getattr(value, "_is_protocol", False):
        return ""
    parameters = inspect.signature(function).parameters.values()
    shown = [
        p.replace(annotation=p.empty) for p in parameters if p.name[0] != "_" and p.name != "self"
    ]
    return str(inspect.Signature(shown)) + " async" * inspect.iscoroutinefunction(function)


def listing():
    return [f"{name}{signature(value)}" for name, value in public_objects()]


def test_every_name_and_signature_is_as_listed():
    assert listing() == Path(__file__).with_name("public_api.txt").read_text().splitlines()


def test_importing_imports_no_extra():
    imports = ", ".join(f"aiodata{suffix}" for suffix in MODULES[:3])
    command = [sys.executable, "-c", f"import sys, {imports}; print(*sys.modules)"]
    assert not EXTRAS & set(subprocess.check_output(command, text=True).split())


@pytest.mark.parametrize(
    ("reader", "package"),
    [("read_parquet", "pyarrow"), ("read_csv", "pyarrow"), ("read_lmdb", "lmdb")],
)
def test_a_missing_extra_names_what_to_install(tmp_path, reader, package):
    (tmp_path / "data").write_text("a,b\n1,2\n")
    script = (
        f"import sys; sys.modules[{package!r}] = None\n"
        f"import aiodata; list(aiodata.{reader}(sys.argv[1]))"
    )
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "data"], capture_output=True)
    assert f"pip install {package}" in done.stderr.decode()


if __name__ == "__main__":
    print(*listing(), sep="\n")
