"""The public decoders. Each chooses a box of the image and a size for it."""

import math
from collections.abc import Sequence

import numpy as np

from aiodata._checks import check_integer
from aiodata.errors import InvalidArgumentError
from aiodata.image._decoders import Box, Pixels, Size
from aiodata.image._encoded import Data, EncodedImage

_MAX_PIXELS = 1 << 27
_ATTEMPTS = 10  # at a random box that fits, as in the recipe that Inception made usual


def decode(
    data: Data,
    *,
    crop: tuple[int, int, int, int] | None = None,
    size: int | tuple[int, int] | None = None,
    antialias: bool = True,
    apply_exif_orientation: bool = True,
    max_pixels: int = _MAX_PIXELS,
) -> Pixels:
    """Decode an image, or a part of it, to a `uint8` RGB array of shape (height, width, 3).

    Of a JPEG, only the blocks that are needed are decoded, at no more scale than `size` needs.
    Grey and CMYK become RGB, and alpha is dropped.

    Args:
        data: The bytes of an image file, or its `Path`, which a `DataLossError` names.
        crop: The `(top, left, height, width)` to keep, in the upright image. By default all of it.
        size: The `(height, width)` to resize to, bilinearly. One number stands for both.
        antialias: Whether shrinking averages all the pixels, or only the nearest four.
        apply_exif_orientation: Whether to turn the image upright, as its EXIF data says.
        max_pixels: A larger image or result is refused before anything is decoded. The default
            is 2**27.

    Raises:
        DataLossError: The data is damaged, or of another format.
        InvalidArgumentError: `crop` reaches outside the image, or `max_pixels` is exceeded.

    Examples:
        >>> import io, PIL.Image, aiodata.image
        >>> PIL.Image.new("RGB", (640, 480)).save(file := io.BytesIO(), "JPEG")
        >>> aiodata.image.decode(file.getvalue(), crop=(0, 0, 300, 400), size=(30, 40)).shape
        (30, 40, 3)
    """
    image = EncodedImage(data, apply_exif_orientation, max_pixels)
    top, left, height, width = (0, 0, image.height, image.width) if crop is None else _crop(crop)
    if top + height > image.height or left + width > image.width:
        raise InvalidArgumentError(
            f"crop={crop} is (top, left, height, width), and reaches outside an image that is "
            f"{image.height} pixels high and {image.width} wide"
        )
    box = top, left, top + height, left + width
    return image.decode(box, (height, width) if size is None else _size(size), antialias)


def random_resized_crop(
    data: Data,
    rng: np.random.Generator,
    size: int | tuple[int, int],
    *,
    scale: tuple[float, float] = (0.08, 1),
    ratio: tuple[float, float] = (3 / 4, 4 / 3),
    flip: bool = False,
    antialias: bool = True,
    apply_exif_orientation: bool = True,
    max_pixels: int = _MAX_PIXELS,
) -> Pixels:
    """Decode a random part of an image at one size: the usual ImageNet augmentation.

    It draws as torchvision's `RandomResizedCrop` does: if ten draws give no part that fits, it
    takes the largest central one within `ratio`.

    Args:
        data: The bytes of an image file, or its `Path`, which a `DataLossError` names.
        rng: The source of the draws, such as the one that `random_map` gives.
        size: The result's `(height, width)`. One number stands for both.
        scale: The least and greatest share of the image's area. It is drawn uniformly.
        ratio: The least and greatest width over height. Its logarithm is drawn uniformly.
        flip: Whether to swap left and right, half of the time.
        antialias: As in `decode`.
        apply_exif_orientation: As in `decode`.
        max_pixels: As in `decode`.

    Raises:
        DataLossError: The data is damaged, or of another format.
        InvalidArgumentError: An argument is out of range, or `max_pixels` is exceeded.

    Examples:
        >>> import io, PIL.Image, aiodata.image
        >>> PIL.Image.new("RGB", (640, 480)).save(file := io.BytesIO(), "JPEG")
        >>> def augment(data, rng):
        ...     return aiodata.image.random_resized_crop(data, rng, 224, flip=True)
        >>> images = Dataset.from_iterable([file.getvalue()]).random_map(augment, seed=0)
        >>> [pixels.shape for pixels in images]
        [(224, 224, 3)]
    """
    if not isinstance(rng, np.random.Generator):
        raise InvalidArgumentError(f"rng must be a numpy Generator, not {rng!r:.80}")
    _check_bounds("scale", scale, 1)
    _check_bounds("ratio", ratio, math.inf)
    image = EncodedImage(data, apply_exif_orientation, max_pixels)
    box = _random_box(image.height, image.width, rng, scale, ratio)
    return image.decode(box, _size(size), antialias, bool(flip) and rng.random() < 0.5)


def center_crop(
    data: Data,
    size: int | tuple[int, int],
    *,
    resize: int | None = None,
    antialias: bool = True,
    apply_exif_orientation: bool = True,
    max_pixels: int = _MAX_PIXELS,
) -> Pixels:
    """Decode the middle of an image, as is usual for evaluation.

    Args:
        data: The bytes of an image file, or its `Path`, which a `DataLossError` names.
        size: The result's `(height, width)`. One number stands for both.
        resize: The length of the image's shorter side before the crop. By default it stays.
        antialias: As in `decode`.
        apply_exif_orientation: As in `decode`.
        max_pixels: As in `decode`.

    Raises:
        DataLossError: The data is damaged, or of another format.
        InvalidArgumentError: The image is smaller than `size`, or `max_pixels` is exceeded.

    Examples:
        >>> import io, PIL.Image, aiodata.image
        >>> PIL.Image.new("RGB", (640, 480)).save(file := io.BytesIO(), "JPEG")
        >>> aiodata.image.center_crop(file.getvalue(), 224, resize=256).shape
        (224, 224, 3)
    """
    height, width = _size(size)
    image = EncodedImage(data, apply_exif_orientation, max_pixels)
    shorter = min(image.height, image.width)
    resize = shorter if resize is None else _integer("resize", resize, 1)
    full_height, full_width = image.height * resize // shorter, image.width * resize // shorter
    if height > full_height or width > full_width:
        raise InvalidArgumentError(
            f"size={size} does not fit in an image that is {full_height} pixels high and "
            f"{full_width} wide: pass resize={max(height, width)} or more"
        )
    top, bottom = _middle(height, full_height, image.height)
    left, right = _middle(width, full_width, image.width)
    return image.decode((top, left, bottom, right), (height, width), antialias)


def _middle(kept: int, resized: int, original: int) -> tuple[float, float]:
    """Where the `kept` middle pixels of a resized side start and end on the original."""
    start = round((resized - kept) / 2)
    return start * original / resized, (start + kept) * original / resized


def _random_box(
    height: int,
    width: int,
    rng: np.random.Generator,
    scale: tuple[float, float],
    ratio: tuple[float, float],
) -> Box:
    draw = rng.random  # one number at a time, since numpy lets go of the GIL to fill an array
    for _ in range(_ATTEMPTS):
        for_area, for_aspect, for_top, for_left = draw(), draw(), draw(), draw()
        area = height * width * (scale[0] + for_area * (scale[1] - scale[0]))
        aspect = ratio[0] * (ratio[1] / ratio[0]) ** for_aspect
        rows, columns = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < rows <= height and 0 < columns <= width:
            top, left = int(for_top * (height - rows + 1)), int(for_left * (width - columns + 1))
            break
    else:
        rows = max(1, min(height, round(width / ratio[0])))
        columns = max(1, min(width, round(height * ratio[1])))
        top, left = (height - rows) // 2, (width - columns) // 2
    return top, left, top + rows, left + columns


def _integer(name: str, value: int, minimum: int) -> int:
    check_integer(name, value, minimum)
    return int(value)  # a narrow numpy integer could overflow


def _size(size: int | Sequence[int]) -> Size:
    if type(size) is int and size > 0:
        return size, size
    sides = size if isinstance(size, Sequence | np.ndarray) else (size, size)
    if len(sides) != 2:
        raise InvalidArgumentError(f"size must be a number or (height, width), not {size!r}")
    return _integer("size", sides[0], 1), _integer("size", sides[1], 1)


def _crop(crop: Sequence[int]) -> list[int]:
    if np.shape(crop) != (4,):
        raise InvalidArgumentError(f"crop must be (top, left, height, width), not {crop!r}")
    names = "crop's top", "crop's left", "crop's height", "crop's width"
    return list(map(_integer, names, crop, (0, 0, 1, 1)))


def _check_bounds(name: str, bounds: tuple[float, float], most: float) -> None:
    is_pair = isinstance(bounds, (tuple, list)) and len(bounds) == 2
    if not (is_pair and 0 < bounds[0] <= bounds[1] <= most and math.isfinite(bounds[1])):
        raise InvalidArgumentError(
            f"{name} must be (low, high) with 0 < low <= high <= {most}, not {bounds!r}"
        )
