"""The compiled kernel: the loops over bytes, in C. Plain Python stands in where it is missing."""

import importlib
from typing import TYPE_CHECKING, Any

from aiodata._kernel.digest import source_digest

notes: list[str] = []  # for `stats()`: what plain code does in place of the kernel, and why


def load(name: str, job: str, needs: str) -> Any:
    """An extension module, or None unless it was built from the sources that lie beside it."""
    try:
        module = importlib.import_module(f"{__name__}.{name}")
    except ModuleNotFoundError:
        cause = "was not built"
    except ImportError as error:
        cause = f"does not load ({error})"
    else:
        if source_digest() == module.SOURCE_DIGEST:
            return module
        cause = "was built from other sources"
    notes.append(
        f"slower plain code {job}, since the kernel {cause}: "
        f"install aiodata again with {needs}, and with pip's --no-cache-dir --force-reinstall"
    )
    return None


if TYPE_CHECKING:
    import aiodata._kernel._records as records
else:
    records = load("_records", "reads records and packs rows", "a C compiler and Python's headers")

__all__ = ["load", "notes", "records"]
