"""Decoding, cropping and resizing of images. It needs the `image` extra."""

from aiodata.image._crops import center_crop, decode, random_resized_crop
from aiodata.image._folder import Folder

__all__ = ["Folder", "center_crop", "decode", "random_resized_crop"]
