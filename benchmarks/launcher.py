"""A new process for each run, forked from one that has already imported the slow libraries.

TensorFlow and PyTorch take longer to import than most runs take, and each is needed dozens of
times. A launcher only imports, so no run inherits a thread, a worker or a cache from another.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
from functools import cache
from importlib import import_module
from pathlib import Path

from benchmarks import single
from benchmarks.workload import Workload

ROOT = Path(__file__).parent.parent
TIMEOUT = 300  # seconds for a run at the usual scale
LIBRARIES = {  # by the first word of a contestant's name
    "aiodata": ("aiodata", "anyio._backends._asyncio"),  # which anyio imports at its first use
    "DataLoader": ("torch.utils.data",),
    "datasets": ("torch.utils.data", "datasets"),
    "FastStream": ("faststream.confluent",),
    "Grain": ("grain",),
    "litdata": ("litdata", "boto3", "obstore.store"),
    "Quix": ("quixstreams",),
    "tf.data": ("tensorflow",),
    "torchdata": ("torchdata.nodes",),
}


def libraries(workload: Workload, name: str) -> tuple[str, ...]:
    """What to import ahead. A run that measures memory must load everything itself."""
    if workload.weighs_memory:
        return ()
    library = "aiodata" if workload.contestants[name].role == "aiodata" else name.split()[0]
    return (*LIBRARIES.get(library.rstrip(","), ("numpy",)), *workload.imports)


def run(
    modules: tuple[str, ...], workload: str, contestant: str, scale: float
) -> dict[str, float] | None:
    """The figure for each case, or None if the run failed."""
    launcher = _launcher(modules)
    with tempfile.NamedTemporaryFile("r") as figures, tempfile.NamedTemporaryFile("r") as log:
        if launcher.poll() is None:
            request = [workload, contestant, scale, figures.name, log.name]
            print(json.dumps(request), file=launcher.stdin, flush=True)
            if launcher.stdout.readline() == "0\n":
                return json.load(figures)
        print(f"{log.read()}{contestant} failed", file=sys.stderr)
    return None


@cache
def _launcher(modules: tuple[str, ...]) -> subprocess.Popen:
    """It ends with this process, which holds its standard input open."""
    # Without cached bytecode, each worker process would compile its imports on the clock.
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    command = [sys.executable, "-m", __name__, *modules]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, cwd=ROOT, env=env, stdin=pipe, stdout=pipe, text=True)


def _serve(modules: list[str]) -> None:
    """Answer each request with the exit status of a fork that runs it."""
    for module in modules:
        import_module(module)
    for line in sys.stdin:
        if (child := os.fork()) == 0:
            _run_in_fork(*json.loads(line))
            return
        print(os.waitpid(child, 0)[1], flush=True)


def _run_in_fork(workload: str, contestant: str, scale: float, figures: str, log: str) -> None:
    with open(log, "a") as file:
        os.dup2(file.fileno(), sys.stdout.fileno())
        os.dup2(file.fileno(), sys.stderr.fileno())
    signal.alarm(round(TIMEOUT * max(1, scale)))
    Path(figures).write_text(json.dumps(single.figures(workload, contestant, scale)))


if __name__ == "__main__":
    _serve(sys.argv[1:])
