"""Describes tools to a model. They are never run."""

import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from .errors import InvalidRequest
from .output import Output
from .request import Json
from .schema import alternatives

_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str | None
    parameters: Json
    """A JSON Schema for an object."""


def describe_tools(items: Iterable[Any]) -> list[Tool]:
    """Takes `Tool`s, JSON Schemas with a title, vendors' function definitions, models and typed functions."""
    if isinstance(items, Mapping) or not isinstance(items, Iterable):
        raise InvalidRequest("`tools` takes a list.")
    tools = [_describe(item) for item in items]
    names = set()
    for tool in tools:
        if not isinstance(tool.name, str) or not _NAME.fullmatch(tool.name):
            raise InvalidRequest(f"A tool's name is 1 to 64 letters, digits, _ or -, not {tool.name!r:.80}.")
        if tool.name in names:
            raise InvalidRequest(f"Two tools are named {tool.name!r}.")
        names.add(tool.name)
    return tools


def _describe(item: Any) -> Tool:
    if isinstance(item, Tool):
        return item
    if isinstance(item, Mapping):
        return _of_mapping(item)
    if isinstance(item, type) or inspect.isroutine(item):
        return _of_callable(item)
    raise InvalidRequest(f"A tool is a JSON Schema, a Pydantic model or a typed function, not {item!r:.60}.")


def _of_mapping(item: Mapping[str, Any]) -> Tool:
    item = item.get("function", item)
    if item.get("type") == "object" or "properties" in item:
        if "title" not in item:
            raise InvalidRequest("A tool given as a JSON Schema needs a `title`, which is its name.")
        return _tool(item["title"], item.get("description"), item)
    unknown = item.keys() - {"type", "name", "description", "parameters", "input_schema"}
    if unknown or "name" not in item or item.get("type", "function") != "function":
        raise InvalidRequest(
            "A tool's dict holds `name`, `description` and `parameters`. "
            "Pass a vendor's own tools and tool options through `extra`."
        )
    parameters = item.get("parameters") or item.get("input_schema") or {"type": "object", "properties": {}}
    return _tool(item["name"], item.get("description"), parameters)


@lru_cache(maxsize=256)
def _of_callable(item: Callable[..., Any]) -> Tool:
    if isinstance(item, type):
        schema = Output.of(item).schema
        return _tool(item.__name__, schema.get("description"), schema)
    return _tool(item.__name__, inspect.getdoc(item), _signature_schema(item))


def _signature_schema(function: Any) -> Json:
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(function).json_schema()
    except Exception as error:
        raise InvalidRequest(
            f"The parameters of the tool {function.__name__!r} have no schema: {error}"
        ) from error


def _tool(name: str, description: str | None, parameters: Any) -> Tool:
    schema = Output.of(parameters).schema
    shapes = alternatives(schema, schema)
    if len(shapes) != 1 or shapes[0].get("type") != "object":
        raise InvalidRequest(f"The parameters of the tool {name!r} must be one object, passed by keyword.")
    return Tool(name, description, {k: v for k, v in shapes[0].items() if k not in ("title", "description")})
