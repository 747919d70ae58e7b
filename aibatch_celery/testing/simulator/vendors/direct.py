"""Servers with no batch API."""

from ..answers import Completion, Json, Prompt
from ..formats.chat import without_refusal_field
from ..wire import Call, require
from .openai import ChatServer, native_schema


class Ollama(ChatServer):
    name = "ollama"
    lacks = ("images",)

    def admit(self, call: Call) -> None:
        if "authorization" in call.headers:
            super().admit(call)

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        body = super().render(format, done, base_url)
        if format == "chat":
            without_refusal_field(body)
            if done.answer.reasoning:
                body["choices"][0]["message"]["reasoning"] = done.answer.reasoning
        return body


class DeepSeek(ChatServer):
    name = "deepseek"
    prefix = "(?:/v1)?"
    lacks = ("responses", "embeddings", "images")

    def check(self, prompt: Prompt, format: str, headers: dict[str, str]) -> None:
        super().check(prompt, format, headers)
        require(not native_schema(prompt, format), "This response_format type is unavailable now.")

    def render(self, format: str, done: Completion, base_url: str) -> Json:
        body = without_refusal_field(super().render(format, done, base_url), "content_filter")
        if done.answer.reasoning:
            body["choices"][0]["message"]["reasoning_content"] = done.answer.reasoning
        hits = done.usage.cache_read_tokens
        body["usage"].update(
            prompt_cache_hit_tokens=hits, prompt_cache_miss_tokens=done.usage.input_tokens - hits
        )
        return body
