"""Turns an answer to a rewritten schema back into an answer to the user's own."""

from functools import cached_property
from typing import Any

from .request import Json
from .schema import (
    allowed_values,
    allows_null,
    alternatives,
    is_mapping,
    item_schemas,
    mapping_values,
    nodes,
    validator_for,
)


class Restorer:
    """Drops nulls that stand for "left out", mends the case of enum values, and makes pairs a mapping."""

    def __init__(self, schema: Json) -> None:
        self._schema = schema
        self._shapes_by_node: dict[int, tuple[Any, list[Json]]] = {}
        self._validators: dict[int, Any] = {}

    def restore(self, value: Any) -> Any:
        return self._restore(value, self._schema)

    @cached_property
    def has_untagged_union(self) -> bool:
        """If so, an answer that was not restored could pass as the wrong member."""
        everything = list(nodes(self._schema))
        unions = (self._shapes(node) for node in everything if "anyOf" in node)
        return not all(map(_are_told_apart, unions)) and any(map(self._is_rewritten, everything))

    def _is_rewritten(self, node: Json) -> bool:
        required = node.get("required", ())
        optional = (schema for name, schema in node.get("properties", {}).items() if name not in required)
        return is_mapping(node) or not all(allows_null(self._shapes(schema)) for schema in optional)

    def _fits(self, value: Any, shape: Json) -> Any:
        if id(shape) not in self._validators:
            self._validators[id(shape)] = validator_for(self._schema, check_formats=False, shape=shape)
        return self._validators[id(shape)].is_valid(value)

    def _shapes(self, node: Any) -> list[Json]:
        if (known := self._shapes_by_node.get(id(node))) is None:
            # Holding the node keeps its id from being reused.
            known = self._shapes_by_node[id(node)] = node, alternatives(node, self._schema)
        return known[1]

    def _restore(self, value: Any, node: Any) -> Any:
        if isinstance(value, str):
            return _spelling(value, self._shapes(node))
        if not isinstance(value, dict | list):
            return value
        fitting = [shape for shape in self._shapes(node) if self._could_be(value, shape)]
        if len(fitting) == 1:
            return self._restore_as(value, fitting[0])
        for shape in sorted(fitting, key=lambda shape: _unknown_keys(value, shape)):
            restored = self._restore_as(value, shape)
            if self._fits(restored, shape):
                return restored
        return value

    def _could_be(self, value: Json | list[Any], shape: Json) -> bool:
        if "type" not in shape:
            return True
        if isinstance(value, list):
            return shape["type"] == "array" or (is_mapping(shape) and all(map(_is_pair, value)))
        if shape["type"] != "object" or not all(name in value for name in shape.get("required", ())):
            return False
        return all(
            _tag(shape, name) in (None, item.lower()) for name, item in value.items() if isinstance(item, str)
        )

    def _restore_as(self, value: Json | list[Any], shape: Json) -> Any:
        if is_mapping(shape):
            pairs = value.items() if isinstance(value, dict) else ((p["key"], p["value"]) for p in value)
            values = mapping_values(shape)
            keys = shape.get("propertyNames", True)
            return {self._restore(key, keys): self._restore(item, values) for key, item in pairs}
        if isinstance(value, list):
            leading, rest = item_schemas(shape)
            return [
                self._restore(item, leading[i] if i < len(leading) else rest) for i, item in enumerate(value)
            ]
        properties, required = shape.get("properties", {}), shape.get("required", ())
        restored = {}
        for name, item in value.items():
            schema = properties.get(name, True)
            if item is not None or name in required or allows_null(self._shapes(schema)):
                restored[name] = self._restore(item, schema)
        return restored


def _are_told_apart(shapes: list[Json]) -> bool:
    """Whether the members that are containers all require one property, each with a constant of its own."""
    containers = [shape for shape in shapes if shape.get("type") in ("object", "array")]
    return len(containers) < 2 or any(
        len({_tag(shape, name) for shape in containers if name in shape.get("required", ())} - {None})
        == len(containers)
        for name in containers[0].get("required", ())
    )


def _tag(shape: Json, name: str) -> str | None:
    schema = shape.get("properties", {}).get(name)
    tag = schema.get("const") if isinstance(schema, dict) else None
    return tag.lower() if isinstance(tag, str) else None


def _spelling(text: str, shapes: list[Json]) -> str:
    choices: list[Any] = []
    for shape in shapes:
        values = allowed_values(shape)
        if values is None and shape.get("type", "string") == "string":
            return text
        choices += values or ()
    if text in choices:
        return text
    matches = {choice for choice in choices if isinstance(choice, str) and choice.lower() == text.lower()}
    return matches.pop() if len(matches) == 1 else text


def _is_pair(item: Any) -> bool:
    return isinstance(item, dict) and item.keys() == {"key", "value"} and isinstance(item["key"], str)


def _unknown_keys(value: Json | list[Any], shape: Json) -> int:
    return len(value.keys() ^ shape.get("properties", {}).keys()) if isinstance(value, dict) else 0
