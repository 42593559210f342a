"""Writing tokens as one flat `.npy` array, which `TokenFiles` reads."""

import shutil
from typing import IO, Any, BinaryIO

import numpy as np

from aiodata._elements.tensors import to_numpy
from aiodata._formats.format import Misfit
from aiodata._sinks.records import RecordEncoder


class NpyEncoder(RecordEncoder):
    """The header counts the tokens, and an upload cannot seek back, so they wait in `spool`."""

    def __init__(self, stored: BinaryIO, spool: IO[bytes], dtype: str | None) -> None:
        super().__init__(spool, self._tokens)
        self._stored, self._spool = stored, spool
        self.schema = dtype  # which the writer's later files keep

    def finish(self) -> None:
        dtype = np.dtype(self.schema or "<i4")
        header = {"descr": dtype.str, "fortran_order": False}
        shape = (self.size // dtype.itemsize,)
        np.lib.format.write_array_header_1_0(self._stored, {**header, "shape": shape})
        self._spool.seek(0)
        shutil.copyfileobj(self._spool, self._stored, 1 << 20)

    def _tokens(self, element: Any) -> bytes:
        is_array = hasattr(element, "__array__")
        try:
            tokens = to_numpy(element) if is_array else np.array(element)
        except ValueError:  # lists of unequal lengths
            tokens = np.array(None)
        if not tokens.size:
            return b""
        if tokens.dtype.kind not in "iu":
            raise Misfit(f"must be an array or a list of integers, not {element!r:.80}")
        self.schema = self.schema or (tokens.dtype.newbyteorder("<").str if is_array else "<i4")
        low, high, limits = int(tokens.min()), int(tokens.max()), np.iinfo(self.schema)
        if low < limits.min or high > limits.max:
            raise Misfit(
                f"has tokens from {low} to {high}, but the first element made the dtype "
                f"{limits.dtype.name}: give all of them as arrays of one wider dtype"
            )
        return tokens.astype(self.schema, copy=False).tobytes()
