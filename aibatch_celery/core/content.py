"""The parts of an answer, and the messages of a conversation."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, TypeAlias


class Native(NamedTuple):
    """A part as the vendor wrote it, so that it can be sent back with its signature."""

    format: str
    data: Any = None
    """`None` when a neighbouring part holds the whole vendor item."""


@dataclass(frozen=True, slots=True)
class Part:
    _: KW_ONLY
    native: Native | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True, slots=True)
class Text(Part):
    type: ClassVar[Literal["text"]] = "text"
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning(Part):
    type: ClassVar[Literal["reasoning"]] = "reasoning"
    text: str
    """Empty when the vendor hides or encrypts it."""


@dataclass(frozen=True, slots=True)
class ToolCall(Part):
    """A call that the model wants you to make. Tools that the vendor ran itself are `Other` parts."""

    type: ClassVar[Literal["tool_call"]] = "tool_call"
    id: str
    name: str
    arguments: Any
    """Parsed; the model's own text if that was not JSON."""


@dataclass(frozen=True, slots=True)
class ToolResult(Part):
    """What a tool returned, for the `ToolCall` with this `id`."""

    type: ClassVar[Literal["tool_result"]] = "tool_result"
    id: str
    content: Any
    """Text, or anything JSON can hold."""
    is_error: bool = False


@dataclass(frozen=True, slots=True)
class Source(Part):
    """A page or document that the answer cites."""

    type: ClassVar[Literal["source"]] = "source"
    url: str | None = None
    title: str | None = None


@dataclass(frozen=True, slots=True)
class File(Part):
    """A generated image or other file."""

    type: ClassVar[Literal["file"]] = "file"
    media_type: str | None
    data: bytes | None = field(default=None, repr=False)
    url: str | None = None


@dataclass(frozen=True, slots=True)
class Embedding(Part):
    type: ClassVar[Literal["embedding"]] = "embedding"
    values: list[float]


@dataclass(frozen=True, slots=True)
class Other(Part):
    """A vendor part that has no class of its own."""

    type: ClassVar[Literal["other"]] = "other"
    data: Any


Content: TypeAlias = Text | Reasoning | ToolCall | ToolResult | Source | File | Embedding | Other


@dataclass(frozen=True, slots=True)
class Attachment:
    """An image or a PDF to show the model: its bytes, or a URL for the vendor to fetch."""

    type: ClassVar[Literal["attachment"]] = "attachment"
    data: bytes | None = field(default=None, repr=False)
    _: KW_ONLY
    url: str | None = None
    media_type: str | None = None
    """Worked out from the bytes or the URL's ending, if omitted."""
    name: str | None = None


@dataclass(frozen=True, slots=True)
class Message:
    """One turn of a conversation."""

    role: str
    """`"user"`, `"assistant"`, `"system"` or `"tool"`."""
    content: str | Sequence[Content | Attachment | str]
