"""The native format of Vercel's AI Gateway."""

from pydantic_core import to_json

from ..answers import Completion, Json, Prompt
from ..wire import require
from .common import calls, check_parts, conversation, finish, schema_in, tool


def read(body: Json) -> Prompt:
    text, system = conversation(body["prompt"])
    for turn in body["prompt"]:
        shape = str if turn["role"] == "system" else list
        require(
            isinstance(turn["content"], shape), "System content is a string; any other is a list of parts."
        )
    check_parts(body["prompt"], {"text", "file", "reasoning", "tool-call", "tool-result"})
    tools, choice = body.get("tools") or (), body.get("toolChoice") or {}
    require(
        all(declared["type"] == "function" for declared in tools), "Provider-run tools are not supported."
    )
    return Prompt(
        text,
        system,
        schema_in(body.get("responseFormat"), system),
        [tool(declared, "inputSchema") for declared in tools],
        "*" if choice.get("type") == "required" else choice.get("toolName"),
        body.get("maxOutputTokens"),
    )


def render(done: Completion) -> Json:
    answer, usage = done.answer, done.usage
    content: list[Json] = []
    if answer.reasoning:
        signature = {done.prompt.model.partition("/")[0]: {"signature": done.id}}
        content.append({"type": "reasoning", "text": answer.reasoning, "providerMetadata": signature})
    if text := answer.refusal or answer.text:
        content.append({"type": "text", "text": text})
    for id, name, arguments in calls(done):
        call = {"toolCallId": f"call_{id}", "toolName": name, "input": to_json(arguments).decode()}
        content.append({"type": "tool-call", **call})
    reason = finish(answer, stop="stop", tools="tool-calls", length="length", refusal="content-filter")
    return {
        "content": content,
        "finishReason": {"unified": reason, "raw": reason.replace("-", "_")},
        "usage": {
            "inputTokens": {
                "total": usage.input_tokens,
                "noCache": usage.uncached_tokens,
                "cacheRead": usage.cache_read_tokens,
                "cacheWrite": usage.cache_write_tokens,
            },
            "outputTokens": {
                "total": usage.output_tokens,
                "text": usage.visible_tokens,
                "reasoning": usage.reasoning_tokens,
            },
        },
        "warnings": [],
    }
