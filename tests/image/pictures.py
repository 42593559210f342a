"""Encoded images for the tests, and what Pillow makes of them."""

import io

import numpy as np
from PIL import Image

BILINEAR = Image.Resampling.BILINEAR


def picture(height=61, width=83, mode="RGB"):
    """Sharp detail in each channel, so that a shift by a fraction of a pixel shows."""
    bands = Image.getmodebands(mode)
    noise = np.random.default_rng([height, width]).bytes(height * width * bands)
    return Image.frombytes(mode, (width, height), noise)


def encode(image, format="JPEG", **options):
    image.save(file := io.BytesIO(), format, **options)
    return file.getvalue()


def by_pillow(data):
    return Image.open(io.BytesIO(data)).convert("RGB")


def assert_close(pixels, expected, within=0):
    assert pixels.dtype == np.uint8 and pixels.shape == np.shape(expected)
    assert pixels.flags.c_contiguous and pixels.flags.writeable
    assert np.abs(pixels - np.asarray(expected, int)).max() <= within
