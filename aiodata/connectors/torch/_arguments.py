"""Checks of the arguments that the loader and the iterable dataset share."""

from numbers import Integral

from aiodata import Dataset, InvalidArgumentError


def check_dataset(value: object) -> None:
    if not isinstance(value, Dataset):
        raise InvalidArgumentError(f"expected a Dataset, not {value!r:.80}")


def check_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 0:
        raise InvalidArgumentError(f"{name} must be an integer of at least 0, not {value!r}")
