"""EXIF orientation: how a camera says that its stored pixels must be turned to be upright."""

import struct
from contextlib import suppress
from typing import NamedTuple

_ORIENTATION_TAG = 0x0112
_ENTRY_BYTES = 12


class Orientation(NamedTuple):
    """The steps from the stored pixels to the upright ones, in order."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False


AS_STORED = Orientation()
_BY_NUMBER = {
    2: Orientation(flip_columns=True),
    3: Orientation(flip_rows=True, flip_columns=True),
    4: Orientation(flip_rows=True),
    5: Orientation(transpose=True),
    6: Orientation(transpose=True, flip_columns=True),
    7: Orientation(transpose=True, flip_rows=True, flip_columns=True),
    8: Orientation(transpose=True, flip_rows=True),
}


def read_orientation(exif: bytes) -> Orientation:
    """EXIF that is damaged counts as absent, as it does in image viewers."""
    if not exif:
        return AS_STORED
    tiff = exif.removeprefix(b"Exif\0\0")
    order = "<" if tiff.startswith(b"II") else ">"
    with suppress(struct.error):
        (directory,) = struct.unpack_from(order + "I", tiff, 4)
        (count,) = struct.unpack_from(order + "H", tiff, directory)
        for at in range(directory + 2, directory + 2 + count * _ENTRY_BYTES, _ENTRY_BYTES):
            tag, _type, _count, number = struct.unpack_from(order + "HHIH", tiff, at)
            if tag == _ORIENTATION_TAG:
                return _BY_NUMBER.get(number, AS_STORED)
    return AS_STORED
