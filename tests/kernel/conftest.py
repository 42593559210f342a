import os

import pytest

from aiodata import _kernel


@pytest.fixture(autouse=True)
def kernel_built():
    if _kernel.records is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)(_kernel.notes[0])
