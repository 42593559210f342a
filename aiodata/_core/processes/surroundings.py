"""What a worker inherits from its parent: import path, working directory and environment."""

import importlib
import os
import sys
from typing import NamedTuple, Self

_THREAD_LIMITS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMEXPR_NUM_THREADS",
)


class Surroundings(NamedTuple):
    path: list[str]
    directory: str | None
    environment: dict[str, str]

    @classmethod
    def capture(cls) -> Self:
        """In the parent: what a worker should see now."""
        try:
            directory = os.getcwd()
        except FileNotFoundError:
            directory = None
        # One thread for each worker, or they would compete for the CPUs. If the user has set
        # OpenMP's limit, the others are left unset, since they would override it.
        limits = {} if "OMP_NUM_THREADS" in os.environ else dict.fromkeys(_THREAD_LIMITS, "1")
        path = [entry for entry in sys.path if isinstance(entry, str)]
        return cls(path, directory, {**limits, **os.environ})

    def adopt(self) -> None:
        """In the worker: make these the process's own."""
        sys.path[:] = self.path
        if self.directory is not None:
            os.chdir(self.directory)
        for name in os.environ.keys() - self.environment.keys():
            del os.environ[name]
        os.environ.update(self.environment)
        importlib.invalidate_caches()
