"""What every wire format needs in order to write a request."""

from base64 import b64encode
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Flag, auto
from hashlib import sha256
from itertools import groupby
from typing import Any, NamedTuple, NoReturn

from pydantic_core import from_json, to_json

from ..core.attachments import PDF, load_attachments
from ..core.content import Attachment, File, Text, ToolCall, ToolResult
from ..core.conversation import ANY_FORMAT, load_messages
from ..core.dialect import Warn
from ..core.errors import InvalidRequest
from ..core.request import Json, Request
from ..core.tools import Tool, describe_tools

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
TOOL_MODES = ("auto", "none", "required")
COMMON_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")


class Media(Flag):
    """The attachments that a vendor takes."""

    NONE = 0
    IMAGE_BYTES = auto()
    IMAGE_URLS = auto()
    PDF_BYTES = auto()
    PDF_URLS = auto()
    IMAGES = IMAGE_BYTES | IMAGE_URLS
    BYTES = IMAGE_BYTES | PDF_BYTES
    URLS = IMAGE_URLS | PDF_URLS
    ALL = BYTES | URLS


class Turn(NamedTuple):
    role: str
    parts: list[Any]


@dataclass(frozen=True, kw_only=True)
class Flavour:
    """One vendor's variant of a wire format."""

    vendor: str
    media: Media = Media.ALL
    image_types: Collection[str] = COMMON_IMAGES
    url_schemes: tuple[str, ...] = ("https:", "http:")

    def refuse(self, feature: str, advice: str = "") -> NoReturn:
        raise InvalidRequest(f"{self.vendor} does not take {feature}. {advice}".rstrip())

    def conversation(self, request: Request) -> tuple[str | None, list[Turn]]:
        """The system text, and the turns with the prompt and attachments in the last."""
        system = [request.system] if request.system else []
        turns: list[Turn] = []
        for message in load_messages(request.messages or ()):
            parts: list[Any] = list(message.content)
            if message.role == "system" and not all(isinstance(part, Text) for part in parts):
                raise InvalidRequest("A system message holds only text. To cache it, use `cache_system`.")
            if message.role == "system" and not turns:
                system += [part.text for part in parts]
            else:
                turns.append(Turn(message.role, parts))
        if request.prompt is not None:
            turns.append(Turn("user", [Text(request.prompt)]))
        if request.attachments:
            if not turns or turns[-1].role != "user":
                turns.append(Turn("user", []))
            turns[-1].parts[:0] = load_attachments(request.attachments)
        if not turns:
            raise InvalidRequest("A request needs a `prompt`, or `messages` beyond the system's.")
        if request.messages:
            _check_tool_results(turns)
        return "\n\n".join(system) or None, turns

    def two_sided(self, turns: list[Turn]) -> list[Turn]:
        """For formats in which the user, who also brings tool results, alternates with the assistant."""
        if any(turn.role == "system" for turn in turns):
            self.refuse("a system message in mid-conversation", "Put it first, or in `system`.")
        sides = groupby(turns, lambda turn: "assistant" if turn.role == "assistant" else "user")
        return [Turn(side, [part for turn in group for part in turn.parts]) for side, group in sides]

    def wire_parts(
        self, turn: Turn, wire_format: str, write: Callable[[Any], Json], warn: Warn
    ) -> Iterator[Json]:
        """Parts that this format produced go back untouched. `write` gets text, files and tool parts."""
        for part in turn.parts:
            native = getattr(part, "native", None)
            if native and native.format in (wire_format, ANY_FORMAT):
                if native.data is not None:
                    yield native.data
            elif isinstance(part, Text):
                if part.text:
                    yield write(part)
            elif isinstance(part, Attachment | File):
                yield write(self._checked(part, turn.role))
            elif part.type == ("tool_call" if turn.role == "assistant" else "tool_result"):
                yield write(part)
            elif part.type == "tool_call":
                raise InvalidRequest("Only the assistant's messages hold tool calls.")
            elif part.type != "source":
                warn(f"{self.vendor} cannot read another format's {part.type} parts, so they were left out.")

    def _checked(self, attachment: Attachment | File, role: str) -> Attachment:
        if role != "user" or isinstance(attachment, File):
            self.refuse(f"files in a message of the {role}", "Attach them to the user's.")
        if attachment.media_type == PDF:
            name, by_bytes, by_url = "PDF", Media.PDF_BYTES, Media.PDF_URLS
        else:
            name, by_bytes, by_url = "image", Media.IMAGE_BYTES, Media.IMAGE_URLS
            if attachment.media_type not in self.image_types:
                self.refuse(f"{attachment.media_type} attachments", "Convert them to PNG or JPEG.")
        if not self.media & (by_bytes | by_url):
            self.refuse(f"{name} attachments")
        if attachment.url is None:
            if by_bytes not in self.media:
                self.refuse(f"{name} attachments as bytes", "Pass a public URL.")
        elif by_url not in self.media or not attachment.url.lower().startswith(self.url_schemes):
            self.refuse(f"this {name} attachment by URL, as it will not fetch it", "Pass its bytes or path.")
        return attachment

    def effort(self, reasoning: str | int, efforts: Collection[str] = EFFORTS) -> str:
        if not efforts:
            self.refuse("`reasoning`")
        if not isinstance(reasoning, str) or reasoning not in efforts:
            what = "effort" if isinstance(reasoning, str) else "budget"
            self.refuse(f"the `reasoning` {what} {reasoning!r:.40}", f"Use one of {', '.join(efforts)}.")
        return reasoning

    def object_arguments(self, call: ToolCall) -> Json:
        if not isinstance(call.arguments, dict):
            self.refuse(f"a call of {call.name!r} whose arguments are not a JSON object")
        return call.arguments

    def call_of(self, result: ToolResult, calls: dict[str, ToolCall]) -> ToolCall:
        """For formats that want the tool's name on its result."""
        if result.id not in calls:
            self.refuse(f"a ToolResult whose ToolCall {result.id!r:.80} is not in the conversation")
        return calls[result.id]


def _check_tool_results(turns: list[Turn]) -> None:
    called = set()
    for turn in turns:
        for part in turn.parts:
            if part.type == "other" and part.native and part.native.format == ANY_FORMAT:
                return  # A vendor's part may hold a call that is not visible here.
            if part.type == "tool_call":
                called.add(part.id)
            elif turn.role == "tool" and part.id not in called:
                raise InvalidRequest(
                    f"No earlier message calls a tool with the id {part.id!r:.80}. "
                    "Put the result that made the call before its ToolResult."
                )


def tools_of(request: Request) -> list[Tool]:
    tools = describe_tools(request.tools) if request.tools else []
    choice = request.tool_choice
    if choice not in (None, "auto", "none") and not any(choice in ("required", t.name) for t in tools):
        raise InvalidRequest(f"`tool_choice` is {choice!r:.80}, but the request has no such tool.")
    return tools


def only_text(turn: Turn) -> str | None:
    """The turn's text, if that is all there is to it."""
    part = turn.parts[0]
    return part.text if len(turn.parts) == 1 and isinstance(part, Text) and not part.native else None


def given(**fields: Any) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def as_text(value: Any) -> str:
    try:
        return value if isinstance(value, str) else to_json(value).decode()
    except ValueError as error:
        raise InvalidRequest(f"A tool's arguments or result must be text or JSON: {error}") from None


def as_json(value: Any) -> Any:
    return value if isinstance(value, str) else from_json(as_text(value))


def result_text(result: ToolResult) -> str:
    """For formats that have no flag for a failed tool."""
    return as_text({"error": result.content} if result.is_error else result.content)


def base64_of(attachment: Attachment) -> str:
    return b64encode(attachment.data or b"").decode()


def url_of(attachment: Attachment) -> str:
    return attachment.url or f"data:{attachment.media_type};base64,{base64_of(attachment)}"


def file_name(attachment: Attachment) -> str:
    return attachment.name or "document.pdf"


def cache_key(system: str) -> str:
    return sha256(system.encode(errors="replace")).hexdigest()[:32]


def first_int(holder: Any, *names: str) -> int | None:
    caps = (holder.get(name) for name in names) if isinstance(holder, dict) else ()
    return next((cap for cap in caps if isinstance(cap, int)), None)
