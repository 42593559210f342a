"""A plan's identity changes with all that makes its output, and with nothing else."""

import os
import subprocess
import sys

import pytest

import aiodata as ad
from aiodata._core.resume.identity import identity

PRELUDE = """
import functools, logging, operator, re, types, dataclasses
import numpy as np
from aiodata import Dataset
numbers = Dataset.range(3)
"""


def built(program, path="<string>"):
    """A program's last line is a dataset."""
    *lines, last = program.splitlines()
    scope = {"__name__": "__main__"}
    exec(compile("\n".join([PRELUDE, *lines, f"ds = {last}"]), path, "exec"), scope)
    return scope


def identity_of(program, path="<string>"):
    return identity(built(program, path)["ds"]._node)


# Each gives another output when its 7 becomes an 8.
EDITS = {
    "constant": "numbers.map(lambda x: x + 7)",
    "inner function": "numbers.map(lambda x: [x + 7 for _ in 'a'])",
    "set": "numbers.filter(lambda x: x in {'a', 'b', 'c', 7})",
    "default": "numbers.map(lambda x, k=7: x + k)",
    "keyword default": "numbers.map(lambda x, *, k=7: x + k)",
    "closure": "numbers.map((lambda k: lambda x: x + k)(7))",
    "partial": "numbers.map(functools.partial(operator.add, 7))",
    "global": "K = {'k': [7]}\nnumbers.map(lambda x: x + K['k'][0])",
    "helper": "def f(x): return f(x - 1) if x else 7\nnumbers.map(lambda x: f(x))",
    "cached helper": "@functools.cache\ndef f(): return 7\nnumbers.map(lambda x: f())",
    "array": "A = np.zeros(5000)\nA[1234] = 7\nnumbers.map(lambda x: A.sum())",
    "pattern": "P = re.compile('7')\nnumbers.map(str).map(P.findall)",
    "bound builtin": "numbers.map({0: 7}.get)",
    "itemgetter": "numbers.map(lambda x: range(9)).map(operator.itemgetter(7))",
    "namespace": "A = types.SimpleNamespace(k=7)\nnumbers.map(lambda x: x + A.k)",
    "module": "M = types.ModuleType('m')\nM.__file__, M.k = 'm.py', 7\nnumbers.map(lambda x: M.k)",
    "attribute": "@dataclasses.dataclass\nclass A:\n k: int\n def __call__(s, x): return s.k\n"
    "numbers.map(A(7))",
    "method": "class A:\n def f(s, x): return s.g()\n def g(s): return 7\nnumbers.map(A().f)",
    "class": "class A:\n def __init__(s): s.k = 7\nnumbers.map(lambda x: A().k)",
    "indexable": "class A:\n def __len__(s): return 2\n def __getitem__(s, i): return 7\n"
    "Dataset.from_indexable(A())",
    "generator": "Dataset.from_generator(lambda: [7])",
    "random_map": "numbers.random_map(lambda x, rng: 7, seed=0)",
    "setup": "numbers.map(lambda k, x: k, 2, setup=lambda _: 7)",
    "scan": "numbers.scan(0, lambda s, x: (s, 7))",
    "transform": "async def f(xs): yield 7\nnumbers.transform(f)",
    "reduce_func": "numbers.group_by_window(int, lambda key, rows: [7], 2)",
    "inner dataset": "inner = Dataset.range(7)\nnumbers.flat_map(lambda _: inner)",
    "list": "Dataset.from_iterable([{'x': 7 if i == 41 else 0} for i in range(99)])",
    "slices": "Dataset.from_tensor_slices({'x': np.where(np.arange(99) == 41, 7, 0)})",
    "format": "from aiodata import abc, read_files\nclass F(abc.Format):\n"
    " def read(s, *_): yield 7\nread_files(numbers.map(str), F())",
    "shard": "numbers.shard(9, 7)",
}


@pytest.mark.parametrize("name", EDITS)
def test_it_sees_an_edit(name):
    program = EDITS[name]
    assert identity_of(program) == identity_of(f"\n# moved\n{program}.prefetch()")
    assert identity_of(program) != identity_of(program.replace("7", "8"))


@pytest.mark.parametrize(
    "program",
    [
        "calls = []\nnumbers.map(calls.append)",
        "calls = []\nnumbers.map(lambda x: calls.append(x))",
        "memo = {}\ndef f(x): memo[x] = x\nnumbers.map(lambda x: (len(memo), f(x)))",
        "n = 0\ndef f(x):\n global n\n n += 1\nnumbers.map(f)",
        "def make(n):\n def f(x):\n  nonlocal n\n  n += 1\n return f\nnumbers.map(make(0))",
        "class A:\n n = 0\n def __call__(s, x): s.n += 1\nnumbers.map(A())",
        "log = logging.getLogger('a')\nnumbers.map(lambda x: log.debug(x))",
        "rng = np.random.default_rng()\nnumbers.map(lambda x: rng.random())",
    ],
)
def test_what_a_function_itself_changes_does_not_count(program):
    ds = built(program)["ds"]
    before = identity(ds._node)
    list(ds)
    assert identity(ds._node) == before == identity_of(program)


def test_it_is_the_same_in_other_processes():
    script = (
        "from tests.core.resume.test_identity import EDITS, identity_of\n"
        "print(*map(identity_of, EDITS.values()))"
    )
    environment = {**os.environ, "PYTHONHASHSEED": "1"}
    printed = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert printed.split() == list(map(identity_of, EDITS.values()))


def test_files_count_by_folder_and_time_of_writing(tmp_path):
    def of(folder):
        return identity(ad.read_text_lines(tmp_path / folder / "part")._node)

    for folder in ("train", "test"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "part").write_text("a")
        os.utime(tmp_path / folder / "part", (1, 1))
    before = of("train")
    assert before == of("train") != of("test")
    (tmp_path / "train" / "part").write_text("b")
    assert of("train") != before


def test_an_installed_package_that_builds_the_plan_is_the_users():
    path, program = os.path.join("lib", "site-packages", "app", "data.py"), EDITS["helper"]
    assert identity_of(program, path) != identity_of(program.replace("7", "8"), path)


@pytest.mark.slow
def test_it_sees_the_weights_of_a_model_and_the_rows_of_a_frame():
    torch, pandas = pytest.importorskip("torch"), pytest.importorskip("pandas")
    model, frame = torch.nn.Sequential(torch.nn.Linear(2, 2)), pandas.DataFrame({"x": range(99)})
    plan = ad.Dataset.range(3).map(lambda x: (model, frame))._node
    found = [identity(plan), identity(plan)]
    model[0].weight.data[1, 1] += 1
    found.append(identity(plan))
    frame.loc[41, "x"] = 0
    assert found[0] == found[1] and len({*found, identity(plan)}) == 3
