"""Labelled images, stored with one folder for each class."""

import operator
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import SupportsIndex

from aiodata._checks import require
from aiodata.errors import InvalidArgumentError

_SUFFIXES = ".avif .bmp .gif .jfif .jpeg .jpg .pbm .pgm .png .ppm .tif .tiff .webp"
_OTHER_IMAGES = (".heic", ".heif", ".jp2", ".jxl")


# As a dataclass it shows its paths to a state's fingerprint, which then refuses other images.
@dataclass(init=False, repr=False, eq=False)
class Folder:
    """A sequence of `(bytes, label)`, over a folder that has one folder for each class.

    A label is an index into `classes`. Images may lie at any depth in their class's folder, and
    come in sorted order. Hidden files and folders are left out, and links are followed.

    Args:
        root: A local folder, which is listed once, here.
        suffixes: How the names of images end, in any case. By default those of the formats that
            can be decoded. Giving them also says that images outside any class may be left out.

    Attributes:
        classes: The names of the classes' folders, sorted. An empty one counts too.
        paths: Each image's path within `root`.
        labels: Each image's label.

    Raises:
        FileNotFoundError: There is no such folder, or no class has an image.
        InvalidArgumentError: A link leads back to a folder that contains it. Or, with no
            `suffixes`, an image lies outside any class or is of a format that cannot be decoded.

    Examples:
        >>> import os, PIL.Image, aiodata.image
        >>> for name in ("dog", "cat"):
        ...     os.makedirs(f"pets/{name}")
        ...     PIL.Image.new("RGB", (64, 48)).save(f"pets/{name}/1.jpg")
        >>> pets = aiodata.image.Folder("pets")
        >>> [pets.classes[label] for data, label in Dataset.from_indexable(pets)]
        ['cat', 'dog']
    """

    classes: list[str]
    paths: tuple[str, ...]
    labels: tuple[int, ...]

    def __init__(
        self, root: str | os.PathLike[str], *, suffixes: Iterable[str] | None = None
    ) -> None:
        self._root = Path(root).expanduser().absolute()
        names = _SUFFIXES.split() if suffixes is None else suffixes
        wanted = tuple(map(str.lower, [names] if isinstance(names, str) else names))
        self.classes = [entry.name for entry in _entries(self._root) if entry.is_dir()]
        label_of = {name: label for label, name in enumerate(self.classes)}
        paths, left_out = [], []
        for path in _files(self._root, "", ()):
            if path.lower().endswith(wanted) and "/" in path:
                paths.append(path)
            elif path.lower().endswith(wanted + _OTHER_IMAGES):
                left_out.append(path)
        rule = f"an image must lie in its class's folder, and end in one of suffixes={wanted}"
        if not paths:
            raise FileNotFoundError(f"{self._root} holds no images: {rule}")
        if left_out and suffixes is None:
            some = f"{len(left_out)} of the images in {self._root}, such as {left_out[0]}"
            raise InvalidArgumentError(f"{some}, do not fit: {rule}. Pass suffixes= to go without")
        self.paths = tuple(paths)
        self.labels = tuple(label_of[path.partition("/")[0]] for path in paths)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: SupportsIndex) -> tuple[bytes, int]:
        at = operator.index(index)
        return (self._root / self.paths[at]).read_bytes(), self.labels[at]

    def __iter__(self) -> Iterator[tuple[bytes, int]]:
        return map(self.__getitem__, range(len(self)))

    def __repr__(self) -> str:
        return f"Folder({str(self._root)!r})"


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    with os.scandir(folder) as entries:
        shown = [entry for entry in entries if not entry.name.startswith((".", "__MACOSX"))]
    return sorted(shown, key=lambda entry: entry.name)


def _files(folder: Path, prefix: str, parents: tuple[Path, ...]) -> Iterator[str]:
    """The files at any depth, through links too."""
    real = folder.resolve()
    require(real not in parents, f"{folder} is a link to a folder that contains it")
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _files(Path(entry), f"{prefix}{entry.name}/", (*parents, real))
        else:
            yield prefix + entry.name
