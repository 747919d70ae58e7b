"""The JSON Schemas that each vendor refuses."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from pydantic_core import from_json, to_json

from .answers import Json

Rules = Callable[[Json], Iterator[str]]

STRING_FORMATS = {"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
NUMERIC_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}
OPENAI_REFUSES = {"allOf", "oneOf", "not", "if", "then", "else", "dependentRequired", "dependentSchemas"}
AZURE_REFUSES = {
    *("minLength", "maxLength", "pattern", "format", "minimum", "maximum", "multipleOf", "minItems"),
    *("maxItems", "uniqueItems", "contains", "patternProperties", "propertyNames"),
    *("minProperties", "maxProperties"),
}
ANTHROPIC_REFUSES = {*NUMERIC_BOUNDS, "minLength", "maxLength", "maxItems", "uniqueItems", "oneOf"}
GEMINI_ACCEPTS = {
    *("type", "format", "title", "description", "nullable", "enum", "items", "minItems", "maxItems"),
    *("properties", "required", "minProperties", "maxProperties", "minLength", "maxLength", "pattern"),
    *("example", "anyOf", "propertyOrdering", "default", "minimum", "maximum"),
}


def schema_problem(rules: Rules, schema: Json) -> str | None:
    return _first_problem(rules, to_json(schema))


@lru_cache(maxsize=1024)
def _first_problem(rules: Rules, encoded: bytes) -> str | None:
    problem = next(rules(from_json(encoded)), None)
    return problem and f"Invalid schema: {problem}"


def walk(schema: Any, depth: int = 0) -> Iterator[tuple[Json, int]]:
    """Every subschema, with the number of objects around it."""
    if not isinstance(schema, dict):
        return
    yield schema, depth
    for child in schema.get("properties", {}).values():
        yield from walk(child, depth + 1)
    children = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("$defs", "definitions"):
        children += schema.get(keyword, {}).values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        children += schema.get(keyword, ())
    for child in children:
        yield from walk(child, depth)


def well_formed(schema: Json) -> Iterator[str]:
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        yield error.message


def _closed(schema: Json) -> Iterator[str]:
    yield from well_formed(schema)
    for node, _ in walk(schema):
        is_object = node.get("type") == "object" or "properties" in node
        if is_object and node.get("additionalProperties") is not False:
            yield "'additionalProperties' must be set to false on every object."


def _without(schema: Json, keywords: set[str]) -> Iterator[str]:
    for node, _ in walk(schema):
        for keyword in sorted(keywords & node.keys()):
            yield f"'{keyword}' is not permitted."


def _formats(schema: Json, known: set[str]) -> Iterator[str]:
    for node, _ in walk(schema):
        if "format" in node and node["format"] not in known:
            yield f"'{node['format']}' is not a supported format."


def _within(schema: Json, *, properties: int, levels: int) -> Iterator[str]:
    if sum(len(node.get("properties", ())) for node, _ in walk(schema)) > properties:
        yield f"more than {properties} properties."
    if max(depth for _, depth in walk(schema)) > levels:
        yield f"more than {levels} levels of nesting."


def strict(schema: Json) -> Iterator[str]:
    yield from _closed(schema)
    for node, _ in walk(schema):
        for name in node.get("properties", {}).keys() - set(node.get("required", ())):
            yield f"'required' must list every property. Missing '{name}'."


def openai(schema: Json) -> Iterator[str]:
    yield from strict(schema)
    if schema.get("type") != "object" or "anyOf" in schema:
        yield "the root must be of type 'object'."
    yield from _without(schema, OPENAI_REFUSES)
    yield from _formats(schema, STRING_FORMATS)
    yield from _within(schema, properties=5000, levels=10)
    if sum(len(node.get("enum", ())) for node, _ in walk(schema)) > 1000:
        yield "more than 1000 enum values."


def azure(schema: Json) -> Iterator[str]:
    yield from openai(schema)
    yield from _without(schema, AZURE_REFUSES)
    yield from _within(schema, properties=100, levels=5)


def anthropic(schema: Json) -> Iterator[str]:
    yield from _closed(schema)
    yield from _without(schema, ANTHROPIC_REFUSES)
    yield from _formats(schema, STRING_FORMATS | {"uri"})
    nodes = [node for node, _ in walk(schema)]
    for node in nodes:
        if node.get("minItems", 0) > 1:
            yield "'minItems' must be 0 or 1."
        if re.search(r"\(\?<?[=!]|\\[1-9bB]", node.get("pattern", "")):
            yield "'pattern' may not use lookaround, backreferences or word boundaries."
    fields = [(name, node) for node in nodes for name in node.get("properties", ())]
    if sum(name not in node.get("required", ()) for name, node in fields) > 24:
        yield "more than 24 optional properties."
    if sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes) > 16:
        yield "more than 16 properties with union types."
    if _is_recursive(schema):
        yield "recursive schemas are not supported."


def _is_recursive(schema: Json) -> bool:
    uses = {
        f"#/{keyword}/{name}": {node["$ref"] for node, _ in walk(definition) if "$ref" in node}
        for keyword in ("$defs", "definitions")
        for name, definition in schema.get(keyword, {}).items()
    }
    while leaves := [name for name, refs in uses.items() if not refs & uses.keys()]:
        for name in leaves:
            del uses[name]
    return bool(uses) or any(node.get("$ref") == "#" for node, _ in walk(schema))


def gemini(schema: Json) -> Iterator[str]:
    for node, _ in walk(schema):
        for keyword in node:
            if re.sub(r"_(.)", lambda match: match[1].upper(), keyword) not in GEMINI_ACCEPTS:
                yield f'Unknown name "{keyword}": Cannot find field.'
        if isinstance(node.get("type"), list):
            yield "'type' is not a repeated field."
        if not all(isinstance(option, str) for option in node.get("enum", ())):
            yield "'enum' takes only strings."
