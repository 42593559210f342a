"""Decoding a box of an image as it is stored: by the kernel for JPEG, and otherwise by Pillow."""

import io
import struct
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from aiodata import _kernel
from aiodata.errors import DataLossError, InvalidArgumentError

try:
    from PIL import Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin
except ModuleNotFoundError:
    raise ModuleNotFoundError(
        "aiodata.image needs Pillow: pip install pillow", name="PIL"
    ) from None

if TYPE_CHECKING:
    from aiodata._kernel import _jpeg as kernel
else:
    kernel = _kernel.load("_jpeg", "decodes JPEGs", "a C compiler and libjpeg-turbo's headers")

Pixels = NDArray[np.uint8]
Size = tuple[int, int]  # height and width
Box = tuple[float, float, float, float]  # top, left, bottom and right

DAMAGE = (EOFError, OSError, SyntaxError, ValueError, struct.error)  # what the decoders raise
_END_OF_JPEG = b"\xff\xd9"


class KernelDecoder:
    """Decodes only the blocks of a JPEG that the box needs."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        height, width, self._exif, after_header = kernel.read_header(data)
        self.size = height, width
        # Decoding stops under the box, so otherwise only some crops would show that a file is cut.
        if data.rfind(_END_OF_JPEG, len(data) - after_header) < 0:
            raise EOFError("the file is truncated")

    def exif(self) -> bytes:
        return self._exif

    def decode(self, box: Box, size: Size, antialias: bool, mirror: bool) -> Pixels:
        pixels = np.empty((*size, 3), np.uint8)
        kernel.decode(self._data, *_shrunk(box, size), antialias, mirror, pixels)
        return pixels


class PillowDecoder:
    """Decodes the whole image. For a JPEG it is also the kernel's oracle in tests."""

    def __init__(self, data: bytes, format: type[ImageFile.ImageFile]) -> None:
        # `Image.open` would apply Pillow's own limit on pixels, whatever `max_pixels` says.
        try:
            self._image = format(io.BytesIO(data))
        except Image.DecompressionBombError as error:  # it still does to WebP and animated PNG
            raise InvalidArgumentError(f"{error} See PIL.Image.MAX_IMAGE_PIXELS.") from None
        self.size = self._image.height, self._image.width
        if format is PngImagePlugin.PngImageFile:
            format(io.BytesIO(data)).verify()  # decoding skips the checksums

    def exif(self) -> bytes:
        if self._image.format == "PNG":
            self._image.load()  # it may come after the pixels
        exif = self._image.info.get("exif")
        return exif if isinstance(exif, bytes) else b""

    def decode(self, box: Box, size: Size, antialias: bool, mirror: bool) -> Pixels:
        if self._image.format == "JPEG":
            shrink, box = _shrunk(box, size)
            self._image.draft(None, (self.size[1] // shrink, self.size[0] // shrink))
        top, left, bottom, right = box
        image, edges, bilinear = self._rgb(), (left, top, right, bottom), Image.Resampling.BILINEAR
        if antialias:
            image = image.resize(size[::-1], bilinear, edges)
        else:
            image = image.transform(size[::-1], Image.Transform.EXTENT, edges, bilinear)
        return np.array(image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if mirror else image)

    def _rgb(self) -> Image.Image:
        image: Image.Image = self._image
        image.load()
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image.info.pop("transparency", None)  # or `convert` would warn that it drops it
        return image if image.mode == "RGB" else image.convert("RGB")


def open_decoder(data: bytes) -> KernelDecoder | PillowDecoder:
    """Read the header. The format is told by the first bytes, since file names are often wrong."""
    if data.startswith(b"\xff\xd8"):
        return KernelDecoder(data) if kernel else PillowDecoder(data, JpegImagePlugin.JpegImageFile)
    if data.startswith(b"\x89PNG"):
        return PillowDecoder(data, PngImagePlugin.PngImageFile)
    if data.startswith(b"RIFF") and data.startswith(b"WEBP", 8):
        return PillowDecoder(data, WebPImagePlugin.WebPImageFile)
    found = f"starts with {data[:16]!r}" if data else "is empty"
    raise DataLossError(f"expected a JPEG, PNG or WebP image, but the data {found}")


def _shrunk(box: Box, size: Size) -> tuple[int, Box]:
    """How many times smaller a JPEG may be decoded with enough pixels left, and the box then."""
    top, left, bottom, right = box
    spare = min((bottom - top) / size[0], (right - left) / size[1])
    shrink = 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1
    return shrink, (top / shrink, left / shrink, bottom / shrink, right / shrink)
