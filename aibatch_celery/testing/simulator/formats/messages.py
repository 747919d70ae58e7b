"""Anthropic's Messages."""

from ..answers import Completion, Json, Prompt
from .common import calls, conversation, finish, schema_in, text_of, tool


def read(body: Json) -> Prompt:
    text, _ = conversation(body["messages"])
    system = text_of(body.get("system"))
    choice = body.get("tool_choice") or {}
    return Prompt(
        text,
        system,
        schema_in(body.get("output_config", {}).get("format"), system),
        [tool(declared, "input_schema") for declared in body.get("tools") or ()],
        "*" if choice.get("type") == "any" else choice.get("name"),
        body["max_tokens"],
    )


def render(done: Completion) -> Json:
    answer, usage = done.answer, done.usage
    content: list[Json] = []
    if answer.reasoning:
        content.append({"type": "thinking", "thinking": answer.reasoning, "signature": done.id})
    if text := answer.refusal or answer.text:
        content.append({"type": "text", "text": text})
    for id, name, arguments in calls(done):
        content.append({"type": "tool_use", "id": f"toolu_{id}", "name": name, "input": arguments})
    refusal = {"type": "refusal", "category": None, "explanation": answer.refusal}
    thinking = {"output_tokens_details": {"thinking_tokens": usage.reasoning_tokens}}
    return {
        "model": done.prompt.model,
        "id": f"msg_{done.id[:24]}",
        "type": "message",
        "role": "assistant",
        "content": content,
        "stop_reason": finish(
            answer, stop="end_turn", tools="tool_use", length="max_tokens", refusal="refusal"
        ),
        "stop_sequence": None,
        "stop_details": refusal if answer.refusal else None,
        "usage": {
            "input_tokens": usage.uncached_tokens,
            "cache_creation_input_tokens": usage.cache_write_tokens,
            "cache_read_input_tokens": usage.cache_read_tokens,
            "cache_creation": {
                "ephemeral_5m_input_tokens": usage.cache_write_tokens,
                "ephemeral_1h_input_tokens": 0,
            },
            "output_tokens": usage.output_tokens,
            **(thinking if usage.reasoning_tokens else {}),
            "service_tier": "batch" if done.batched else "standard",
            "inference_geo": "not_available",
        },
    }
