def read_size(data: bytes, /) -> tuple[int, int]:
    """The height and width, from the header. Damage is a `ValueError`."""

def decode(data: bytes, shrink: int, part: tuple[int, int, int, int], mirror: bool, /) -> bytes:
    """The RGB pixels of a part of the image, row after row. Damage is a `ValueError`.

    The image is first made `shrink` times smaller (1, 2, 4 or 8), with its sides rounded up.
    `part` is the top, left, height and width in that. `mirror` swaps the part's left and right.
    """
