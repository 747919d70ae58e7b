"""What a row holds in each of a batch's tables.

| Table            | Note       | Data                               |
| ---------------- | ---------- | ---------------------------------- |
| `ids`            | user's id  | metadata as JSON, or nothing       |
| `outputs`        | nothing    | a dumped `Output`                  |
| `requests/…`     | `Slip`     | the body                           |
| `fallback`       | `Slip`     | the body for the fallback model    |
| `results/TOKEN`  | `Verdict`  | a `Digest`, a tab, the raw line    |
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .failure import ErrorKind, Failure
from .output import Output

IDS = "ids"
OUTPUTS = "outputs"
FALLBACK = "fallback"


class Slip(NamedTuple):
    """What is known of a request without unpacking its body."""

    target: int
    """An index into `Record.targets`."""
    output: int | None
    """A position in the `outputs` table."""
    group: str
    cap: int | None
    """The most output that the body allows."""
    tokens: int
    size: int


class Digest(NamedTuple):
    """What was read from a line while collecting, so that it need not be parsed again."""

    text: str | None = None
    finish_reason: str | None = None
    usage: list[int] | None = None
    """`None` when the vendor gave no answer."""
    failure: list[Any] | Failure | None = None
    cost: str | None = None
    model: str | None = None
    path: tuple[str, ...] | None = None
    """`None` when there is no decodable line."""


class Verdict(NamedTuple):
    target: int
    output: int | None
    failure: list[Any] | Failure | None = None
    """The vendor's failure, or what validation found while collecting."""
    resent: bool = False
    """A later part holds this request's final outcome."""
    share: str | None = None
    """Its share of a total that the vendor reported."""


def failure_from(stored: list[Any] | Failure) -> Failure:
    kind, *rest = stored
    return Failure(ErrorKind(kind), *rest)


def judge(output: Output | None, text: str | None, finish_reason: str | None) -> tuple[Any, Failure | None]:
    """The validated answer, or what is wrong with an answer that the vendor counts as a success."""
    if finish_reason == "tool_calls":
        return None, None
    if output is not None:
        return output.parse(text, finish_reason)
    if finish_reason == "length" and not text:
        message = "The token limit was reached before any text. Raise `max_tokens`."
        return None, Failure(ErrorKind.TRUNCATED, message, "length")
    return None, None


def dig(value: Any, path: Sequence[str]) -> Any:
    for key in path:
        value = value[key]
    return value
