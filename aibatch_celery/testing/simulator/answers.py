"""What was asked and what is answered, in no vendor's format."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic_core import to_json

from .sampler import sample, sample_json

Json = dict[str, Any]

MARKER = re.compile(r"\[sim:([a-z-]+)\]")


def count_tokens(text: str) -> int:
    return (len(text) + 3) // 4


@dataclass(slots=True)
class Prompt:
    """One request, as the model sees it."""

    text: str
    system: str = ""
    schema: Json | None = None
    # Each tool is {"name", "description", "parameters"}, whatever the vendor's own spelling.
    tools: Sequence[Json] = ()
    # The name of the tool that must be called, or "*" for any of them.
    forced_tool: str | None = None
    max_tokens: int | None = None
    # "text", "embedding" or "image".
    kind: str = "text"
    # The texts to embed.
    inputs: Sequence[str] = ()
    vendor: str = ""
    model: str = ""
    custom_id: str | None = None
    body: Json = field(default_factory=dict)
    attempt: int = 1

    @property
    def tokens(self) -> int:
        return count_tokens(self.text) + count_tokens(self.system)

    @property
    def markers(self) -> list[str]:
        return MARKER.findall(self.text)


class ToolCall(NamedTuple):
    name: str
    arguments: Json


class Usage(NamedTuple):
    """Token counts. Input includes cache reads and writes; output includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    @property
    def uncached_tokens(self) -> int:
        return self.input_tokens - self.cache_read_tokens - self.cache_write_tokens

    @property
    def visible_tokens(self) -> int:
        return self.output_tokens - self.reasoning_tokens

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens


@dataclass(slots=True)
class Answer:
    """The outcome of one request. With no text, JSON, tool call or refusal it says the default."""

    text: str | None = None
    json: Any = None
    tool_calls: Sequence[tuple[str, Json]] = ()
    reasoning: str | None = None
    embedding: Sequence[float] | None = None
    refusal: str | None = None
    truncated: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    # Any status but 200 makes this an error, which is not billed.
    status: int = 200
    code: str | None = None
    message: str = "The simulator failed this request."
    # The vendor loses the request: no line comes, and it is not billed.
    missing: bool = False
    # The request is billed, but its line cannot be decoded.
    broken: bool = False


Respond = Callable[[Prompt], str | Json | Answer | None]


@dataclass(slots=True)
class Completion:
    """A request that has run: all that a reply format needs."""

    prompt: Prompt
    answer: Answer
    usage: Usage
    id: str = "0" * 32
    created: int = 0
    batched: bool = True

    @property
    def ok(self) -> bool:
        return self.answer.status == 200


def default_text(prompt: Prompt) -> str:
    if prompt.schema is None:
        return "Answer to: " + prompt.text
    return sample_json(prompt.schema, prompt.text)


def default_tool_call(prompt: Prompt) -> ToolCall:
    if not prompt.tools:
        return ToolCall("tool", {})
    tool = next((tool for tool in prompt.tools if tool["name"] == prompt.forced_tool), prompt.tools[0])
    return ToolCall(tool["name"], sample(tool["parameters"] or {"type": "object"}, prompt.text))


def _first_half(text: str) -> str:
    return text[: len(text) // 2]


def _off_schema(prompt: Prompt) -> Answer:
    needs_fields = prompt.schema and prompt.schema.get("required")
    return Answer(json={"unexpected": prompt.text} if needs_fields else [[prompt.text]])


def _server_error() -> Answer:
    return Answer(status=500, code="server_error", message="The simulator failed this request.")


MARKED: dict[str, Callable[[Prompt], Answer]] = {
    "reject": lambda _: Answer(
        status=400, code="invalid_value", message="The simulator rejected this request."
    ),
    "error": lambda _: _server_error(),
    "error-once": lambda prompt: _server_error() if prompt.attempt == 1 else Answer(),
    "refuse": lambda _: Answer(refusal="I can't help with that."),
    "truncate": lambda _: Answer(truncated=True),
    "off-schema": _off_schema,
    "fence": lambda prompt: Answer(f"```json\n{default_text(prompt)}\n```"),
    "missing": lambda _: Answer(missing=True),
    "broken": lambda _: Answer(broken=True),
    "tool": lambda prompt: Answer(tool_calls=[default_tool_call(prompt)]),
}


def choose_answer(prompt: Prompt, chosen: str | Json | Answer | None = None) -> Answer:
    """Turn what a `respond` function returned into an answer whose text is filled in."""
    if isinstance(chosen, str):
        return Answer(chosen)
    if chosen is None:
        marker = next((marker for marker in prompt.markers if marker in MARKED), None)
        answer = MARKED[marker](prompt) if marker else Answer()
    else:
        answer = replace(chosen) if isinstance(chosen, Answer) else Answer(json=chosen)
    if answer.json is not None:
        answer.text = to_json(answer.json).decode()
    elif prompt.kind == "text" and answer.text is None and not (answer.tool_calls or answer.refusal):
        if prompt.forced_tool:
            answer.tool_calls = [default_tool_call(prompt)]
        else:
            answer.text = _first_half(default_text(prompt)) if answer.truncated else default_text(prompt)
    return answer


def measure(prompt: Prompt, answer: Answer) -> Usage:
    read, written, reasoning = answer.cache_read_tokens, answer.cache_write_tokens, answer.reasoning_tokens
    used, made = answer.input_tokens, answer.output_tokens
    if used is None:
        used = prompt.tokens + read + written
    if made is None:
        said = count_tokens(answer.text or answer.refusal or "") + 10 * len(answer.tool_calls)
        made = min(said, prompt.max_tokens or said) + reasoning
    return Usage(used, made, read, written, reasoning)


def complete(prompt: Prompt, chosen: str | Json | Answer | None = None) -> Completion:
    answer = choose_answer(prompt, chosen)
    return Completion(prompt, answer, measure(prompt, answer))


def total_usage(completions: Sequence[Completion]) -> Usage:
    billed = (done.usage for done in completions if done.ok and not done.answer.missing)
    return Usage(*map(sum, zip(*billed, strict=True)))
