"""What users ask for."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Literal, TypeAlias

Json: TypeAlias = dict[str, Any]
Kind: TypeAlias = Literal["text", "embedding", "image"]


@dataclass(slots=True)
class Request:
    """One question for a language model. A field left as `None` takes the default given to `submit`."""

    prompt: str | None = None
    _: KW_ONLY
    id: str | None = None
    """Any string. The request's position, if omitted."""
    messages: Sequence[Any] | None = None
    """A conversation of `{"role", "content"}` dicts, `Message`s, earlier `Result`s and `ToolResult`s."""
    system: str | None = None
    model: str | None = None
    """`"provider:model"`."""
    output: Any = None
    """A Pydantic model or a JSON Schema that the answer must fit."""
    max_tokens: int | None = None
    temperature: float | None = None
    reasoning: str | int | None = None
    """An effort such as `"low"`, or a budget in tokens."""
    tools: Sequence[Any] | None = None
    """JSON Schemas, Pydantic models or typed functions. They are described to the model, never run."""
    tool_choice: str | None = None
    """`"auto"`, `"none"`, `"required"` or a tool's name."""
    attachments: Sequence[Any] | None = None
    """Images and PDFs: `Attachment`s, bytes, paths or URLs."""
    cache_system: bool | None = None
    """Mark the system prompt for the vendor's prompt cache."""
    metadata: Any = None
    """Anything JSON can hold. It comes back on the result and is not sent."""
    extra: Json | None = None
    """Vendor fields, merged into the body."""
    body: Json | None = None
    """A ready vendor body, sent as it is."""
    endpoint: str | None = None


@dataclass(slots=True)
class EmbeddingRequest:
    """One text to turn into a vector."""

    text: str
    _: KW_ONLY
    id: str | None = None
    model: str | None = None
    dimensions: int | None = None
    metadata: Any = None
    extra: Json | None = None


@dataclass(slots=True)
class ImageRequest:
    """One picture to generate."""

    prompt: str
    _: KW_ONLY
    id: str | None = None
    model: str | None = None
    n: int | None = None
    size: str | None = None
    """Such as `"1024x1024"`."""
    aspect_ratio: str | None = None
    """Such as `"16:9"`."""
    metadata: Any = None
    extra: Json | None = None


@dataclass(slots=True, kw_only=True)
class ResolvedRequest:
    """Exactly what would be sent for a request. `submit` accepts it."""

    provider: str
    model: str
    endpoint: str
    body: Json
    line: Json = field(default_factory=dict, repr=False)
    """The body as one line of the vendor's batch."""
    id: str | None = None
    output: Any = None
    metadata: Any = None


AnyRequest: TypeAlias = Request | EmbeddingRequest | ImageRequest | ResolvedRequest
