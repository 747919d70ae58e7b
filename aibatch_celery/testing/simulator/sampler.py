"""Make up a value that fits a JSON Schema."""

import importlib
import math
import re
from functools import lru_cache
from typing import Any

from pydantic_core import from_json, to_json

Schema = dict[str, Any]

FORMATS = {
    "date-time": "2027-01-02T10:00:00Z",
    "date": "2027-01-02",
    "time": "10:00:00Z",
    "duration": "P1D",
    "email": "someone@example.com",
    "hostname": "example.com",
    "uri": "https://example.com/",
    "ipv4": "192.0.2.1",
    "ipv6": "2001:db8::1",
    "uuid": "3f2b8c1e-7a54-4d09-9b6e-2c1d0e5f4a37",
    "uuid4": "3f2b8c1e-7a54-4d09-9b6e-2c1d0e5f4a37",
}
# Clients move the keywords that a vendor refuses into the description, where a model still reads them.
DESCRIBED_BOUND = re.compile(
    r"\b((?:exclusiveM|m)(?:in|ax)imum|multipleOf|m(?:in|ax)(?:Length|Items))\W{1,3}?(-?\d+(?:\.\d+)?)"
)
DESCRIBED_STRING = re.compile(r'\b(format|pattern)"?\s?[:=]\s?("(?:[^"\\]|\\.)*"|[^\s]+?(?=[,;}]?(?:\s|$)))')
SLOT = "\x00prompt\x00"


class Endless(Exception):
    """This branch of the schema leads back into itself."""


def sample(schema: Schema, text: str = "text") -> Any:
    """A value that fits `schema`, with `text` in its first unconstrained string."""
    return from_json(sample_json(schema, text))


def sample_json(schema: Schema, text: str) -> str:
    return to_json(text).decode().join(_template(to_json(schema)))


@lru_cache(maxsize=256)
def _template(encoded: bytes) -> list[str]:
    schema = from_json(encoded)
    try:
        value = Sampler(schema).value(schema, ())
    except Endless:
        value = {}
    return to_json(value).decode().split(to_json(SLOT).decode())


class Sampler:
    def __init__(self, root: Schema) -> None:
        self.root = root
        self.slot_is_free = True
        # Varies the items of an array that wants them unique.
        self.variant = 0

    def value(self, schema: Any, refs: tuple[str, ...]) -> Any:
        if not isinstance(schema, dict):
            return self.string({})
        if ref := schema.get("$ref"):
            if ref in refs:
                raise Endless
            return self.value(self.resolve(ref) | _without(schema, "$ref"), (*refs, ref))
        if "allOf" in schema:
            return self.value(self.merge(_without(schema, "allOf"), schema["allOf"]), refs)
        if "const" in schema:
            return schema["const"]
        if options := schema.get("enum"):
            return options[self.variant % len(options)]
        for keyword in ("anyOf", "oneOf"):
            if keyword in schema:
                rest = _without(schema, keyword)
                return self.first_of([self.merge(rest, [branch]) for branch in schema[keyword]], refs)
        kind = schema.get("type") or ("object" if "properties" in schema else "string")
        if isinstance(kind, list):
            return self.first_of([schema | {"type": one} for one in kind], refs)
        return self.typed(kind.lower(), _described(schema) | schema, refs)

    def typed(self, kind: str, schema: Schema, refs: tuple[str, ...]) -> Any:
        match kind:
            case "object":
                return self.mapping(schema, refs)
            case "array":
                return self.array(schema, refs)
            case "string":
                return self.string(schema)
            case "integer" | "number":
                return self.number(schema, whole=kind == "integer")
            case "boolean":
                return self.variant % 2 == 0
        return None

    def resolve(self, ref: str) -> Schema:
        target = self.root
        for step in ref.split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~"), {})
        return target

    def merge(self, schema: Schema, others: list[Schema]) -> Schema:
        for other in others:
            if "$ref" in other and len(others) > 1:
                other = self.resolve(other["$ref"])
            merged = schema | other
            if "properties" in schema and "properties" in other:
                merged["properties"] = schema["properties"] | other["properties"]
            schema = merged
        return schema

    def first_of(self, branches: list[Schema], refs: tuple[str, ...]) -> Any:
        for branch in sorted(branches, key=lambda branch: branch.get("type") in ("null", "NULL")):
            was_free = self.slot_is_free
            try:
                return self.value(branch, refs)
            except Endless:
                self.slot_is_free = was_free
        raise Endless

    def mapping(self, schema: Schema, refs: tuple[str, ...]) -> Schema:
        made = {}
        for name, field in schema.get("properties", {}).items():
            if name in schema.get("required", ()):
                made[name] = self.value(field, refs)
            else:
                made.update((name, value) for value in self.optional(field, refs))
        extra = schema.get("additionalProperties", True)
        for name in schema.get("required", ()):
            if name not in made:
                made[name] = self.value(extra, refs)
        for number in range(len(made), int(schema.get("minProperties", 0))):
            made[f"key{number}"] = self.value(extra, refs)
        return made

    def optional(self, schema: Any, refs: tuple[str, ...]) -> list[Any]:
        was_free = self.slot_is_free
        try:
            return [self.value(schema, refs)]
        except Endless:
            self.slot_is_free = was_free
            return []

    def array(self, schema: Schema, refs: tuple[str, ...]) -> list[Any]:
        items = [self.value(item, refs) for item in schema.get("prefixItems", ())]
        outer = self.variant
        for position in range(len(items), int(schema.get("minItems", 0))):
            self.variant = outer + position
            items.append(self.value(schema.get("items"), refs))
        self.variant = outer
        if items or int(schema.get("maxItems", 1)) == 0:
            return items
        return self.optional(schema.get("items"), refs)

    def string(self, schema: Schema) -> str:
        if schema.get("format") in FORMATS:
            return FORMATS[schema["format"]]
        shortest = int(schema.get("minLength", 0))
        if "pattern" in schema:
            matches = (_matching(schema["pattern"], repeats) for repeats in range(1, shortest + 2))
            return next((text for text in matches if len(text) >= shortest), "")
        if self.slot_is_free and not shortest and "maxLength" not in schema:
            self.slot_is_free = False
            return SLOT
        text = f"{self.variant or ''}text".ljust(shortest, "x")
        return text[: int(schema.get("maxLength", len(text)))]

    def number(self, schema: Schema, *, whole: bool) -> float:
        above, below = schema.get("exclusiveMinimum", -math.inf), schema.get("exclusiveMaximum", math.inf)
        low: float = max(schema.get("minimum", -math.inf), above)
        high: float = min(schema.get("maximum", math.inf), below)
        step = schema.get("multipleOf", 1)
        nearest = math.floor(min(max(1, low), high) / step)
        candidates = [(nearest + offset) * step for offset in (self.variant, self.variant + 1, 0, 1, -1)]
        fitting = (value for value in candidates if low <= value <= high and above < value < below)
        value: float = next(fitting, (low + high) / 2)
        return int(value) if whole else value


def _without(schema: Schema, keyword: str) -> Schema:
    return {key: value for key, value in schema.items() if key != keyword}


def _described(schema: Schema) -> Schema:
    description = schema.get("description", "")
    hints = {keyword: from_json(number) for keyword, number in DESCRIBED_BOUND.findall(description)}
    for keyword, text in DESCRIBED_STRING.findall(description):
        hints[keyword] = from_json(text) if text.startswith('"') else text
    return hints


def _matching(pattern: str, repeats: int) -> str:
    # The standard library's only parser of regular expressions has no public name.
    parser = importlib.import_module("re._parser")
    try:
        return _spell(parser.parse(pattern), repeats)
    except re.error:
        return "text"


def _spell(nodes: Any, repeats: int) -> str:
    text = ""
    for operator, value in nodes:
        match str(operator):
            case "LITERAL":
                text += chr(value)
            case "ANY":
                text += "a"
            case "NOT_LITERAL":
                text += "b" if value == ord("a") else "a"
            case "IN":
                text += _member(value)
            case "BRANCH":
                text += _spell(value[1][0], repeats)
            case "SUBPATTERN":
                text += _spell(value[3], repeats)
            case "MAX_REPEAT" | "MIN_REPEAT":
                text += _spell(value[2], repeats) * min(max(value[0], repeats), value[1])
    return text


def _member(members: Any) -> str:
    """A character in a set such as `[^a-z\\d]`."""

    def listed(character: str) -> bool:
        return any(_covers(str(operator), value, character) for operator, value in members)

    negated = str(members[0][0]) == "NEGATE"
    characters = "a1A" + "".join(map(chr, range(32, 0x3000)))
    return next((character for character in characters if listed(character) != negated), "a")


def _covers(operator: str, value: Any, character: str) -> bool:
    if operator == "RANGE":
        return bool(value[0] <= ord(character) <= value[1])
    if operator == "CATEGORY":
        name = str(value)
        escape = "\\" + name.rsplit("_", 1)[1][0].lower()
        return bool(re.match(escape, character)) != ("_NOT_" in name)
    return operator == "LITERAL" and value == ord(character)
