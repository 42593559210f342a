"""Telling URLs from paths, and showing them without their secrets."""

import re

_PASSWORD = re.compile(r"(?<=://)[^/@:]*:[^/]*@")
_QUERY = re.compile(r"(https?://[^?\s]*)\?\S*")


def is_url(path: str) -> bool:
    return "://" in path


def is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def without_query(path: str) -> str:
    return path.partition("?")[0] if is_http(path) else path


def without_secrets(text: str) -> str:
    """Drop the password and the query, which may be a signature, from each URL in the text."""
    return _PASSWORD.sub("", _QUERY.sub(r"\1", without_query(text)))
