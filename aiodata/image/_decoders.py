"""Decoding a box of an image as it is stored: by the kernel for JPEG, and otherwise by Pillow."""

import io
import re
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from aiodata import _kernel
from aiodata.errors import DataLossError, InvalidArgumentError

try:
    from PIL import Image, JpegImagePlugin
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

# What the decoders raise.
DAMAGE = (
    EOFError,
    LookupError,
    OSError,
    RuntimeError,
    SyntaxError,
    TypeError,
    ValueError,
    struct.error,
)
_END_OF_JPEG = b"\xff\xd9"
# By Pillow's names. It knows more formats, but some of those run other programs.
_STARTS = {
    "JPEG": re.compile(rb"\xff\xd8"),
    "PNG": re.compile(rb"\x89PNG"),
    "WEBP": re.compile(rb"RIFF....WEBP", re.DOTALL),
    "AVIF": re.compile(rb"....ftypavi[fs]", re.DOTALL),
    "GIF": re.compile(rb"GIF8[79]a"),
    "BMP": re.compile(rb"BM"),
    "TIFF": re.compile(rb"II[*+]\0|MM\0[*+]"),
    "PPM": re.compile(rb"P[1-6]\s"),
}


class KernelDecoder:
    """Decodes only the blocks of a JPEG that the box needs."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        height, width, self._exif, self._after_header = kernel.read_header(data)
        self.size = height, width

    def verify(self) -> None:
        _check_end_of_jpeg(self._data, len(self._data) - self._after_header)

    def exif(self) -> bytes:
        return self._exif

    def decode(self, box: Box, size: Size, antialias: bool, mirror: bool) -> Pixels:
        pixels = np.empty((*size, 3), np.uint8)
        kernel.decode(self._data, *_shrunk(box, size), antialias, mirror, pixels)
        return pixels


class PillowDecoder:
    """Decodes the whole image. For a JPEG it is also the kernel's oracle in tests."""

    def __init__(self, data: bytes, format: str) -> None:
        # `Image.open` would apply Pillow's own limit on pixels, whatever `max_pixels` says.
        self._data = data
        self._open = JpegImagePlugin.JpegImageFile if format == "JPEG" else Image.OPEN[format][0]
        with _pillows_limit():
            self._image = self._open(stream := io.BytesIO(data), "")
        self._header_bytes = stream.tell()
        self.size = self._image.height, self._image.width
        if self._image.mode == "F" or (self._image.mode == "I" and format != "PPM"):
            raise DataLossError("the image's values have no fixed range, so they are no colours")

    def verify(self) -> None:
        if self._image.format == "PNG":
            self._open(io.BytesIO(self._data), "").verify()  # decoding skips the checksums
        elif self._image.format == "JPEG":
            _check_end_of_jpeg(self._data, self._header_bytes)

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
        with _pillows_limit():
            image.load()
        if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image.info.pop("transparency", None)  # or `convert` would warn that it drops it
        return image if image.mode == "RGB" else image.convert("RGB")


def open_decoder(data: bytes) -> KernelDecoder | PillowDecoder:
    """Read the header. The format is told by the first bytes, since file names are often wrong."""
    for format, start in _STARTS.items():
        if start.match(data):
            if format == "JPEG" and kernel:
                return KernelDecoder(data)
            if format not in Image.OPEN:
                Image.init()
            if format not in Image.OPEN:
                raise InvalidArgumentError(f"this Pillow cannot decode {format}: upgrade it")
            return PillowDecoder(data, format)
    found = f"starts with {data[:16]!r}" if data else "is empty"
    raise DataLossError(f"expected an image ({', '.join(_STARTS)}), but the data {found}")


def _check_end_of_jpeg(data: bytes, header_bytes: int) -> None:
    """Decoding stops under the box, so otherwise only some crops would show that a file is cut."""
    if data.rfind(_END_OF_JPEG, header_bytes) >= 0:
        return
    # Some cameras write zeros in place of the marker. But an unfinished download has zeros too,
    # and they decode. The image is whole if other padding gives the same pixels.
    end = len(data.rstrip(b"\0")) + 1  # The last byte of the image may itself be a zero.
    if end < len(data):
        pixels = [
            JpegImagePlugin.JpegImageFile(io.BytesIO(data[:end] + padding * 64)).tobytes()
            for padding in (b"\0", b"\xaa")
        ]
        if pixels[0] == pixels[1]:
            return
    raise EOFError("the file is truncated")


@contextmanager
def _pillows_limit() -> Iterator[None]:
    """Some of its formats apply it by themselves."""
    try:
        yield
    except Image.DecompressionBombError as error:
        raise InvalidArgumentError(f"{error} See PIL.Image.MAX_IMAGE_PIXELS.") from None


def _shrunk(box: Box, size: Size) -> tuple[int, Box]:
    """How many times smaller a JPEG may be decoded with enough pixels left, and the box then."""
    top, left, bottom, right = box
    spare = min((bottom - top) / size[0], (right - left) / size[1])
    shrink = 8 if spare >= 8 else 4 if spare >= 4 else 2 if spare >= 2 else 1
    return shrink, (top / shrink, left / shrink, bottom / shrink, right / shrink)
