"""Token counts, with one meaning for every vendor."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Usage(NamedTuple):
    """What a request or a batch consumed. The first two are totals; the other tokens are shares of them."""

    input_tokens: int = 0
    """Includes cache reads and writes."""
    output_tokens: int = 0
    """Includes reasoning and image tokens."""
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    """Includes the long-lived writes."""
    long_cache_write_tokens: int = 0
    """Writes to a cache that lasts an hour or more, which cost more."""
    reasoning_tokens: int = 0
    output_image_tokens: int = 0
    images: int = 0
    """Generated images."""
    web_searches: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def total_usage(usages: Iterable[Sequence[int]]) -> Usage:
    return Usage(*map(sum, zip(*usages, strict=True)))
