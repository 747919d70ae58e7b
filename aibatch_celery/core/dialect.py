"""The seam between the engine and a wire format."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, TypeAlias

from .content import Content
from .failure import Failure
from .output import Output
from .request import Json, Kind
from .usage import Usage

Warn: TypeAlias = Callable[[str], None]


class Reply(NamedTuple):
    """The few facts of a body that are worked out for every request, while collecting."""

    text: str | None
    finish_reason: str | None
    """`stop`, `length`, `tool_calls`, `refused` or `error`; else the vendor's own word."""
    usage: Usage
    failure: Failure | None = None
    """A refusal or a fault inside a 200. Being cut short is not one: the text may still serve."""
    cost: str | None = None
    """The vendor's own charge for this request, in dollars, as a decimal string."""
    model: str | None = None


class Dialect(Protocol):
    """Turns a request into a body, and a body into a result."""

    @property
    def kind(self) -> Kind: ...

    def encode(self, request: Any, model: str, output: Output | None, warn: Warn) -> Json:
        """The body for a request of this dialect's kind, whose defaults are already filled in.

        `extra` is merged in afterwards. A `prompt` or `text` must appear as one whole JSON string, and
        must not shape the rest of the body: what requests share is encoded once, and each is spliced in.

        Raises `InvalidRequest`, naming the feature, for whatever cannot be expressed.
        """

    def output_cap(self, body: Json) -> int | None:
        """The most output tokens (or images) that this request body allows, if it says."""

    def read(self, body: Json) -> Reply:
        """Runs once for every result, so it does as little as it can."""

    def content(self, body: Json) -> list[Content]:
        """Every part of the answer, in order. Runs only when a user asks."""
