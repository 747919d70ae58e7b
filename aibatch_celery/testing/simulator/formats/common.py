"""What reading and rendering have in common across formats."""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

from ..answers import Answer, Completion, Json
from ..wire import require

SCHEMA_INSTRUCTION = "JSON Schema:\n"


def text_of(content: Any) -> str:
    """The text in a string, or in a list of parts."""
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content or () if "text" in part)


def conversation(turns: Sequence[Json], content: str = "content") -> tuple[str, str]:
    """The last user text, and the text of the system turns."""
    require(isinstance(turns, list) and turns, "At least one message is required.")
    text, system = "", []
    for turn in turns:
        role = turn.get("role", "user")
        if role == "user":
            text = text_of(turn.get(content)) or text
        elif role in ("system", "developer"):
            system.append(text_of(turn[content]))
    return text, "\n".join(system)


def check_parts(turns: Sequence[Json], known: set[str]) -> None:
    for turn in turns:
        if isinstance(turn.get("content"), list):
            for part in turn["content"]:
                require(part["type"] in known, f"Invalid content type {part['type']!r}.")


@lru_cache(maxsize=256)
def shared_schema(encoded: bytes | str) -> Json:
    schema = from_json(encoded)
    require(isinstance(schema, dict), "A schema must be a JSON object.")
    return dict(schema)


def schema_in(holder: Json | None, system: str, key: str = "schema") -> Json | None:
    """The schema that a request asks for, natively or by instruction."""
    if holder and holder.get(key) is not None:
        # Equal schemas become one object, or a large job would hold a copy for each request.
        schema = holder[key] = shared_schema(to_json(holder[key]))
        return schema
    _, found, rest = system.rpartition(SCHEMA_INSTRUCTION)
    return shared_schema(rest.partition("\n")[0]) if found and rest.startswith("{") else None


def tool(declared: Json, schema_key: str = "parameters") -> Json:
    return {
        "name": declared["name"],
        "description": declared.get("description"),
        "parameters": declared.get(schema_key),
        "strict": bool(declared.get("strict")),
    }


def calls(done: Completion) -> Iterator[tuple[str, str, Json]]:
    """Each tool call's id, name and arguments."""
    for position, (name, arguments) in enumerate(done.answer.tool_calls):
        yield f"{done.id[:22]}{position:02}", name, arguments


def finish(answer: Answer, *, stop: str, tools: str, length: str, refusal: str) -> str:
    if answer.refusal:
        return refusal
    if answer.truncated:
        return length
    return tools if answer.tool_calls else stop
