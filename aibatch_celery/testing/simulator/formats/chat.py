"""Chat Completions."""

from pydantic_core import to_json

from ..answers import Completion, Json, Prompt
from .common import calls, check_parts, conversation, finish, schema_in, tool

PARTS = {"text", "image_url", "file", "input_audio", "refusal", "document_url", "document", "thinking"}


def read(body: Json) -> Prompt:
    text, system = conversation(body["messages"])
    check_parts(body["messages"], PARTS)
    response_format = body.get("response_format")
    native = (
        response_format["json_schema"]
        if response_format and response_format["type"] == "json_schema"
        else None
    )
    choice = body.get("tool_choice")
    forced = "*" if choice in ("required", "any") else None
    return Prompt(
        text,
        system,
        schema_in(native, system),
        [
            tool(declared["function"])
            for declared in body.get("tools") or ()
            if declared["type"] == "function"
        ],
        choice["function"]["name"] if isinstance(choice, dict) else forced,
        body.get("max_completion_tokens", body.get("max_tokens")),
    )


def render(done: Completion) -> Json:
    answer, usage = done.answer, done.usage
    message: Json = {
        "role": "assistant",
        "content": answer.text,
        "refusal": answer.refusal,
        "annotations": [],
    }
    if answer.tool_calls:
        message["tool_calls"] = [
            {
                "id": f"call_{id}",
                "type": "function",
                "function": {"name": name, "arguments": to_json(args).decode()},
            }
            for id, name, args in calls(done)
        ]
    reason = finish(answer, stop="stop", tools="tool_calls", length="length", refusal="stop")
    return {
        "id": f"chatcmpl-{done.id[:29]}",
        "object": "chat.completion",
        "created": done.created,
        "model": done.prompt.model,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": reason}],
        "usage": {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "prompt_tokens_details": {
                "cached_tokens": usage.cache_read_tokens,
                "cache_write_tokens": usage.cache_write_tokens,
                "audio_tokens": 0,
            },
            "completion_tokens_details": {
                "reasoning_tokens": usage.reasoning_tokens,
                "audio_tokens": 0,
                "accepted_prediction_tokens": 0,
                "rejected_prediction_tokens": 0,
            },
        },
        "service_tier": "default",
        "system_fingerprint": "fp_51a7ed0000",
    }


def without_refusal_field(body: Json, reason: str = "stop") -> Json:
    """The reply of a vendor whose models refuse in plain text."""
    choice = body["choices"][0]
    del choice["message"]["annotations"]
    if refusal := choice["message"].pop("refusal"):
        choice["message"]["content"], choice["finish_reason"] = refusal, reason
    return body
