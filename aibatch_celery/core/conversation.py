"""Brings the many ways of writing a conversation into one form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from pydantic_core import from_json

from .attachments import load_attachments
from .content import Attachment, File, Message, Native, Other, Part, Text, ToolCall, ToolResult
from .errors import InvalidRequest

ANY_FORMAT = "any"
"""Marks a vendor's part that the user wrote, which is sent as it is."""

_ROLES = {"user": "user", "assistant": "assistant", "system": "system", "developer": "system", "tool": "tool"}


class Conversation(tuple[Message, ...]):
    """Plain `Message`s holding lists of parts, with tool results in turns of their own."""


def load_messages(items: Iterable[Any]) -> Conversation:
    if isinstance(items, Conversation):
        return items
    if isinstance(items, str | Mapping) or not isinstance(items, Iterable):
        raise InvalidRequest("`messages` takes a list. Pass a single question as `prompt`.")
    turns: list[Message] = []
    for item in items:
        if _is_plain_text(item):
            turns.append(Message(_ROLES[item["role"]], [Text(item["content"])]))
        else:
            turns += _turns(_as_message(item))
    return Conversation(turns)


def parse_arguments(arguments: Any) -> Any:
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        return from_json(arguments or "{}", allow_inf_nan=False)
    except ValueError:
        return arguments


def _is_plain_text(item: Any) -> bool:
    """The commonest message, which needs none of the general way's checks."""
    if type(item) is not dict or len(item) != 2:
        return False
    content = item.get("content")
    return item.get("role") in ("user", "assistant") and type(content) is str and content != ""


def _as_message(item: Any) -> Message:
    if isinstance(item, ToolResult):
        return Message("tool", [item])
    if isinstance(item, Mapping):
        try:
            return _of_mapping({key: value for key, value in item.items() if value not in (None, [])})
        except (KeyError, TypeError) as error:
            raise InvalidRequest(f"A message's dict is malformed or lacks a key: {error}.") from None
    message = getattr(item, "message", item)
    if not isinstance(message, Message):
        raise InvalidRequest(
            f"A message is a dict, Message, Result or ToolResult, not {type(item).__name__}."
        )
    return message


def _of_mapping(item: dict[str, Any]) -> Message:
    role, content = item.pop("role"), item.pop("content", [])
    if role == "tool" and "tool_call_id" in item:
        item.pop("name", None)
        content = [ToolResult(item.pop("tool_call_id"), content or "")]
    elif calls := item.pop("tool_calls", None):
        content = [content] if isinstance(content, str) else list(content)
        for call in calls:
            function = call["function"]
            content.append(ToolCall(call["id"], function["name"], parse_arguments(function["arguments"])))
    if item:
        raise InvalidRequest(
            f"A message cannot carry {', '.join(map(repr, item))}. Use a ready `body` for that."
        )
    return Message(role, content)


def _turns(message: Message) -> Iterator[Message]:
    role = _ROLES.get(message.role) if isinstance(message.role, str) else None
    if role is None:
        raise InvalidRequest(f"A message's role is one of {', '.join(_ROLES)}, not {message.role!r:.40}.")
    content = [message.content] if isinstance(message.content, str) else message.content
    if not isinstance(content, Sequence):
        raise InvalidRequest(f"A message's content is text or a list of parts, not {type(content).__name__}.")
    parts = [_as_part(part) for part in content if part != ""]
    if not parts:
        raise InvalidRequest(f"A message of the {role} is empty.")
    for are_results, group in groupby(parts, lambda part: isinstance(part, ToolResult) and not part.native):
        if role == "tool" and not are_results:
            raise InvalidRequest(
                "A tool's message needs the id of the call. Use `ToolResult(call.id, value)`."
            )
        yield Message("tool" if are_results else role, list(group))


def _as_part(part: Any) -> Any:
    if isinstance(part, str):
        return Text(part)
    if isinstance(part, File) and not part.native:
        part = Attachment(part.data, url=None if part.data else part.url, media_type=part.media_type)
    if isinstance(part, Part):
        return part
    if not isinstance(part, Mapping):
        return load_attachments([part])[0]
    if part.keys() == {"type", "text"} and isinstance(part["text"], str) and part["type"] == "text":
        return Text(part["text"])
    return Other(part, native=Native(ANY_FORMAT, part))
