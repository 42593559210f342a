"""An encoded image as it is seen upright, whose boxes are decoded on demand."""

import os
from pathlib import Path

from aiodata._checks import check_integer
from aiodata.errors import DataLossError, InvalidArgumentError
from aiodata.image._decoders import DAMAGE, Box, Pixels, Size, open_decoder
from aiodata.image._orientation import AS_STORED, read_orientation

Data = bytes | bytearray | memoryview | os.PathLike[str]


class EncodedImage:
    def __init__(self, data: Data, apply_exif_orientation: bool, max_pixels: int) -> None:
        self._path = None
        if not isinstance(data, (bytes, bytearray, memoryview)):
            if not isinstance(data, os.PathLike):
                found = type(data).__name__
                raise InvalidArgumentError(f"data must be an image's bytes or a Path, not {found}")
            self._path, data = os.fspath(data), Path(data).read_bytes()
        check_integer("max_pixels", max_pixels, 1)
        self._max_pixels = max_pixels
        try:
            self._decoder = open_decoder(bytes(data))
            self._check_pixels("the image", self._decoder.size)
            self._decoder.verify()
            exif = self._decoder.exif() if apply_exif_orientation else b""
        except InvalidArgumentError:
            raise
        except DataLossError as error:
            raise DataLossError(str(error), self._path) from None
        except DAMAGE as error:
            raise self._damaged(error) from None
        self._orientation = read_orientation(exif)
        self.height, self.width = self._decoder.size[:: -1 if self._orientation.transpose else 1]

    def decode(self, box: Box, size: Size, antialias: bool, mirror: bool = False) -> Pixels:
        """Resize a box of the upright image to `size`."""
        self._check_pixels("the result", size)
        if self._orientation is AS_STORED:
            return self._decode_stored(box, size, antialias, mirror)

        # Turning the result is much less work than turning the image, so the box is turned back.
        transpose, flip_rows, flip_columns = self._orientation
        top, left, bottom, right = box
        if flip_rows:
            top, bottom = self.height - bottom, self.height - top
        if flip_columns:
            left, right = self.width - right, self.width - left
        if transpose:
            pixels = self._decode_stored((left, top, right, bottom), size[::-1], antialias, False)
            pixels = pixels.swapaxes(0, 1)
        else:
            pixels = self._decode_stored((top, left, bottom, right), size, antialias, False)
        return pixels[:: -1 if flip_rows else 1, :: -1 if flip_columns != mirror else 1].copy()

    def _decode_stored(self, box: Box, size: Size, antialias: bool, mirror: bool) -> Pixels:
        try:
            return self._decoder.decode(box, size, antialias, mirror)
        except InvalidArgumentError:
            raise
        except DAMAGE as error:
            raise self._damaged(error) from None

    def _check_pixels(self, what: str, size: Size) -> None:
        if size[0] * size[1] > self._max_pixels:
            raise InvalidArgumentError(
                f"{what} is {size[0]} pixels high and {size[1]} wide, "
                f"which is more than max_pixels={self._max_pixels}"
            )

    def _damaged(self, error: Exception) -> DataLossError:
        return DataLossError(f"the image cannot be decoded: {error}", self._path)
