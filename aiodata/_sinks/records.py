"""Writing the formats that store one element after another."""

from collections.abc import Callable, Iterator
from typing import IO, Any

from aiodata._elements.columns import Items
from aiodata._formats.format import Misfit

Encode = Callable[[Any], bytes]


class RecordEncoder:
    """Writes one file. `size` counts its bytes before compression."""

    schema: str | None = None

    def __init__(self, stream: IO[bytes], encode: Encode, ending: bytes = b"") -> None:
        self.size = 0
        self._stream, self._encode, self._ending = stream, encode, ending

    def write(self, items: Items, first: int, limit: float) -> int:
        """Write elements, numbered from `first`, until `size` reaches `limit`. Count them."""
        count = 0
        for data in encoded(self._encode, items, first):
            self._stream.write(data)
            self.size, count = self.size + len(data), count + 1
            if self.size >= limit:
                break
        return count

    def finish(self) -> None:
        self._stream.write(self._ending)


def encoded(encode: Encode, items: Items, first: int) -> Iterator[bytes]:
    for number, element in enumerate(items, first):
        try:
            yield encode(element)
        except Misfit as misfit:
            raise misfit.of_element(number) from None
        except (TypeError, ValueError) as error:
            raise Misfit(f"cannot be stored: {error}").of_element(number) from error
