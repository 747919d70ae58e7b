"""Namespaces, key ranges and printable addresses, which every store treats alike."""

import re
from urllib.parse import unquote, unquote_plus

from ..core.errors import ConfigurationError

PAST_ASCII = "\x80"
"""Appended to a prefix, it sorts above every key that starts with the prefix."""


def checked_namespace(namespace: str) -> str:
    if not re.fullmatch(r"[\w.:-]{1,128}", namespace, re.ASCII):
        raise ConfigurationError(
            f"aibatch_namespace is {namespace!r}. Use 1 to 128 ASCII letters, digits and the signs _ . : -"
        )
    return namespace


def scan_end(prefix: str, before: str | None) -> str:
    """A scan covers the keys from `prefix` up to, but not including, this one."""
    end = prefix + PAST_ASCII
    return end if before is None else min(end, before)


def safe_url(url: str) -> str:
    """The URL without credentials or options. It need not be well formed."""
    scheme, separator, rest = url.partition("://")
    if not separator or not re.fullmatch(r"[\w+.-]+", scheme):
        return "(not a URL)"
    without_secret_options = re.split(r"[?&]\w*(?:passw|pwd)\w*=", rest, flags=re.IGNORECASE)[0]
    return f"{scheme}://{without_secret_options.rpartition('@')[2].partition('?')[0]}"


def without_passwords(text: str, url: str) -> str:
    """A driver's message, with any password that `url` holds masked."""
    written = re.findall(r"://[^:/]*:(.+)@", url) + re.findall(r"(?i)(?:passw|pwd)\w*=([^&]+)", url)
    for password in written:
        for spelling in (password, unquote(password), unquote_plus(password)):
            text = text.replace(spelling, "***")
    return text


def malformed(url: str) -> ConfigurationError:
    return ConfigurationError(
        f"The store's URL, {safe_url(url)}, cannot be read. Check its port and options, "
        "and percent-encode any @ / ? or # in its password."
    )
