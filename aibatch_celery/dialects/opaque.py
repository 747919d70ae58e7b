"""Ready bodies on endpoints that have no dialect, such as moderation or OCR. Their answer is `raw`."""

from typing import Any, ClassVar

from ..core.content import Content, Other, Text
from ..core.dialect import Reply, Warn
from ..core.errors import InvalidRequest
from ..core.output import Output
from ..core.request import Json, Kind
from ..core.usage import Usage
from .asking import first_int
from .reading import charge, joined


class Opaque:
    kind: ClassVar[Kind] = "text"

    def encode(self, request: Any, model: str, output: Output | None, warn: Warn) -> Json:
        raise InvalidRequest("This endpoint takes only a ready `body`.")

    def output_cap(self, body: Json) -> int | None:
        return first_int(body, "max_tokens", "max_output_tokens", "max_completion_tokens")

    def read(self, body: Json) -> Reply:
        usage, choice = _first_object(body.get("usage")), _first_object(body.get("choices"))
        counted = Usage(
            first_int(usage, "prompt_tokens", "input_tokens") or 0,
            first_int(usage, "completion_tokens", "output_tokens") or 0,
        )
        finish, model = _text(choice.get("finish_reason")) or "stop", _text(body.get("model"))
        return Reply(_text_of(body), finish, counted, None, charge(usage), model)

    def content(self, body: Json) -> list[Content]:
        text = _text_of(body)
        return [Text(text), Other(body)] if text else [Other(body)]


def _text_of(body: Json) -> str | None:
    """Of a transcription, a completion or an OCR result."""
    if isinstance(pages := body.get("pages"), list):
        return joined((_text(_first_object(page).get("markdown")) for page in pages), "\n\n") or None
    choice = _first_object(body.get("choices"))
    message = _first_object(choice.get("message"))
    return _text(body.get("text")) or _text(choice.get("text")) or _text(message.get("content"))


def _first_object(value: Any) -> Json:
    value = value[0] if isinstance(value, list) and value else value
    return value if isinstance(value, dict) else {}


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) else None


OPAQUE = Opaque()
