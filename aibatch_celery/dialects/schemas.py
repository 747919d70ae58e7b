"""Rewrites a JSON Schema into the subset that a vendor enforces. `core.restore` undoes it on the answer."""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal, NoReturn

from pydantic_core import from_json, to_json

from ..core.errors import InvalidRequest
from ..core.output import WRAPPER_KEY, Output
from ..core.request import Json
from ..core.schema import (
    MAX_DEPTH,
    allowed_values,
    allows_null,
    alternatives,
    is_mapping,
    item_schemas,
    mapping_values,
    nodes,
    resolve,
)

MAX_NODES = 50_000
"""Inlining references can double a schema at every level."""

_UNLIMITED = 10**9
_NULL = {"type": "null"}
_RANGES = frozenset({"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"})
_COUNTS = frozenset({"minItems", "maxItems"})
_FORMATS = frozenset({"date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"})
_CONSTRAINTS = {
    "string": ("format", "pattern", "minLength", "maxLength"),
    "integer": tuple(sorted(_RANGES)),
    "number": tuple(sorted(_RANGES)),
    "array": ("minItems", "maxItems", "uniqueItems", "contains"),
    "object": ("minProperties", "maxProperties", "dependentRequired", "dependentSchemas"),
}
_CONDITIONS = ("not", "if", "then", "else", "examples")
_ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "discriminator", "deprecated", "$comment"}
    | {"$defs", "definitions", "$schema", "$id"}
)
_INTRICATE_PATTERN = re.compile(r"\(\?(?!:)|\\[1-9bBpPAZzk]")


@dataclass(frozen=True, eq=False, kw_only=True)
class Rules:
    """What one vendor's structured output accepts."""

    vendor: str
    keywords: frozenset[str] = frozenset()
    formats: frozenset[str] = frozenset()
    references: Literal["recursive", "acyclic", "inlined"] = "recursive"
    max_optional: int = 0
    """Past this many, an optional property becomes a required one that may be null."""
    max_min_items: int = _UNLIMITED
    max_unions: int = _UNLIMITED
    max_properties: int = _UNLIMITED
    max_levels: int = _UNLIMITED
    max_enum_values: int = _UNLIMITED
    max_characters: int = _UNLIMITED
    pairs: bool = True
    """A mapping may be asked for as a list of keys and values."""
    finish: Callable[[Json], Json] | None = None


def _as_openapi(node: Json) -> Json:
    branches = [branch for branch in node.get("anyOf", ()) if branch != _NULL]
    converted = {key: value for key, value in node.items() if key not in ("anyOf", "additionalProperties")}
    if len(branches) == 1:
        converted = _as_openapi(branches[0]) | converted
        if "description" in node and "description" in branches[0]:
            converted["description"] = f"{node['description']}\n\n{branches[0]['description']}"
    elif branches:
        converted["anyOf"] = [_as_openapi(branch) for branch in branches]
    if _NULL in node.get("anyOf", ()):
        converted["nullable"] = True
    if "type" in node:
        converted["type"] = node["type"].upper()
    if "enum" in node and node["type"] != "string":
        _note(converted, {"enum": converted.pop("enum")})
    if "items" in node:
        converted["items"] = _as_openapi(node["items"])
    if "properties" in node:
        if not node["properties"]:
            raise InvalidRequest("Gemini cannot express this schema: it has an object with no properties.")
        converted["properties"] = {name: _as_openapi(child) for name, child in node["properties"].items()}
        converted["propertyOrdering"] = list(node["properties"])
    return converted


OPENAI = Rules(
    vendor="OpenAI",
    keywords=_RANGES | _COUNTS | {"pattern"},
    formats=_FORMATS,
    max_properties=5000,
    max_levels=10,
    max_enum_values=1000,
    max_characters=120_000,
)
AZURE = replace(
    OPENAI, vendor="Azure", keywords=frozenset(), formats=frozenset(), max_properties=100, max_levels=5
)
PLAIN = Rules(vendor="This provider")
"""Strict structure and no constraints, for vendors that publish no list of keywords."""
ANTHROPIC = Rules(
    vendor="Anthropic",
    keywords=frozenset({"pattern", "minItems"}),
    formats=_FORMATS | {"uri"},
    references="acyclic",
    max_optional=24,
    max_min_items=1,
    max_unions=16,
)
GOOGLE = Rules(
    vendor="Gemini",
    keywords=_COUNTS | {"minimum", "maximum"},
    formats=frozenset({"date-time"}),
    references="inlined",
    max_optional=_UNLIMITED,
)
"""As JSON Schema, for routers that translate it."""
GEMINI = replace(GOOGLE, finish=_as_openapi)
GEMINI_TOOL = replace(GEMINI, pairs=False)

_BY_AUTHOR = {"openai": OPENAI, "anthropic": ANTHROPIC, "google": GOOGLE}


def rules_of_upstream(model: str) -> Rules:
    """For a router's `author/model`."""
    return _BY_AUTHOR.get(model.lstrip("~").partition("/")[0], PLAIN)


def native_schema(output: Output, rules: Rules) -> Json:
    """Shared between calls, so it must not be changed."""
    schema: Json | None = output.rewrites.get(rules)
    if schema is None:
        schema = output.rewrites[rules] = _Rewriter(output.schema, rules).run(output.is_wrapped)
    return schema


def with_instruction(system: str | None, output: Output) -> str:
    """The system text for a model that has no structured output of its own."""
    instruction: str | None = output.rewrites.get("instruction")
    if instruction is None:
        schema = _wrapped_whole(output.schema) if output.is_wrapped else output.schema
        instruction = output.rewrites["instruction"] = (
            "Answer with one JSON object that fits the schema below, and nothing else.\n"
            f"JSON Schema:\n{to_json(schema).decode()}"
        )
    return f"{system}\n\n{instruction}" if system else instruction


def _wrapped_whole(schema: Json) -> Json:
    inner = from_json(to_json(schema))
    for node in nodes(inner):
        if "$ref" in node and not node["$ref"].startswith("#/$defs/"):
            node["$ref"] = f"#/properties/{WRAPPER_KEY}{node['$ref'][1:]}"
    definitions = {"$defs": inner.pop("$defs")} if "$defs" in inner else {}
    return _closed_object({WRAPPER_KEY: inner}) | definitions


def _closed_object(properties: Json, required: list[str] | None = None) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties) if required is None else required,
        "additionalProperties": False,
    }


def _note(node: Json, constraints: Json) -> None:
    """Tells the model in words what the vendor will not enforce."""
    if constraints:
        listed = ", ".join(f"{keyword}: {to_json(value).decode()}" for keyword, value in constraints.items())
        node["description"] = f"{node.get('description', '')}\n\n{{{listed}}}".lstrip()


def _union(branches: list[Json]) -> Json:
    flat = [
        inner
        for branch in branches
        for inner in (branch["anyOf"] if len(branch) == 1 and "anyOf" in branch else [branch])
    ]
    return flat[0] if len(flat) == 1 else {"anyOf": flat}


def _or_null(node: Json) -> Json:
    if "anyOf" in node:
        return {**node, "anyOf": [*node["anyOf"], _NULL]}
    return {"anyOf": [node, _NULL]}


class _Rewriter:
    def __init__(self, root: Json, rules: Rules) -> None:
        self._root = root
        self._rules = rules
        self._names: dict[str, str] = {}
        self._definitions: Json = {}
        self._open_references: list[str] = []
        self._optional = 0
        self._nodes = 0

    def run(self, wrap: bool) -> Json:
        if wrap:
            schema = _closed_object({WRAPPER_KEY: self._node(self._root, 1)})
        else:
            schema = self._shape(alternatives(self._root, self._root)[0], 0)
        if self._definitions:
            schema["$defs"] = self._definitions
        self._check_size(schema)
        return self._rules.finish(schema) if self._rules.finish else schema

    def _refuse(self, reason: str) -> NoReturn:
        raise InvalidRequest(f"{self._rules.vendor} cannot express this schema: {reason}.")

    def _node(self, node: Any, depth: int) -> Json:
        self._nodes += 1
        if depth > MAX_DEPTH or self._nodes > MAX_NODES:
            self._refuse(f"written out, it passes {MAX_DEPTH} levels or {MAX_NODES:,} nodes")
        keywords = node.keys() - _ANNOTATIONS if isinstance(node, dict) else set()
        if keywords == {"$ref"}:
            rewritten = self._reference(node["$ref"], "description" in node, depth)
        elif keywords in ({"anyOf"}, {"oneOf"}) or (keywords == {"allOf"} and len(node["allOf"]) == 1):
            rewritten = _union([self._node(branch, depth + 1) for branch in node[keywords.pop()]])
        elif shapes := alternatives(node, self._root):
            return _union([self._shape(shape, depth) for shape in shapes])
        else:
            self._refuse("part of it allows no value")
        if "description" not in node:
            return rewritten
        descriptions = filter(None, (node["description"], rewritten.get("description")))
        return {**rewritten, "description": "\n\n".join(descriptions)}

    def _reference(self, ref: str, is_described: bool, depth: int) -> Json:
        is_recursive = ref in self._open_references
        if is_recursive and self._rules.references != "recursive":
            self._refuse(f"it is recursive at {ref!r:.80}")
        # Strict modes allow nothing beside a $ref, so a described one is written out where it can be.
        if self._rules.references == "inlined" or (is_described and not is_recursive):
            return self._target(ref, depth)
        if ref not in self._names:
            name = re.sub(r"\W", "_", ref.rpartition("/")[2], flags=re.ASCII)
            if name in self._definitions:
                name += f"_{len(self._definitions)}"
            self._names[ref] = name
            self._definitions[name] = {}
            self._definitions[name] = self._target(ref, depth)
        link = {"$ref": f"#/$defs/{self._names[ref]}"}
        return {"anyOf": [link]} if is_described else link

    def _target(self, ref: str, depth: int) -> Json:
        self._open_references.append(ref)
        rewritten = self._node(resolve(ref, self._root), depth + 1)
        self._open_references.pop()
        return rewritten

    def _shape(self, shape: Json, depth: int) -> Json:
        kind = shape.get("type")
        if kind is None:
            self._refuse(
                "it has a value of any type, such as `Any` or a bare `dict` or `list`. Give it a type"
            )
        if kind == "null":
            return _NULL
        unenforced = {keyword: shape[keyword] for keyword in _CONDITIONS if keyword in shape}
        rewritten: Json = {"type": kind}
        if kind == "object":
            rewritten = self._pairs(shape, depth) if is_mapping(shape) else self._object(shape, depth)
        elif kind == "array":
            rewritten["items"] = self._items(shape, depth, unenforced)
        if (values := allowed_values(shape)) is not None:
            (unenforced if kind in ("object", "array") else rewritten)["enum"] = values
        if "description" in shape:
            rewritten["description"] = shape["description"]
        for keyword in _CONSTRAINTS.get(kind, ()):
            if keyword in shape:
                (rewritten if self._accepts(keyword, shape[keyword]) else unenforced)[keyword] = shape[
                    keyword
                ]
        if shape.get("default") is not None:
            unenforced["default"] = shape["default"]
        _note(rewritten, unenforced)
        return rewritten

    def _accepts(self, keyword: str, value: Any) -> bool:
        if keyword == "format":
            return value in self._rules.formats
        if keyword == "pattern" and _INTRICATE_PATTERN.search(value):
            return False
        if keyword == "minItems" and value > self._rules.max_min_items:
            return False
        return keyword in self._rules.keywords

    def _object(self, shape: Json, depth: int) -> Json:
        needed = set(shape.get("required", ()))
        if undescribed := needed - shape.get("properties", {}).keys():
            self._refuse(f"the required property {min(undescribed)!r:.60} has no schema")
        properties, required = {}, []
        for name, schema in shape.get("properties", {}).items():
            if schema is False and name not in needed:
                continue
            rewritten = self._node(schema, depth + 1)
            if name not in needed and self._optional < self._rules.max_optional:
                self._optional += 1
            else:
                required.append(name)
                if name not in needed and self._needs_null(schema):
                    rewritten = _or_null(rewritten)
            properties[name] = rewritten
        return _closed_object(properties, required)

    def _needs_null(self, schema: Json) -> bool:
        """Whether a property that is no longer optional needs null as its way of being left out."""
        if self._rules.max_unions != _UNLIMITED and "default" in schema:
            return False  # Unions are scarce here, and the model can write the default out.
        return not allows_null(alternatives(schema, self._root))

    def _pairs(self, shape: Json, depth: int) -> Json:
        if not self._rules.pairs:
            self._refuse("it has a mapping")
        key: Json = {"allOf": [{"type": "string"}, shape.get("propertyNames", True)]}
        if patterns := shape.get("patternProperties"):
            key["pattern"] = "|".join(patterns)
        pair = {"key": self._node(key, depth + 1), "value": self._node(mapping_values(shape), depth + 1)}
        return {"type": "array", "items": _closed_object(pair)}

    def _items(self, shape: Json, depth: int, unenforced: Json) -> Json:
        leading, rest = item_schemas(shape)
        if not leading:
            return self._node(rest, depth + 1)
        ordered = [self._node(item, depth + 1) for item in leading]
        unenforced["prefixItems"] = ordered
        members = [*ordered, self._node(rest, depth + 1)] if isinstance(rest, dict) else ordered
        return _union(list({to_json(member): member for member in members}.values()))

    def _check_size(self, schema: Json) -> None:
        rules = self._rules
        names: list[str] = []
        values: list[Any] = []
        unions = 0
        for node in nodes(schema):
            names += node.get("properties", ())
            values += node.get("enum", ())
            unions += "anyOf" in node
        characters = sum(len(str(word)) for word in names + values)
        for count, limit, what in (
            (len(names), rules.max_properties, "properties"),
            (unions, rules.max_unions, "unions or nullable fields"),
            (len(values), rules.max_enum_values, "enum values"),
            (characters, rules.max_characters, "characters of names and values"),
            (self._levels(schema, {}), rules.max_levels, "levels of objects"),
        ):
            if count > limit:
                self._refuse(f"it has {count:,} {what}, and the limit is {limit:,}")

    def _levels(self, node: Json, known: dict[str, int]) -> int:
        if ref := node.get("$ref"):
            if ref not in known:
                known[ref] = 0
                known[ref] = self._levels(self._definitions[ref.rpartition("/")[2]], known)
            return known[ref]
        if "properties" in node:
            return 1 + max((self._levels(child, known) for child in node["properties"].values()), default=0)
        if "items" in node:
            return self._levels(node["items"], known)
        return max(self._levels(branch, known) for branch in node["anyOf"]) if "anyOf" in node else 0
