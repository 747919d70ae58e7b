"""Gemini's generateContent and embedContent. Requests may spell names in camelCase or snake_case."""

import re
from functools import cache
from typing import Any

from ..answers import Completion, Json, Prompt
from ..wire import present, require
from .common import conversation, finish, schema_in, text_of, tool
from .media import embedding, picture_base64

FIELDS = {
    *("model", "contents", "systemInstruction", "generationConfig", "tools", "toolConfig", "safetySettings"),
    *("cachedContent", "serviceTier", "store"),
}


@cache
def _camel_name(name: str) -> str:
    return re.sub(r"_(.)", lambda match: match[1].upper(), name)


def camel(fields: Any) -> Json:
    return {_camel_name(name): value for name, value in (fields or {}).items()}


def read(body: Json) -> Prompt:
    body = camel(body)
    for name in body.keys() - FIELDS:
        require(False, f'Unknown name "{name}": Cannot find field.')
    text, _ = conversation(body["contents"], "parts")
    for turn in body["contents"]:
        require(turn.get("role", "user") in ("user", "model"), "Please use a valid role: user, model.")
    system = text_of(body.get("systemInstruction", {}).get("parts"))
    config = camel(body.get("generationConfig"))
    declared = [
        camel(one) for group in body.get("tools", ()) for one in camel(group).get("functionDeclarations", ())
    ]
    calling = camel(camel(body.get("toolConfig")).get("functionCallingConfig"))
    return Prompt(
        text,
        system,
        schema_in(
            config, system, "responseJsonSchema" if "responseJsonSchema" in config else "responseSchema"
        ),
        [tool(one, "parameters" if "parameters" in one else "parametersJsonSchema") for one in declared],
        calling.get("allowedFunctionNames", ["*"])[0] if calling.get("mode") == "ANY" else None,
        config.get("maxOutputTokens"),
        "image" if "IMAGE" in config.get("responseModalities", ()) else "text",
    )


def render(done: Completion) -> Json:
    answer, usage = done.answer, done.usage
    parts: list[Json] = []
    if answer.reasoning:
        parts.append({"text": answer.reasoning, "thought": True})
    if answer.text is not None:
        parts.append({"text": answer.text})
    if done.prompt.kind == "image":
        parts.append({"inlineData": {"mimeType": "image/png", "data": picture_base64(done.prompt.text)}})
    for name, arguments in answer.tool_calls:
        parts.append({"functionCall": {"name": name, "args": arguments}, "thoughtSignature": done.id})
    candidate = {
        "content": {} if answer.refusal else {"parts": parts, "role": "model"},
        "finishReason": finish(answer, stop="STOP", tools="STOP", length="MAX_TOKENS", refusal="SAFETY"),
        "index": 0,
    }
    return {
        "candidates": [candidate],
        "usageMetadata": present(
            promptTokenCount=usage.input_tokens,
            candidatesTokenCount=usage.visible_tokens or None,
            totalTokenCount=usage.total_tokens,
            cachedContentTokenCount=usage.cache_read_tokens or None,
            promptTokensDetails=[{"modality": "TEXT", "tokenCount": usage.input_tokens}],
            thoughtsTokenCount=usage.reasoning_tokens or None,
            serviceTier="standard",
        ),
        "modelVersion": done.prompt.model,
        "responseId": done.id[:22],
    }


def read_embedding(body: Json) -> Prompt:
    text = text_of(body["content"]["parts"])
    require(text, "The content to embed is empty.")
    return Prompt(text, kind="embedding", inputs=[text])


def render_embedding(done: Completion) -> Json:
    body = camel(done.prompt.body)
    dimensions = (body | camel(body.get("embedContentConfig"))).get("outputDimensionality")
    values = embedding(done, done.prompt.text, dimensions)
    return {"tokenCount": str(done.usage.input_tokens), "embedding": {"values": values}}
