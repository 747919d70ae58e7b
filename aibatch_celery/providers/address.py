"""Where a provider's calls go, and the credentials that they carry."""

import os
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import httpx

from ..core.errors import Outage, Refusal
from .settings import Secret
from .wire import origin_of

_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_HEADER_VALUE = re.compile(r"[\t\x20-\x7e]*")


class Address(NamedTuple):
    """A base URL, with the credentials that were written into it set apart."""

    origin: str
    path: str
    query: tuple[tuple[str, str], ...]
    basic_auth: str | None
    secrets: tuple[str, ...]

    def __repr__(self) -> str:
        return self.origin


@lru_cache(maxsize=256)
def parse_address(base_url: str) -> Address | None:
    try:
        url = httpx.URL(base_url.strip())
    except (httpx.InvalidURL, ValueError):
        return None
    if url.scheme not in ("http", "https") or not url.raw_host or (url.port or 0) >= 2**16:
        return None
    basic = "Basic " + b64encode(f"{url.username}:{url.password}".encode()).decode() if url.userinfo else None
    query = tuple(url.params.multi_items())
    secrets = (url.username, url.password, basic or "", url.query.decode(), *(value for _, value in query))
    return Address(origin_of(url), url.raw_path.decode().partition("?")[0].rstrip("/"), query, basic, secrets)


def from_environment(variables: Sequence[str]) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)


def reveal(secret: Secret | None, setting: str) -> str | None:
    """A key, from the string or function that was configured."""
    try:
        value = secret() if callable(secret) else secret
    except Exception as error:
        kind = type(error).__name__
    else:
        if value is not None and not isinstance(value, str):
            raise Refusal(f"The function in {setting} must return a string.", unsent=True)
        return (value or "").strip() or None
    # Only the type is told: the error of a token service can quote a client secret.
    raise Outage(f"The function in {setting} raised {kind}.", unsent=True)


def header_lines(text: str) -> dict[str, str]:
    """Headers written one to a line, as the vendors' SDKs read them from a variable."""
    pairs = (line.partition(":") for line in text.split("\n"))
    return {name.strip(): value.strip() for name, colon, value in pairs if colon}


def merge_headers(*layers: Mapping[str, Any]) -> httpx.Headers:
    """Later layers win. A bad value is refused here, because the HTTP library's error would quote it."""
    merged: dict[str, str] = {}
    for layer in layers:
        for name, value in layer.items():
            if not _HEADER_NAME.fullmatch(name):
                raise Refusal("A header's name holds a character that HTTP does not allow.", unsent=True)
            if not isinstance(value, str) or not _HEADER_VALUE.fullmatch(value):
                raise Refusal(f"The {name} header, or its key, must be one line of ASCII text.", unsent=True)
            merged[name.lower()] = value.strip()
    return httpx.Headers(merged)
