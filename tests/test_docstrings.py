"""The docstrings, from which the API reference is made, are complete, and their examples run."""

import doctest
import importlib
import inspect
import re

import numpy as np
import pytest

import aiodata as ad
from tests.test_public_api import MODULES, public_objects

# Constants, fields and slots have no docstring of their own.
OBJECTS = {
    name: value
    for name, value in public_objects()
    if inspect.isroutine(value) or isinstance(value, type | property)
}
DOCS = {name: inspect.cleandoc(value.__doc__ or "") for name, value in OBJECTS.items()}
PUBLIC_MODULES = [f"aiodata{suffix}" for suffix in MODULES]


def parameters(value):
    if isinstance(value, property) or getattr(value, "_is_protocol", False):
        return set()
    function = value.__init__ if inspect.isclass(value) else value
    if inspect.isfunction(function):
        names = inspect.signature(function).parameters
    else:
        names = getattr(value, "_fields", ())
    return {name for name in names if name != "self" and not name.startswith("_")}


def described(doc):
    """The names that have an entry under `Args:` or `Attributes:`. Several may share one."""
    sections = re.findall(r"^(?:Args|Attributes):\n((?: .*\n?)+)", doc, re.MULTILINE)
    entries = re.findall(r"^    ([\w*][\w*, ]*):", "".join(sections), re.MULTILINE)
    return set(re.findall(r"\w+", " ".join(entries)))


def needs_example(name, value):
    owner = name.rpartition(".")[0]
    if isinstance(value, type) and issubclass(value, Exception):
        return False
    return owner in (*PUBLIC_MODULES, "aiodata.Dataset", "aiodata.Stream")


def test_every_public_name_has_a_docstring():
    assert [name for name, doc in DOCS.items() if not doc] == []


def test_every_parameter_is_described():
    missing = {name: parameters(value) - described(DOCS[name]) for name, value in OBJECTS.items()}
    assert {name: names for name, names in missing.items() if names} == {}


def test_every_function_class_and_operator_has_an_example():
    needed = [name for name, value in OBJECTS.items() if needs_example(name, value)]
    assert [name for name in needed if "Examples:\n    >>> " not in DOCS[name]] == []


@pytest.mark.parametrize("name", [name for name, doc in DOCS.items() if ">>>" in doc])
def test_the_example_gives_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scope = {"ad": ad, "Dataset": ad.Dataset, "np": np}
    for module in map(importlib.import_module, PUBLIC_MODULES[1:]):
        if name.startswith(f"{module.__name__}."):
            scope |= {public: getattr(module, public) for public in module.__all__}
    examples = doctest.DocTestParser().get_doctest(DOCS[name], scope, name, None, None)
    report = []
    result = doctest.DocTestRunner(verbose=False).run(examples, out=report.append)
    assert not result.failed, "".join(report)
