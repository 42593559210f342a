"""Writing tokens as one flat `.npy` array, which `TokenFiles` reads."""

import shutil
import tempfile
from contextlib import ExitStack
from typing import Any, BinaryIO

import numpy as np

from aiodata._elements.tensors import to_numpy
from aiodata._formats.encoding import Encoder, Encoding, RecordEncoder
from aiodata._formats.format import Misfit
from aiodata._formats.parquet.hive import Partition


class NpyEncoding(Encoding):
    """Its schema is the dtype of the first tokens."""

    suffix = ".npy"
    _dtype: str | None = None

    @property
    def schema(self) -> str | None:
        return self._dtype

    def adopt(self, schema: str | None) -> bool:
        self._dtype = self._dtype or schema
        return schema in (None, self._dtype)

    def open(self, stream: BinaryIO, partition: Partition = Partition()) -> Encoder:  # noqa: B008
        return _NpyEncoder(stream, self)

    def encode(self, element: Any) -> bytes:
        is_array = hasattr(element, "__array__")
        try:
            tokens = to_numpy(element) if is_array else np.array(element)
        except ValueError:  # lists of unequal lengths
            tokens = np.array(None)
        if not tokens.size:
            return b""
        if tokens.dtype.kind not in "iu":
            raise Misfit(f"must be an array or a list of integers, not {element!r:.80}")
        self._dtype = self._dtype or (tokens.dtype.newbyteorder("<").str if is_array else "<i4")
        low, high, limits = int(tokens.min()), int(tokens.max()), np.iinfo(self._dtype)
        if low < limits.min or high > limits.max:
            raise Misfit(
                f"has tokens from {low} to {high}, but the first element made the dtype "
                f"{limits.dtype.name}: give all of them as arrays of one wider dtype"
            )
        return tokens.astype(self._dtype, copy=False).tobytes()


class _NpyEncoder(RecordEncoder):
    """The header counts the tokens, and an upload cannot seek back, so they wait on disk."""

    def __init__(self, stored: BinaryIO, encoding: NpyEncoding) -> None:
        own = ExitStack()
        super().__init__(own.enter_context(tempfile.TemporaryFile()), encoding.encode, own)  # noqa: SIM115
        self._stored, self._encoding = stored, encoding

    def finish(self) -> None:
        dtype = np.dtype(self._encoding.schema or "<i4")
        header = {"descr": dtype.str, "fortran_order": False}
        shape = (self.size // dtype.itemsize,)
        np.lib.format.write_array_header_1_0(self._stored, {**header, "shape": shape})
        self._stream.seek(0)
        shutil.copyfileobj(self._stream, self._stored, 1 << 20)
