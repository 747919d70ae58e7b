"""JSON Lines: a request's fields, a line of a vendor's batch file, or any object for `--prompt` to use."""

from collections.abc import Iterator
from typing import Any

from pydantic_core import from_json, to_json

from .rows import DEEPEST_NESTING, MOST_COLUMNS, BadLine, Row, Wanted, plain_name
from .source import Source

_VENDOR_IDS = ("custom id", "key", "recordid")
_VENDOR_BODIES = ("body", "params", "request", "modelinput")
_SETTINGS = "system model max_tokens temperature reasoning tool_choice cache_system extra endpoint metadata"
# A data set may use these names for something else, so they count only with the right type.
_BY_TYPE = {"messages": list, "tools": list, "attachments": list, "output": dict, "body": dict}
_FIELDS = {plain_name(name): name for name in (*_SETTINGS.split(), *_BY_TYPE)}


def read_json_lines(source: Source, wanted: Wanted) -> Iterator[Row]:
    columns: set[str] = set()
    for line, text in enumerate(source.lines(), 1):
        if not text.isspace():
            row = _row(line, _object(line, text), wanted)
            columns.update(row.cells)
            if len(columns) > MOST_COLUMNS:
                raise BadLine(line, f"the lines so far have over {MOST_COLUMNS:,} different keys.")
            yield row


def _object(line: int, text: str) -> dict[str, Any]:
    too_deep = f"it nests deeper than the limit of {DEEPEST_NESTING} levels."
    one_a_line = "JSON Lines has one whole object on each line."
    try:
        # Files that were joined end to end keep each one's byte-order mark.
        value = from_json(text.removeprefix("\ufeff").rstrip(), cache_strings="keys")
    except ValueError as error:
        if "recursion" in str(error):
            raise BadLine(line, too_deep) from None
        if text.strip() == "[":
            raise BadLine(
                line, f"a JSON array starts here. {one_a_line} `jq -c '.[]'` converts it."
            ) from None
        raise BadLine(line, f"it is not JSON: {str(error).replace('line 1 ', '')}. {one_a_line}") from None
    if text.count("{") + text.count("[") > DEEPEST_NESTING and _depth(value) > DEEPEST_NESTING:
        raise BadLine(line, too_deep)
    if isinstance(value, str):
        return {"prompt": value}
    if not isinstance(value, dict):
        raise BadLine(line, f"it holds a {type(value).__name__}. {one_a_line}")
    return value


def _row(line: int, given: dict[str, Any], wanted: Wanted) -> Row:
    named = {plain_name(key): value for key, value in given.items()}
    if len(named) < len(given):
        names = list(map(plain_name, given))
        for name in (*wanted.needed, wanted.id):
            if names.count(name) > 1:
                raise BadLine(line, f"two keys are named {name!r}, which is ambiguous. Rename one.")
    fields = {} if wanted.has_template else _request_fields(line, named)
    body = next((named[name] for name in _VENDOR_BODIES if isinstance(named.get(name), dict)), None)
    if body is not None and not wanted.has_template and named.get("prompt") is None:
        fields["body"] = body
        if isinstance(named.get("url"), str):
            fields["endpoint"] = named["url"]
    is_whole = named.get("prompt") is None and ("body" in fields or "messages" in fields)

    needed = [wanted.id] * wanted.names_id if is_whole else wanted.needed
    if not all(name in named for name in needed):
        raise BadLine(line, wanted.missing_from(list(given)))
    if not is_whole:
        if not wanted.has_template and isinstance(named["prompt"], dict | list):
            raise BadLine(line, 'its prompt is not text. A conversation goes under "messages".')
        fields["prompt"] = wanted.prompt(line, [_as_text(named[name]) for name in wanted.columns])

    id_names = (wanted.id, *(_VENDOR_IDS if "body" in fields else _VENDOR_IDS[:1]))
    id_name = next((name for name in id_names if name in named), None)
    row_id = None if id_name is None else wanted.checked_id(line, _as_text(named[id_name]))
    left_out = {"id", *_VENDOR_IDS, *_VENDOR_BODIES, "method", "url"} if "body" in fields else {"id"}
    if wanted.names_id and wanted.id != "id":
        left_out.remove("id")
    return Row(line, row_id, fields, {k: v for k, v in given.items() if plain_name(k) not in left_out})


def _request_fields(line: int, named: dict[str, Any]) -> dict[str, Any]:
    fields = {
        field: value
        for name, value in named.items()
        if (field := _FIELDS.get(name))
        and value is not None
        and isinstance(value, _BY_TYPE.get(field, object))
    }
    if not isinstance(fields.get("model", ""), str):
        raise BadLine(line, 'its model is not text, such as "openai:gpt-5-mini".')
    return fields


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else "" if value is None else to_json(value).decode()


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [item for item in level if isinstance(item, dict | list)]:
        depth += 1
        level = [child for item in level for child in (item.values() if isinstance(item, dict) else item)]
    return depth
