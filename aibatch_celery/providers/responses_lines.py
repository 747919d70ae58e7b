"""Decodes only what collecting reads of a Responses line. The rest, an echo, is most of the work."""

from typing import Any, Literal, NotRequired, TypedDict

from msgspec import ValidationError
from msgspec.json import Decoder

from ..core.fastjson import load_json


class _ResponsesBody(TypedDict, total=False):
    object: Any
    status: Any
    error: Any
    incomplete_details: Any
    model: Any
    output: Any
    usage: Any


class _Answered(TypedDict):
    status_code: Literal[200]
    body: _ResponsesBody


class _ResponsesLine(TypedDict):
    custom_id: str
    response: _Answered
    error: NotRequired[None]


_load_answered = Decoder(_ResponsesLine).decode


def load_responses_line(line: bytes) -> Any:
    """Anything but an answer is decoded whole."""
    try:
        decoded_line = _load_answered(line)
        if "output" in decoded_line["response"]["body"]:
            return decoded_line
    except ValidationError:
        pass
    return load_json(line)
