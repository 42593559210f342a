"""Checks of arguments and of optional packages, with the messages that users see."""

import importlib
import numbers
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType

from aiodata.errors import InvalidArgumentError

AUTOTUNE = -1


def require(condition: object, message: str) -> None:
    """Raise `InvalidArgumentError` unless a condition holds.

    Args:
        condition: Any true value passes.
        message: What is wrong, and what to do.

    Examples:
        >>> require([], "give at least one topic")
        Traceback (most recent call last):
        aiodata.errors.InvalidArgumentError: give at least one topic
    """
    if not condition:
        raise InvalidArgumentError(message)


def check_integer(name: str, value: object, minimum: int | None = None) -> None:
    """Refuse all but an integer. A `bool` is not one.

    Args:
        name, value: The argument's name, for the message, and what it was given.
        minimum: The least that it may be.

    Examples:
        >>> check_integer("attempts", 3, minimum=1)
    """
    if not isinstance(value, (int, numbers.Integral)) or isinstance(value, bool):
        raise InvalidArgumentError(f"{name} must be an integer, not {value!r}")
    if minimum is not None and int(value) < minimum:
        raise InvalidArgumentError(f"{name} must be at least {minimum}, not {value}")


def check_tunable(name: str, value: object, minimum: int = 1) -> None:
    """Accept `None`, `AUTOTUNE` or a count."""
    if value is not None and value != AUTOTUNE:
        check_integer(name, value, minimum)


def check_positive(name: str, value: object) -> None:
    """Refuse all but a number above zero.

    Args:
        name, value: The argument's name, for the message, and what it was given.

    Examples:
        >>> check_positive("timeout", 0.5)
    """
    if not isinstance(value, numbers.Real) or not float(value) > 0:
        raise InvalidArgumentError(f"{name} must be a number above zero, not {value!r}")


def check_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        listed = ", ".join(map(repr, choices))
        raise InvalidArgumentError(f"{name} must be one of {listed}, not {value!r}")


# `hasattr` on a type is slow where it fails.
_remembered: Callable[[Callable[[type], bool]], Callable[[type], bool]] = lru_cache(256)


@_remembered
def awaits(kind: type) -> bool:
    """Whether values of a type are awaitable. It is quick enough to ask for each element.

    Args:
        kind: The type of what a user's function has returned.

    Examples:
        >>> awaits(int)
        False
    """
    return hasattr(kind, "__await__")


def on_by_default(flag: object) -> bool:
    return flag is None or bool(flag)


def import_extra(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional package, or say which one to install.

    Args:
        module: What to import.
        purpose: What needs it, for the message.
        package: The name to install, if that is another.

    Examples:
        >>> import_extra("json", "this example").dumps(1)
        '1'
    """
    top = module.partition(".")[0]
    package = package or top
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name not in (top, package):
            raise
        message = f"{purpose} needs the {package} package: pip install {package}"
        raise ModuleNotFoundError(message, name=package) from None
