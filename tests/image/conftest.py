import os

import pytest

from aiodata import _kernel
from aiodata.image import _decoders


@pytest.fixture
def kernel_built():
    if _decoders.kernel is None:
        (pytest.fail if "CI" in os.environ else pytest.skip)(_kernel.notes[-1])


@pytest.fixture(params=["kernel", "pillow"])
def each_decoder(request, monkeypatch):
    if request.param == "kernel":
        request.getfixturevalue("kernel_built")
    else:
        monkeypatch.setattr(_decoders, "kernel", None)
