"""OpenAI's Responses."""

from pydantic_core import to_json

from ..answers import Completion, Json, Prompt
from ..wire import require
from .common import calls, check_parts, conversation, schema_in, tool

PARTS = {"input_text", "input_image", "input_file", "output_text", "refusal", "reasoning_text"}
# The request fields that a reply repeats, with their defaults.
ECHOED: Json = {
    "background": False,
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "moderation": None,
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "prompt_cache_retention": "in_memory",
    "reasoning": {"context": "current_turn", "effort": "medium", "mode": "standard", "summary": None},
    "safety_identifier": None,
    "service_tier": "default",
    "store": True,
    "temperature": 1.0,
    "text": {"format": {"type": "text"}, "verbosity": "medium"},
    "tool_choice": "auto",
    "tools": [],
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
    "user": None,
}
TOOL_USAGE = {
    "image_gen": {
        "input_tokens": 0,
        "input_tokens_details": {"image_tokens": 0, "text_tokens": 0},
        "output_tokens": 0,
        "output_tokens_details": {"image_tokens": 0, "text_tokens": 0},
        "total_tokens": 0,
    },
    "web_search": {"num_requests": 0},
}
CHAT_ONLY = {
    "messages",
    "max_tokens",
    "max_completion_tokens",
    "response_format",
    "reasoning_effort",
    "prompt",
}


def read(body: Json) -> Prompt:
    for name in CHAT_ONLY.intersection(body):
        require(False, f"Unsupported parameter: '{name}'.")
    text, system = body["input"], ""
    if not isinstance(text, str):
        check_parts(text, PARTS)
        text, system = conversation(text)
    system = "\n".join(filter(None, (body.get("instructions"), system)))
    choice = body.get("tool_choice")
    return Prompt(
        text,
        system,
        schema_in(body.get("text", {}).get("format"), system),
        [tool(declared) for declared in body.get("tools") or () if declared["type"] == "function"],
        choice.get("name") if isinstance(choice, dict) else "*" if choice == "required" else None,
        body.get("max_output_tokens"),
    )


def render(done: Completion) -> Json:
    body, usage = done.prompt.body, done.usage
    status = "incomplete" if done.answer.truncated else "completed"
    return {
        "id": f"resp_{done.id}",
        "object": "response",
        "created_at": done.created,
        "status": status,
        "billing": {"payer": "developer"},
        "completed_at": done.created,
        "error": None,
        "incomplete_details": {"reason": "max_output_tokens"} if done.answer.truncated else None,
        "model": done.prompt.model,
        "output": _output(done, status),
        **ECHOED,
        **{name: value for name, value in body.items() if name in ECHOED},
        "tool_usage": TOOL_USAGE,
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {
                "cache_write_tokens": usage.cache_write_tokens,
                "cached_tokens": usage.cache_read_tokens,
            },
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
            "total_tokens": usage.total_tokens,
        },
    }


def _output(done: Completion, status: str) -> list[Json]:
    answer = done.answer
    items: list[Json] = []
    if answer.reasoning or answer.reasoning_tokens:
        summary = [{"type": "summary_text", "text": answer.reasoning}] if answer.reasoning else []
        items.append(
            {"id": f"rs_{done.id}", "type": "reasoning", "encrypted_content": done.id, "summary": summary}
        )
    if answer.refusal or answer.text is not None:
        part: Json = {"type": "output_text", "annotations": [], "logprobs": [], "text": answer.text}
        if answer.refusal:
            part = {"type": "refusal", "refusal": answer.refusal}
        items.append(
            {
                "id": f"msg_{done.id}",
                "type": "message",
                "status": status,
                "content": [part],
                "role": "assistant",
            }
        )
    for id, name, arguments in calls(done):
        call = {"call_id": f"call_{id}", "name": name, "arguments": to_json(arguments).decode()}
        items.append({"id": f"fc_{id}", "type": "function_call", "status": "completed", **call})
    return items
