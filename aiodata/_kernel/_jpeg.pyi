import numpy as np
from numpy.typing import NDArray

def read_header(data: bytes, /) -> tuple[int, int, bytes, int]:
    """The height, the width, the EXIF block, and how many bytes follow the header.

    Damage is a `ValueError`.
    """

def decode(
    data: bytes,
    shrink: int,
    box: tuple[float, float, float, float],
    antialias: bool,
    mirror: bool,
    output: NDArray[np.uint8],
    /,
) -> None:
    """Resize a box of the image into `output`, of shape (height, width, 3).

    The image is first made `shrink` times smaller (1, 2, 4 or 8), with its sides rounded up. `box`
    is the top, left, bottom and right in that. `mirror` swaps left and right. Damage is a
    `ValueError`.
    """
