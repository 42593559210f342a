"""Feeding PyTorch: a loader that resumes, a dataset for a `DataLoader`, and tensors on a device."""

from aiodata.connectors.torch._iterable import as_iterable_dataset
from aiodata.connectors.torch._loader import Loader
from aiodata.connectors.torch._tensors import to_device

__all__ = ["Loader", "as_iterable_dataset", "to_device"]
