"""What only the kernel does for JPEGs."""

import numpy as np
import pytest

import aiodata as ad
from aiodata import image
from aiodata.image import _decoders
from tests.image.pictures import assert_close, by_pillow, encode, picture

pytestmark = pytest.mark.usefixtures("kernel_built")


def test_lost_blocks_are_an_error_and_those_under_the_crop_are_not_read():
    data = encode(picture(200, 40))
    holed = data[: len(data) // 2] + data[-2:]
    assert_close(image.decode(holed, crop=(0, 0, 20, 40)), by_pillow(data).crop((0, 0, 40, 20)))
    with pytest.raises(ad.DataLossError, match="premature end"):
        image.decode(holed)


def test_endless_scans_are_refused():
    data = encode(picture(8, 8), progressive=True)
    first = data.index(b"\xff\xda")
    scan = data[first : data.index(b"\xff\xc4", first)]
    scan = scan[:13] + b"\0" + scan[14:]  # at full precision, so that it may be repeated
    with pytest.raises(ad.DataLossError, match="too many scans"):
        image.decode(data[:first] + scan * 1000 + data[-2:])


@pytest.mark.parametrize(
    ("shrink", "box", "output"),
    [
        (0, (0, 0, 1, 1), np.empty((2, 2, 3), np.uint8)),
        (2, (0, 0, 5, 4), np.empty((2, 2, 3), np.uint8)),
        (1, (-1, 0, 1, 1), np.empty((2, 2, 3), np.uint8)),
        (1, (0, 1, 1, 1), np.empty((2, 2, 3), np.uint8)),
        (1, (0, 0, 1, np.nan), np.empty((2, 2, 3), np.uint8)),
        (1, (0, 0, 1, 1), np.empty((0, 2, 3), np.uint8)),
        (1, (0, 0, 1, 1), np.empty((2, 2, 2), np.uint8)),
        (1, (0, 0, 1, 1), np.empty((2, 2, 3), np.uint8)[::-1]),
        (1, (0, 0, 1, 1), bytearray(12)),
    ],
)
def test_wrong_arguments(shrink, box, output):
    with pytest.raises(ValueError):
        _decoders.kernel.decode(encode(picture(8, 8)), shrink, box, True, False, output)
