"""Reading a request and writing its answer in the wire format of the dialect that serves it."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from ..core.dialect import Dialect
from ..core.request import Json
from ..providers.account import built_in_dialect
from ..providers.either import Either
from .simulator.answers import Completion, Prompt
from .simulator.formats import FORMATS

_FORMATS = {
    "bedrock.Converse": "converse",
    "bedrock.NativeText": "llama",
    "chat.Chat": "chat",
    "embeddings.GeminiEmbeddings": "embed-content",
    "embeddings.OpenAIEmbeddings": "embeddings",
    "embeddings.TitanEmbeddings": "titan-embedding",
    "gateway.Gateway": "gateway",
    "generate.Generate": "generate",
    "generate.GenerateImage": "generate",
    "images.Images": "images",
    "messages.Messages": "messages",
    "opaque.Opaque": "opaque",
    "responses.Responses": "responses",
}
_COMMON_DIALECTS = {"text": "chat.COMPATIBLE", "embedding": "embeddings.OPENAI", "image": "images.OPENAI"}


class _Foreign:
    """A plug-in's dialect. Nothing here can write its answers, so they come in OpenAI's format."""

    def __init__(self, own: Dialect) -> None:
        self.common = built_in_dialect(_COMMON_DIALECTS[own.kind])
        self.kind, self.encode, self.output_cap = own.kind, own.encode, own.output_cap
        self.read, self.content = self.common.read, self.common.content


def answerable(dialect: Dialect) -> Dialect:
    return dialect if format_of(dialect, {}) else _Foreign(dialect)


def format_of(dialect: Dialect, body: Json) -> str:
    if isinstance(dialect, Either):
        dialect = built_in_dialect(dialect.writer)
    elif isinstance(dialect, _Foreign):
        dialect = dialect.common
    path = f"{type(dialect).__module__}.{type(dialect).__name__}"
    name = _FORMATS.get(path.removeprefix("aibatch_celery.dialects."), "")
    return "titan-text" if name == "llama" and "inputText" in body else name


def read_prompt(format: str, body: Json, model: str) -> Prompt:
    """In a body of an unknown shape, the longest string counts as the prompt."""
    prompt = None
    with suppress(Exception):
        prompt = FORMATS[format].read(body)
    if prompt is None:
        text = max((text for text in _strings(body) if text != model), key=len, default="")
        prompt = Prompt(text, inputs=[text])
    prompt.body, prompt.model = body, model
    return prompt


def write_answer(format: str, done: Completion) -> Json:
    if format != "opaque":
        return FORMATS[format].render(done)
    return done.answer.json if isinstance(done.answer.json, dict) else {"text": done.answer.text}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
