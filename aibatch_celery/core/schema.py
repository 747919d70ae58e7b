"""Checking and reading JSON Schemas."""

from collections.abc import Iterator
from itertools import count
from typing import Any
from urllib.parse import unquote

from .errors import InvalidRequest
from .request import Json

MAX_DEPTH = 64
MAX_ALTERNATIVES = 5000

_COMBINERS = frozenset({"$ref", "allOf", "anyOf", "oneOf"})
_TYPES = frozenset({"object", "array", "string", "integer", "number", "boolean", "null"})
_NAMED_SCHEMAS = frozenset({"properties", "$defs", "definitions", "patternProperties", "dependentSchemas"})
_LISTED_SCHEMAS = frozenset({"anyOf", "oneOf", "allOf", "prefixItems"})
_SINGLE_SCHEMAS = frozenset(
    {"items", "additionalItems", "additionalProperties", "contains", "propertyNames"}
    | {"not", "if", "then", "else", "unevaluatedItems", "unevaluatedProperties"}
)
_HOLDERS = _NAMED_SCHEMAS | _LISTED_SCHEMAS | _SINGLE_SCHEMAS
_VALUE_TYPES: dict[str, type | tuple[type, ...]] = {
    **dict.fromkeys(_NAMED_SCHEMAS, dict),
    **dict.fromkeys((*_LISTED_SCHEMAS, "enum", "required"), list),
    **dict.fromkeys(("$ref", "pattern", "format", "title", "description"), str),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), (int, float)),
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), int),
    **dict.fromkeys(("minProperties", "maxProperties"), int),
    "multipleOf": (int, float),
    "type": (str, list),
}
_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def nodes(schema: Json) -> Iterator[Json]:
    """Every schema object inside this one, itself first. A node is yielded before its keywords are read."""
    pending: list[tuple[Any, int]] = [(schema, 0)]
    while pending:
        node, depth = pending.pop()
        if not isinstance(node, dict):
            if isinstance(node, bool):
                continue
            raise InvalidRequest(f"The schema has {node!r:.60} where a schema object belongs.")
        if depth > MAX_DEPTH:
            raise InvalidRequest(f"The schema nests deeper than {MAX_DEPTH} levels. Flatten it.")
        yield node
        if _HOLDERS.isdisjoint(node):
            continue
        for keyword, value in node.items():
            if keyword in _NAMED_SCHEMAS:
                pending += [(child, depth + 1) for child in value.values()]
            elif keyword in _LISTED_SCHEMAS or (keyword == "items" and isinstance(value, list)):
                pending += [(child, depth + 1) for child in value]
            elif keyword in _SINGLE_SCHEMAS:
                pending.append((value, depth + 1))


def check_schema(schema: Json) -> None:
    """Refuses a schema that is malformed, too deep or not self-contained, before anything walks it."""
    linking = []
    for node in nodes(schema):
        for keyword, value in node.items():
            if not isinstance(value, _VALUE_TYPES.get(keyword, object)) or not _is_sound(keyword, value):
                raise InvalidRequest(f"The schema's {keyword!r} cannot be {value!r:.60}.")
        if "$ref" in node:
            linking.append(node)
    for node in linking:
        alternatives(node, schema)


def _is_sound(keyword: str, value: Any) -> bool:
    if keyword == "type":
        if isinstance(value, str):
            return value in _TYPES
        return bool(value) and all(isinstance(name, str) and name in _TYPES for name in value)
    if keyword == "required":
        return all(isinstance(name, str) for name in value)
    if keyword in ("enum", "anyOf", "oneOf", "allOf"):
        return bool(value)
    return keyword not in ("$dynamicRef", "$recursiveRef")


def resolve(ref: str, root: Json) -> Any:
    if ref != "#" and not ref.startswith("#/"):
        raise InvalidRequest(f"The schema's $ref {ref!r:.80} is not local. Put its target under $defs.")
    node: Any = root
    try:
        for step in unquote(ref).split("/")[1:]:
            node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    except (LookupError, ValueError, TypeError):
        node = None
    if not isinstance(node, dict | bool):
        raise InvalidRequest(f"The schema's $ref {ref!r:.80} leads to no schema.")
    return node


def alternatives(node: Any, root: Json) -> list[Json]:
    """The shapes that a value may take: no `$ref`, `allOf` or union on top, and at most one `type` each."""
    return _alternatives(node, root, 0, count())


def _alternatives(node: Any, root: Json, depth: int, visits: Iterator[int]) -> list[Json]:
    if isinstance(node, bool):
        return [{}] if node else []
    if isinstance(node.get("type"), str) and _COMBINERS.isdisjoint(node):
        return [node]
    if depth > MAX_DEPTH:
        raise InvalidRequest("The schema's $refs go round in a circle without describing a value.")
    shapes = _by_type({key: value for key, value in node.items() if key not in _COMBINERS})
    choices = [[member] for member in node.get("allOf", ())]
    choices += [node[keyword] for keyword in ("anyOf", "oneOf") if keyword in node]
    if "$ref" in node:
        choices.append([resolve(node["$ref"], root)])
    for choice in choices:
        options = [option for member in choice for option in _alternatives(member, root, depth + 1, visits)]
        if max(len(shapes) * len(options), next(visits)) > MAX_ALTERNATIVES:
            raise InvalidRequest(f"The schema's unions make over {MAX_ALTERNATIVES:,} shapes of one value.")
        shapes = [both for own in shapes for option in options if (both := _merge(option, own)) is not None]
    return shapes


def _by_type(node: Json) -> list[Json]:
    types = node.get("type")
    if (values := allowed_values(node)) is not None:
        node.pop("const", None)
        groups: dict[str, list[Any]] = {}
        for value in values:
            name = _TYPE_NAMES[type(value)]
            if types is None or name in types or (name == "integer" and "number" in types):
                groups.setdefault(name, []).append(value)
        return [{**node, "type": name, "enum": group} for name, group in groups.items()]
    if isinstance(types, list):
        return [{**node, "type": name} for name in types]
    if types is None and "properties" in node:
        return [{**node, "type": "object"}]
    if types is None and ("items" in node or "prefixItems" in node):
        return [{**node, "type": "array"}]
    return [node]


def _merge(first: Json, second: Json) -> Json | None:
    """One shape for both, or `None` if their types exclude each other. The second's keywords win."""
    merged = first | second
    types = {first.get("type"), second.get("type")} - {None}
    if types == {"integer", "number"}:
        merged["type"] = "integer"
    elif len(types) > 1:
        return None
    if "properties" in first and "properties" in second:
        merged["properties"] = properties = dict(first["properties"])
        for name, schema in second["properties"].items():
            properties[name] = {"allOf": [properties[name], schema]} if name in properties else schema
    if "required" in first and "required" in second:
        merged["required"] = list(dict.fromkeys(first["required"] + second["required"]))
    return merged


def allowed_values(shape: Json) -> list[Any] | None:
    return [shape["const"]] if "const" in shape else shape.get("enum")


def allows_null(shapes: list[Json]) -> bool:
    return any(shape.get("type", "null") == "null" for shape in shapes)


def is_mapping(shape: Json) -> bool:
    """An object whose keys are data, as in `dict[str, int]`."""
    return (
        shape.get("type") == "object"
        and not shape.get("properties")
        and ("patternProperties" in shape or shape.get("additionalProperties", "properties" not in shape))
        is not False
    )


def mapping_values(shape: Json) -> Any:
    if patterned := shape.get("patternProperties"):
        return next(iter(patterned.values())) if len(patterned) == 1 else True
    return shape.get("additionalProperties", True)


def item_schemas(shape: Json) -> tuple[list[Any], Any]:
    """The schemas of an array's leading items, and the one for the rest."""
    if isinstance(items := shape.get("items", True), list):
        return items, shape.get("additionalItems", True)
    return shape.get("prefixItems", []), items


def validator_for(schema: Json, *, check_formats: bool, shape: Json | None = None) -> Any:
    """A validator that fetches nothing. With `shape`, it checks only that part of the schema."""
    # A hundred times quicker than `jsonschema`, which would cost more than all other work on a request.
    from jsonschema_rs import Registry, validator_for

    if shape is None:
        return validator_for(schema, validate_formats=check_formats, offline=True)
    # Set inside the schema, so that its $refs lead where they did.
    registry = Registry([("urn:output", {**schema, "x-shape": shape})])
    part = {"$ref": "urn:output#/x-shape"}
    return validator_for(part, validate_formats=check_formats, offline=True, registry=registry)


def describe_fault(error: Any) -> str:
    """One line for a validator's error: where, and what."""
    steps = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.instance_path)
    return f"${steps}: {error.message}"
