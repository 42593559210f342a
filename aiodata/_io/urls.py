"""Telling URLs from paths, and showing them without their secrets."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

# Over HTTP a lone user name is a token. Elsewhere it may be part of the place, as in abfs://.
_PASSWORD = re.compile(r"(?<=://)[^/@:]*:[^/]*@|(?:(?<=http://)|(?<=https://))[^/\s]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?\S*")


def is_url(path: str) -> bool:
    return "://" in path


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_http(path) else path


def without_secrets(text: str) -> str:
    """Drop the password and the query, which may be a signature, from each URL in the text."""
    if "?" not in text and "@" not in text:
        return text
    return _PASSWORD.sub("", _QUERY.sub(r"\1", without_query(text)))


@contextmanager
def hiding_secrets() -> Iterator[None]:
    """Replace an error of fsspec that shows a whole URL."""
    try:
        yield
    except Exception as error:
        if (cause := without_secrets(str(error))) == str(error):
            raise
        kind = FileNotFoundError if isinstance(error, FileNotFoundError) else OSError
        raise kind(cause) from None
